"""Brings back the archived messages that bear on a question."""
