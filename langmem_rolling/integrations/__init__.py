"""The ways in: middleware, checkpointer, runnable, retriever and tools."""
