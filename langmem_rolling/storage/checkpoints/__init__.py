"""Checkpoints in the memory's own database: LangGraph's tables, and the messages they refer to."""

from langmem_rolling.storage.checkpoints.erasing import erase, erase_derived

__all__ = ["erase", "erase_derived"]
