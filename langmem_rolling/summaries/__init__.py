"""Summaries: compressed accounts of stretches of a thread."""
