"""Memory as documents: imports, exports and the OpenAI vector store."""
