"""The memory as a checkpointer: it archives each finished turn, and trims between turns."""

from langmem_rolling.integrations.checkpointer.checkpointer import make_checkpointer

__all__ = ["make_checkpointer"]
