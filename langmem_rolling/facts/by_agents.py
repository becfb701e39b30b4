"""What an agent's tools need to state and forget facts: whose they are, and which is meant."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.core import Core
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import ledger
from langmem_rolling.identity import speakers
from langmem_rolling.identity.callers import Caller
from langmem_rolling.identity.ownership import access_of
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import own_words, role_of, to_json
from langmem_rolling.recall.related import subjects, with_keys
from langmem_rolling.storage import facts, lineage, messages, threads

_NEAR = 5
# How far back the speaker of a fact is looked for, in messages.
_RECENT = 40
# What a window puts around a fact's text, which a model may copy with it.
_AS_SHOWN = re.compile(r"^(?:- )?(?:\[[-\d]{10}(?: fact:\d+)?\] )?|(?: \[[^]\[]+: [-\d to]+\])+$")


def user_of(core: Core, caller: Caller) -> str | None:
    """Return the user whose facts a run may read and change."""
    with core.database.read() as session:
        return access_of(session, caller).user_id


class Statement(NamedTuple):
    """A fact that an agent wants to keep, with who said it."""

    text: str
    """As it is to be stored."""
    source: int | None
    """The row id of its message, if that is in the archive."""
    guest: str
    """The name on that message, unless it is the user's."""


class _Heard(NamedTuple):
    """A recent message in the user's role."""

    row: int | None
    guest: str
    words: str


def _heard(
    core: Core, caller: Caller, state: Sequence[BaseMessage]
) -> tuple[list[_Heard], set[int], str]:
    """Return who has spoken lately, the request last, with what is withheld and the owner's id."""
    with core.database.read() as session:
        access = access_of(session, caller)
        user_id, thread, request = access.user_id or "", access.thread, access.request
        if not (thread and thread.user_id):
            thread = request = None
        recent = messages.branch(session, thread, thread.length - _RECENT) if thread else []
        recent += messages.records(session, thread.scope, [request]) if thread and request else []
        recent = [record for record in recent if role_of(record.message) == "user"]
        guests = speakers.guests_of(session, thread.scope, [r.id for r in recent]) if thread else {}
        hidden = lineage.withheld(session, thread) if thread else set()
    # With the checkpointer alone, the request is only in the state as yet.
    rows = {record.message.id: record.id for record in recent if record.message.id}
    heard = [
        (rows.get(message.id or ""), message)
        for message in state[-_RECENT:]
        if role_of(message) == "user"
    ]
    stored = [(record.id, record.message) for record in recent]
    both: list[tuple[int | None, BaseMessage]] = [*heard, *stored] if request else [*stored, *heard]
    is_group = any(guests.values()) or len({(m.name or "").casefold() for _, m in both}) > 1
    found = [
        _Heard(row, speakers.guest_of(m.name if is_group else None, user_id), own_words(m))
        for row, m in both
    ]
    return found if request or state else [], hidden, user_id


def asker(core: Core, caller: Caller, state: Sequence[BaseMessage]) -> str:
    """Return who made the request that an agent is answering: a guest's name, or `USER`."""
    said, _, _ = _heard(core, caller, state)
    return said[-1].guest if said else speakers.USER


def statement(core: Core, caller: Caller, text: str, state: Sequence[BaseMessage]) -> Statement:
    """Work out whose fact an agent states."""
    said, hidden, user_id = _heard(core, caller, state)
    if not said:
        return Statement(without_secrets(text), None, speakers.USER)
    places = speakers.who_said(text, [(one.guest, one.words) for one in said], user_id)
    if len(places) > 1:
        names = ", ".join(sorted(to_json(said[at].guest or user_id) for at in places))
        raise InvalidInputError(
            "Nothing was stored, because several people speak here. Begin the fact with the name "
            f"of the one who said it, and a colon. It is one of: {names}."
        )
    told = said[places[0]]
    if told.row in hidden:
        raise InvalidInputError("Nothing was stored, because the user has asked to forget this.")
    source = (said[-1] if told.guest.casefold() == said[-1].guest.casefold() else told).row
    own = speakers.unattributed(text, told.guest or user_id)
    own = without_secrets(own, f"{messages.REF_PREFIX}{source}" if source else "")
    return Statement(own and speakers.attributed(own, told.guest), source, told.guest)


def find(
    core: Core, user_id: str, wanted: str, said_by: str | None = None
) -> tuple[str | None, dict[str, str]]:
    """Return the id of the fact with this text or id, or else the texts by id of those near it.

    With `said_by`, only that speaker's own facts count.
    """
    with core.database.read() as session:
        if (scope := threads.find_scope(session, user_id)) is None:
            return None, {}
    core.recall.refresh(scope)
    text = _AS_SHOWN.sub("", wanted)
    with core.database.read() as session:
        exact = facts.by(session, scope, "id", [ledger.parse_id(wanted.strip())])
        exact += facts.by(session, scope, "digest", [ledger.digest_of(text)])
        near = with_keys(session, scope, subjects(wanted), _NEAR)
        exact, near = ([fact for fact in rows if not fact.diary_of] for rows in (exact, near))
        if said_by is not None:
            exact, near = (speakers.said_by(session, scope, f, said_by) for f in (exact, near))
    if found := [fact for fact in exact if fact.is_current]:
        return found[0].ref, {}
    return None, {fact.ref: fact.text for fact in near}
