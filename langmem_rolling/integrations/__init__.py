"""The ways in which LangChain, LangGraph and other programs reach the memory."""
