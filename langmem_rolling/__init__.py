"""Conversation memory for LangChain and LangGraph."""
