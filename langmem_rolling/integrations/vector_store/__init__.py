"""Keeps a copy of the archive in an OpenAI vector store. It attaches to the core."""
