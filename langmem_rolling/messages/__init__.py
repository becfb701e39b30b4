"""What the package knows about a single LangChain message."""
