"""The window: what the model is given for one call."""
