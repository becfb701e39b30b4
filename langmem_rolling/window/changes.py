"""What a node or a middleware changes in the conversation for one call: sent, and not archived."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice, takewhile
from operator import is_

from langchain_core.messages import BaseMessage

from langmem_rolling.messages.identity import digest_of, is_answer, is_said, key_of, standing_for
from langmem_rolling.messages.text import role_of
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.threads import Thread

_WORD = re.compile(r"[^\W\u3400-\u9fff]+|\w")

ADDED, ADDED_REQUEST = -1, 0
"""In the place of a row id, for an added message and for one that is the call's request."""


@dataclass(frozen=True)
class Changes:
    """How the list that a call was handed differs from its graph's state. Keys are `key_of`."""

    system: Sequence[BaseMessage] = ()
    """System messages to add to the prompt."""
    rewritten: Mapping[object, BaseMessage] = field(default_factory=dict)
    left_out: frozenset[object] = frozenset()
    added: Mapping[object, Sequence[BaseMessage]] = field(default_factory=dict)
    """By the state's message that they stand before, or by None if they stand last."""
    request: BaseMessage | None = None
    """The added message that the model is to answer, such as a template around the question."""
    now: datetime = datetime.min
    is_shared: bool = True
    """Whether the list holds any message of the state."""

    @property
    def has_messages(self) -> bool:
        return bool(self.rewritten or self.left_out or self.added)

    def applied_to(self, records: Sequence[Record], thread: Thread) -> Sequence[Record]:
        """Return a window's messages as the call is to be sent them."""
        if not self.has_messages:
            return records
        waiting, shown = dict(self.added), list[Record]()
        for record in records:
            key = key_of(record.message)
            shown += [self.record_of(message, thread) for message in waiting.pop(key, ())]
            if key in self.rewritten:
                record = record._replace(message=standing_for(self.rewritten[key], record.digest))
            if key not in self.left_out:
                shown.append(record)
        last = [self.record_of(message, thread) for message in waiting.pop(None, ())]
        # The rest stood before messages that have since been summarised.
        first = [self.record_of(message, thread) for some in waiting.values() for message in some]
        return [*first, *shown, *last]

    def record_of(self, message: BaseMessage, thread: Thread) -> Record:
        """Return an added message as if it stood at the thread's end."""
        row = ADDED_REQUEST if message is self.request else ADDED
        place = thread.scope, thread.id, thread.length
        return Record(row, *place, digest_of(message), self.now, message)


NO_CHANGES = Changes()


def changes_between(
    state: Sequence[BaseMessage], handed: Sequence[BaseMessage], now: datetime
) -> Changes:
    """Compare a call's list with the state. If it lacks the beginning, the memory supplies that."""
    if len(state) == len(handed) and all(map(is_, state, handed)):
        return NO_CHANGES
    state, handed = list(filter(is_said, state)), list(filter(is_said, handed))
    places = _places(state, handed)
    prompt = len(list(takewhile(lambda message: role_of(message) == "system", state)))
    system, waiting = list[BaseMessage](), list[BaseMessage]()
    rewritten, added, kept = {}, dict[object, Sequence[BaseMessage]](), set[int]()
    for at, message in enumerate(handed):
        original = state[places[at]] if at in places else None
        is_same = original and (original is message or digest_of(original) == digest_of(message))
        if role_of(message) == "system" and not is_same:
            system.append(message)
        elif original is None:
            waiting.append(message)
        else:
            kept.add(places[at])
            if not is_same:
                rewritten[key_of(original)] = message
            if waiting:
                added[key_of(original)], waiting = waiting, []
    if waiting:
        added[None] = waiting

    request = next((m for m in reversed(waiting) if role_of(m) == "user"), None)
    first = min((at for at in kept if at >= prompt), default=len(state))
    is_shared = first < len(state)
    if not is_shared and request and state and role_of(state[-1]) == "user":
        first -= 1
    left_out = {*range(prompt if system else 0), *range(first, len(state))} - kept
    asked = max((at for at, message in enumerate(state) if role_of(message) == "user"), default=-1)
    if asked >= 0 and asked not in left_out and not is_answer(state[-1]):
        # The user is still waiting, so what follows their request is an instruction about it.
        request = None
    keys = frozenset(key_of(state[at]) for at in left_out)
    return Changes(system, rewritten, keys, added, request, now, is_shared)


def _places(state: Sequence[BaseMessage], handed: Sequence[BaseMessage]) -> dict[int, int]:
    """Return where in the state each handed message stands, by its id or else by its words."""
    by_key = {key_of(message): at for at, message in enumerate(state)}
    by_id = {at: by_key[key] for at, m in enumerate(handed) if (key := key_of(m)) in by_key}
    if len(by_id) in (len(state), len(handed)):
        return by_id
    rest = [at for at, m in enumerate(handed) if role_of(m) != "system" or at in by_id]
    said = [at for at, m in enumerate(state) if role_of(m) != "system"]
    places = _prompt_places(state, handed) | by_id
    if [digest_of(handed[at]) for at in rest[: len(said)]] == [digest_of(state[at]) for at in said]:
        return dict(zip(rest, said, strict=False)) | places
    free = sorted(set(said) - set(places.values()))
    for at in reversed(rest):
        if at not in places and (found := _nearest(state, free, handed[at])):
            places[at] = found[0]
        del free[bisect_left(free, places.get(at, len(state))) :]
    for last in rest[-1:]:
        # A template around the question is a request of its own.
        if last not in by_id and digest_of(state[places.get(last, -1)]) != digest_of(handed[last]):
            places.pop(last, None)
    # A node that redacts each message may leave nothing of the first ones.
    first = list(takewhile(lambda at: at not in places, rest))
    if len(places) > 1 and [role_of(handed[x]) for x in first] == [role_of(state[x]) for x in free]:
        places |= dict(zip(first, free, strict=True))
    return places


def _prompt_places(state: Sequence[BaseMessage], handed: Sequence[BaseMessage]) -> dict[int, int]:
    known = {digest_of(m): at for at, m in enumerate(state) if role_of(m) == "system"}
    given = ((at, digest_of(m)) for at, m in enumerate(handed) if role_of(m) == "system")
    return {at: known[digest] for at, digest in given if digest in known}


def _nearest(state: Sequence[BaseMessage], free: list[int], message: BaseMessage) -> list[int]:
    """Return the last free place that has a message's words. The very last may be reworded."""
    if free and role_of(original := state[free[-1]]) == role_of(message):
        old, new = (set(_WORD.findall(m.text.casefold())) for m in (original, message))
        if 2 * len(old & new) > min(len(old), len(new)):
            return free[-1:]
    same = (at for at in reversed(free) if digest_of(state[at]) == digest_of(message))
    return list(islice(same, 1))
