"""A file's turns as a conversation: in order, and with the branch that was shown as current.

Order comes from links, then from dates, and only then from the file.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby, pairwise
from typing import Any, NamedTuple, TypeVar

from langchain_core.messages import BaseMessage

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.identity import TITLE, Item
from langmem_rolling.storage.messages import ABANDONED, CURRENT
from langmem_rolling.transfer.readers.conversation import Node, Report
from langmem_rolling.transfer.readers.dates import CHANGE_KEYS, DATE_KEYS, read_date
from langmem_rolling.transfer.readers.fields import first_of

K = TypeVar("K", bound=Hashable)

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Turn(NamedTuple):
    """One entry of a conversation, which may stand for any number of messages."""

    parent: Any
    """The key of the turn that the file links it to. With no such turn, it goes by its date."""
    created_at: datetime | None
    source: Any
    """What its reader makes the messages of."""
    rival: str | None = "any"
    """It starts a branch if an earlier turn has the same parent and the same value here.
    With None it never does."""
    role: str = ""
    changed: object = None
    """The date of its last change, as the file spells it."""
    off_branch: int = ABANDONED


def nodes_of(
    turns: Mapping[K, Turn],
    convert: Callable[[K, Any, BaseMessage | None], Sequence[BaseMessage]],
    about: dict[str, Any],
    report: Report,
    shown: K | None = None,
) -> Iterator[Node]:
    """Yield every branch. If no turn is marked as shown, the newest leaf's branch is current.

    `convert` makes messages of a turn's key and source, given the message before them. `about`
    holds the conversation's own fields, such as its title and its dates.
    """
    parents = _parents(turns)
    children: dict[K | None, list[K]] = defaultdict(list)
    began = read_date(first_of(about, *DATE_KEYS))
    began = began or next(filter(None, (turns[key].created_at for key in parents)), None)
    dates: dict[K | None, datetime | None] = {None: began}
    for key, parent in parents.items():
        children[parent].append(key)
        dates[key] = turns[key].created_at or dates[parent]
    if shown not in turns:
        leaves = [key for key in reversed(parents) if key not in children]
        shown = max(leaves, key=lambda key: dates[key] or _LONG_AGO, default=None)
    current = set()
    while shown is not None:
        current.add(shown)
        shown = parents[shown]

    # Real trees are too deep for recursion.
    stack: list[tuple[K, Node | None]] = [(key, None) for key in children[None]]
    count, title = 0, about.get("title")
    while stack:
        key, before = stack.pop()
        made: Sequence[BaseMessage] = ()
        changed = None
        with report.faults():
            made = convert(key, turns[key].source, before and before.item.message)
            if not dates[key]:
                changed = read_date(turns[key].changed or first_of(about, *CHANGE_KEYS))
        for message in made:
            if before is None and isinstance(title, str) and title.strip():
                message.response_metadata[TITLE] = title.strip()
            item, active = (
                Item.of(message, dates[key]),
                CURRENT if key in current else turns[key].off_branch,
            )
            yield (before := Node(count, before.key if before else None, item, active, changed))
            count += 1
        # The archive must meet a branch that was left before it meets the one that replaced it.
        following = sorted(children.get(key, ()), key=current.__contains__)
        stack += ((child, before) for child in reversed(following))


def _parents(turns: Mapping[K, Turn]) -> dict[K, K | None]:
    """Return the turn that each follows, with parents before their children.

    A branch hides messages from recall, so only a rival starts one. Any other turn goes to the end
    of its parent's branch: logs link side by side what happened at once, and lose links.
    """
    parents: dict[K, K | None] = {}
    branch_of: dict[K, int] = {}
    ends: list[K | None] = [None]
    met: set[tuple[K, str | None]] = set()
    branch = 0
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


def _in_order(turns: Mapping[K, Turn]) -> Iterator[K]:
    """Yield the keys by date, but hold each back until its parent has come."""
    waiting: dict[K, list[K]] = defaultdict(list)
    done: set[K] = set()
    for key in _by_date(turns):
        if (parent := turns[key].parent) in turns and parent not in done:
            waiting[parent].append(key)
            continue
        ready = [key]
        while ready:
            done.add(following := ready.pop())
            yield following
            ready += reversed(waiting.pop(following, ()))


def _by_date(turns: Mapping[K, Turn]) -> list[K]:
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
