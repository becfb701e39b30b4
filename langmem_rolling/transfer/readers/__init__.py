"""Reads files into conversations, without touching the database."""
