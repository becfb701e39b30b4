"""The values that the public calls return."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from langchain_core.messages import BaseMessage


@dataclass(frozen=True)
class Hit:
    """An archived message, or a retriever's document, that bears on a query."""

    message: BaseMessage
    score: float
    strength: float
    thread_id: str
    created_at: datetime
    excerpt: str = ""
    """The part of the message that matched."""
    ref: str = ""
    """The message's address in the archive. `forget` takes it for a message with no id."""
    matched: bool = True
    """False for a message that only stands near a match."""
    outdated: bool = False
    """Whether a fact that was taken from it has since been superseded."""
    shared_id: str | None = None
    """The shared id, such as a team's, that it belongs to. None for the user's own."""
    reason: Literal["words", "meaning", "date", "neighbour", "room", "retriever"] = "words"
    """Why it was recalled: what matched, that it stands near a match, or room to spare."""
    abandoned: bool = False
    """In an `Explanation`: whether an edit has since left it off its thread's current branch."""
    source: str | None = None
    """A document's `metadata["source"]`, or "" if it has none. None for an archived message."""


@dataclass(frozen=True)
class Context:
    """A window, and what went into it."""

    messages: list[BaseMessage]
    """What to send to the model, the system prompt included."""
    tokens: int
    """The window's size, with the tool schemas."""
    summary: str | None
    recalled: list[Hit]


@dataclass(frozen=True)
class ThreadInfo:
    """A thread's current branch at a glance."""

    id: str
    title: str
    """An import's title, or else the start of the first user message."""
    created_at: datetime
    updated_at: datetime
    messages: int
    user_id: str | None
    cursor: str
    """Its place in this list, for `before`. It holds if the thread moves up, or is erased."""
    diary: str | None = None
    """Its diary entry, once the user has left it."""


@dataclass(frozen=True)
class ArchivedMessage:
    """One entry of a transcript."""

    message: BaseMessage
    created_at: datetime
    ref: str
    """The message's address in the archive, such as `archive:42`."""


@dataclass(frozen=True)
class Source:
    """A message that a fact was taken from."""

    thread_id: str
    message_id: str
    """The id that the message came with, or else its address in the archive."""


@dataclass(frozen=True)
class Fact:
    """A lasting statement about a user."""

    id: str
    text: str
    strength: float
    valid_from: datetime
    valid_until: datetime | None
    """When a later fact superseded it. None while it is current."""
    stated: bool
    """Whether it came from `remember`, and so never fades."""
    sources: tuple[Source, ...] = ()
    history: tuple["Fact", ...] = ()
    """The facts that it superseded, newest first."""
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    pinned: bool = False
    """Whether it stands in every window."""
    shared_id: str | None = None
    """The shared id, such as a team's, that it belongs to. None for the user's own."""
    importance: int = 2
    """From 1, for a detail, to 3, for what it would do harm to overlook."""
    expires_at: datetime | None = None
    """When a plan or a passing state is over. From then on it comes back only if asked for."""
    contradicts: str | None = None
    """The id of a fact that can't be true along with it, though the user spoke of no change."""
    field: str | None = None
    """The profile's field, if its text is the value of one."""


@dataclass(frozen=True)
class Explanation:
    """What the memory put in the window that a reply was written from."""

    facts: list[Fact]
    summaries: list[str]
    recalled: list[Hit]
    tokens: int
    """The size of the whole window."""
    limit: int
    missing: int = 0
    """How many more it held, which have since been erased or rewritten, or are shared no longer."""
    diary: list[str] = field(default_factory=list)
    """The entries on the user's other threads."""

    def to_dict(self) -> dict[str, Any]:
        """Return what a client needs to cite it, as JSON's types. The stream event has the same."""
        return {
            "facts": [{"id": f.id, "text": f.text, "shared_id": f.shared_id} for f in self.facts],
            "diary": self.diary,
            "summaries": self.summaries,
            "recalled": [
                {
                    "ref": hit.ref,
                    "thread_id": hit.thread_id,
                    "message_id": hit.message.id,
                    "type": hit.message.type,
                    "name": hit.message.name,
                    "created_at": hit.created_at.isoformat(),
                    "excerpt": hit.excerpt,
                    "shared_id": hit.shared_id,
                    "reason": hit.reason,
                    "outdated": hit.outdated,
                    "source": hit.source,
                }
                for hit in self.recalled
            ],
            "tokens": self.tokens,
            "limit": self.limit,
            "missing": self.missing,
        }


@dataclass(frozen=True)
class Erased:
    """How much an erasure removed, or in a dry run would remove."""

    threads: int = 0
    messages: int = 0
    summaries: int = 0
    facts: int = 0
    items: int = 0
    """Those of the store."""

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class Skipped:
    """A part of a file that was not imported."""

    where: str
    reason: str


@dataclass(frozen=True)
class Imported:
    """What an import added. Importing the same file again gives zeros."""

    threads: int = 0
    """Threads that were created or changed."""
    messages: int = 0
    """New messages, on any branch."""
    revised: int = 0
    """Known messages whose content had changed."""
    summaries: int = 0
    facts: int = 0
    skipped: tuple[Skipped, ...] = ()
    thread_ids: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The threads that hold the file's conversations, changed or not, in the file's order."""
    items: int = 0
    """Those of the store."""
    left_out: dict[str, int] = field(default_factory=dict, compare=False)
    """How much of each kind was understood and is no part of a conversation, such as reasoning."""


@dataclass(frozen=True)
class Synced:
    """What one sync did, counted in files."""

    uploaded: int = 0
    deleted: int = 0
    indexing: int = 0
    """Uploaded, but not searchable yet."""
    failed: int = 0
    """Refused by the service. The next sync tries them again."""
