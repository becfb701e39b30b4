"""Erasure: removing text, and all that derives from it, for good."""
