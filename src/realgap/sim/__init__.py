"""Model import and the batched simulator."""
