"""`realgap finetune`."""
