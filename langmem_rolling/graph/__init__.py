"""The state graph that every window goes through.

Each node takes the state and the memory's parts, and is a flow that returns what changed. To run
one alone, take it from a memory: `memory.graph.nodes["archive"].invoke(state)`.
"""

from langmem_rolling.graph.nodes.archive import archive
from langmem_rolling.graph.nodes.check_tokens import check_tokens
from langmem_rolling.graph.nodes.retrieve import retrieve
from langmem_rolling.graph.nodes.summarize_and_trim import summarize_and_trim

__all__ = ["archive", "check_tokens", "retrieve", "summarize_and_trim"]
