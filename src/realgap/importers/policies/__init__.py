"""Policies trained elsewhere: their ONNX networks, and their trainers' descriptions of them."""
