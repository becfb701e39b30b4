"""How those that keep copies, such as checkpoints and the vector store, attach to the core."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.flow import Flow
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

EraseCopies = Callable[[Session, str, Sequence[BaseMessage] | None], bool]
OwnerOf = Callable[[tuple[str, ...]], str | None]


@dataclass(frozen=True)
class Hooks:
    """What the core calls on behalf of those that keep copies: checkpoints, and the mirror."""

    erase_messages: list[EraseCopies] = field(default_factory=list)
    """Called in an erasure's transaction with a thread's name, and its messages or None for all.

    Each returns whether it held anything of that thread.
    """
    erase_derived: list[Callable[[Session, Iterable[str]], None]] = field(default_factory=list)
    """The same, with the names of threads whose summaries or facts have gone."""
    erase_quotes: list[Callable[[Session, str, Set[int]], bool]] = field(default_factory=list)
    """The same, with a thread's name and the sources whose quotes must go from it."""
    delete_threads: dict[int, Callable[[Sequence[str]], Flow[None]]] = field(default_factory=dict)
    """Called after an erasure with the threads that went whole, for each saver that we wrap."""
    after_erasure: list[Callable[[], Flow[None]]] = field(default_factory=list)
    after_compaction: list[Callable[[Thread], Flow[None]]] = field(default_factory=list)
    namespace_owners: dict[object, OwnerOf] = field(default_factory=dict)
    """What each store that was opened says of whose a namespace is. An import asks them."""
