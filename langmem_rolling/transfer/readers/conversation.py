"""What every source is read into: a tree of messages, with the branch that was shown as current.

Order comes from links, then from dates, and only then from the file.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, groupby, pairwise
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.identity import TITLE, Item
from langmem_rolling.storage.messages import ABANDONED, CURRENT
from langmem_rolling.transfer.readers.dates import CHANGE_KEYS, DATE_KEYS, read_date
from langmem_rolling.transfer.readers.fields import first_of
from langmem_rolling.transfer.readers.report import Report

PART_MESSAGES = 2_000
PART_CHARACTERS = 4_000_000
_USUAL_CHARACTERS = 4_000
ROOT = object()
"""The parent of a conversation's first turns, of which an edit can make several."""

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Node(NamedTuple):
    """A message in a conversation's tree. It comes after its parent."""

    key: int
    parent: int | None
    item: Item
    active: int
    changed_at: datetime | None = None
    """Dates a message that has no date. Unlike that, it may differ in the next export."""
    exported: Any = None
    """Its line in our own export."""


@dataclass
class Part:
    """Messages of one conversation that are written together."""

    report: Report
    id: str | None
    nodes: list[Node]
    exported: Any = None
    """The thread's line in our own export."""
    is_first: bool = True
    characters: int = 0
    """Its size, where the position in the file doesn't show that."""

    @property
    def weight(self) -> int:
        """The work of writing it, in messages of a usual size."""
        return 1 + len(self.nodes) + self.characters // _USUAL_CHARACTERS


def in_parts(
    report: Report, key: str | None, nodes: Iterable[Node], exported: Any = None
) -> Iterator[Part]:
    """Yield a conversation of any length in parts of a bounded size."""
    part = Part(report, key, [], exported)
    with report.faults():
        for node in nodes:
            if part.characters > PART_CHARACTERS or len(part.nodes) >= PART_MESSAGES:
                yield part
                part = Part(report, key, [], exported, is_first=False)
            part.nodes.append(node)
            part.characters += sum(len(str(x)) for x in vars(node.item.message).values() if x)
    if part.nodes or exported:
        yield part


class Turn(NamedTuple):
    """One entry of a conversation, which may stand for any number of messages."""

    parent: Any
    """The key of the turn that the file links it to. With no such turn, it goes by its date."""
    created_at: datetime | None
    messages: Callable[[BaseMessage | None], Sequence[BaseMessage]]
    """Makes its messages, given the one before them."""
    rival: str | None = "any"
    """It starts a branch if an earlier turn has the same parent and the same value here.
    With None it never does."""
    role: str = ""
    changed: object = None
    """The date of its last change, as the file spells it."""
    off_branch: int = ABANDONED


def nodes_of(
    turns: Mapping[Any, Turn], about: dict[str, Any], report: Report, shown: object = None
) -> Iterator[Node]:
    """Yield every branch. If no turn is marked as shown, the newest leaf's branch is current.

    `about` holds the conversation's own fields, such as its title and its dates.
    """
    parents, children = _parents(turns), defaultdict(list)
    dates = {ROOT: next(filter(None, (turns[key].created_at for key in parents)), None)}
    # Where turns have dates, the conversation can do without its own.
    with report.faults() if dates[ROOT] else nullcontext():
        dates[ROOT] = read_date(first_of(about, *DATE_KEYS)) or dates[ROOT]
    for key, parent in parents.items():
        children[parent].append(key)
        dates[key] = turns[key].created_at or dates[parent]
    if shown not in dates:
        leaves = [key for key in reversed(parents) if key not in children]
        shown = max(leaves, key=lambda key: dates[key] or _LONG_AGO, default=ROOT)
    current = set()
    while shown is not ROOT:
        current.add(shown)
        shown = parents[shown]

    def following(key: object) -> list[object]:
        """The archive must meet a branch that was left before the one that replaced it."""
        return sorted(children[key], key=current.__contains__)[::-1]

    # Real trees are too deep for recursion.
    stack: list[tuple[object, Node | None]] = [(key, None) for key in following(ROOT)]
    numbers, title = count(), about.get("title")
    while stack:
        key, before = stack.pop()
        turn, changed = turns[key], None
        made: Sequence[BaseMessage] = ()
        with report.faults():
            made = turn.messages(before and before.item.message)
            if made and not dates[key]:
                changed = read_date(turn.changed or first_of(about, *CHANGE_KEYS))
        active = CURRENT if key in current else turn.off_branch
        for message in made:
            if before is None and isinstance(title, str) and title.strip():
                message.response_metadata[TITLE] = title.strip()
            item = Item.of(message, dates[key])
            before = Node(next(numbers), before.key if before else None, item, active, changed)
            yield before
        stack += ((child, before) for child in following(key))


def _parents(turns: Mapping[Any, Turn]) -> dict[Any, Any]:
    """Return the turn that each follows, with parents before their children.

    A branch hides messages from recall, so only a rival starts one. Any other turn goes to the end
    of its parent's branch: logs link side by side what happened at once, and lose links.
    """
    parents, branch_of, ends, branch = {}, {ROOT: 0}, [ROOT], 0
    met: set[tuple[object, str | None]] = set()
    for key in _in_order(turns):
        turn = turns[key]
        if turn.parent in branch_of:
            branch = branch_of[turn.parent]
            if turn.rival and (turn.parent, turn.rival) in met:
                branch = len(ends)
                ends.append(turn.parent)
            met.add((turn.parent, turn.rival))
        parents[key], branch_of[key] = ends[branch], branch
        ends[branch] = key
    if len(parents) < len(turns):
        raise InvalidInputError("its messages' parents form a loop")
    return parents


def _in_order(turns: Mapping[Any, Turn]) -> Iterator[Any]:
    """Yield the keys by date, but hold each back until its parent has come."""
    waiting: dict[Any, list[Any]] = defaultdict(list)
    done: set[Any] = set()
    for key in _by_date(turns):
        if (parent := turns[key].parent) in turns and parent not in done:
            waiting[parent].append(key)
            continue
        ready = [key]
        while ready:
            done.add(following := ready.pop())
            yield following
            ready += reversed(waiting.pop(following, ()))


def _by_date(turns: Mapping[Any, Turn]) -> list[Any]:
    """Sort the keys. A turn with no date stays behind the one before it."""
    dates, date = {}, _LONG_AGO
    for key, turn in turns.items():
        dates[key] = date = turn.created_at or date
    keys = sorted(turns, key=dates.__getitem__)
    given = [turn.created_at for turn in turns.values() if turn.created_at]
    if not given or given[0] == given[-1] or any(a < b for a, b in pairwise(given)):
        return keys
    # The newest comes first. So it does within one moment, unless that opens with its request.
    moments = (list(group) for _, group in groupby(keys, dates.__getitem__))
    return [
        key
        for moment in moments
        for key in (moment if turns[moment[0]].role in ("user", "system") else moment[::-1])
    ]
