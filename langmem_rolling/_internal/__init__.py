"""What the package needs and its users don't: sync and async, forks, LangGraph's private names."""
