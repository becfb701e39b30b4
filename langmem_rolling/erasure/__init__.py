"""Erasing, and all that follows from it."""
