"""The four nodes, and the state that they read and write."""

from langmem_rolling.graph.nodes import Compiled, Graph, Nodes
from langmem_rolling.graph.state import MemoryState

__all__ = ["Compiled", "Graph", "MemoryState", "Nodes"]
