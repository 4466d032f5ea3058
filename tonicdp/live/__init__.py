"""Turning the packets of a running camera into the input that a model was trained on."""
