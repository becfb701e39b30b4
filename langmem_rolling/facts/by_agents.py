"""What an agent's tools need to state and forget facts: whose they are, and which is meant."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.core import Core
from langmem_rolling.erasure.marks import quoted_by
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import ledger
from langmem_rolling.facts.support import words_of
from langmem_rolling.identity import speakers
from langmem_rolling.identity.callers import Caller
from langmem_rolling.identity.ownership import Access, access_of
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import content_text, own_words, role_of, to_json
from langmem_rolling.recall.related import subjects, with_keys
from langmem_rolling.storage import facts, lineage, messages, threads
from langmem_rolling.storage.protocol import Session

_NEAR = 5
# How far back the speaker of a fact is looked for, in messages.
_RECENT = 40
# What a window puts around a fact's text, which a model may copy with it.
_AS_SHOWN = re.compile(r"^(?:- )?(?:\[[-\d]{10}(?: fact:\d+)?\] )?|(?: \[[^]\[]+: [-\d to]+\])+$")


class _Heard(NamedTuple):
    """A recent message in the user's role."""

    row: int | None
    guest: str
    words: str


def _heard(session: Session, access: Access, state: Sequence[BaseMessage]) -> list[_Heard]:
    """Return who has spoken lately, the request last."""
    thread, request, recent, is_group = access.thread, None, [], False
    if thread and thread.user_id:
        request = access.request
        recent = messages.branch(session, thread, thread.length - _RECENT)
        recent += messages.records(session, thread.scope, [request]) if request else []
        recent = [record for record in recent if role_of(record.message) == "user"]
        is_group = any(speakers.guests_of(session, thread.scope, [r.id for r in recent]).values())
    # With the checkpointer alone, the request is only in the state as yet.
    rows = {record.message.id: record.id for record in recent if record.message.id}
    in_state = [(rows.get(m.id or ""), m) for m in state[-_RECENT:] if role_of(m) == "user"]
    stored: list[tuple[int | None, BaseMessage]] = [(r.id, r.message) for r in recent]
    said = in_state + stored if request else stored + in_state if state else []
    is_group |= len({(message.name or "").casefold() for _, message in said}) > 1
    return [
        _Heard(row, speakers.guest_of(m.name if is_group else None, access.user_id), own_words(m))
        for row, m in said
    ]


def asker(core: Core, caller: Caller, state: Sequence[BaseMessage]) -> str:
    """Return who made the request that an agent is answering: a guest's name, or `USER`."""
    with core.database.read() as session:
        said = _heard(session, access_of(session, caller), state)
    return said[-1].guest if said else speakers.USER


def statement(
    core: Core, caller: Caller, text: str, state: Sequence[BaseMessage]
) -> tuple[str, list[int], str]:
    """Return an agent's fact as it is to be stored, its messages' row ids, and who is asking."""
    with core.database.read() as session:
        access = access_of(session, caller)
        said, user_id = _heard(session, access, state), access.user_id or ""
        hidden = lineage.withheld(session, access.thread) if access.thread else set()
    if not said:
        return without_secrets(text), [], speakers.USER
    places = speakers.who_said(text, [(one.guest, one.words) for one in said], user_id)
    if len(places) > 1:
        names = ", ".join(sorted(to_json(said[at].guest or user_id) for at in places))
        raise InvalidInputError(
            "Nothing was stored, because several people speak here. Begin the fact with the name "
            f"of the one who said it, and a colon. It is one of: {names}."
        )
    told, request, about = said[places[0]], said[-1], words_of(text)
    if request.guest and about.isdisjoint(words_of(told.words)):
        # A guest can't put words in another's mouth.
        told = request
    if told.row in hidden:
        raise InvalidInputError("Nothing was stored, because the user has asked to forget this.")
    _refuse_a_tools_words(about, told.words, state)
    is_askers = told.guest.casefold() == request.guest.casefold()
    sources = [row for row in (told.row, request.row if is_askers else None) if row]
    own = speakers.unattributed(text, told.guest or user_id)
    own = without_secrets(own, f"{messages.REF_PREFIX}{sources[0]}" if sources else "")
    return own and speakers.attributed(own, told.guest), sources, request.guest or told.guest


def _refuse_a_tools_words(about: set[str], told: str, state: Sequence[BaseMessage]) -> None:
    """A fact stands in system messages, so a page that the agent has read can't dictate one."""
    turn = takewhile(lambda message: role_of(message) != "user", reversed(state))
    results = [content_text(m) for m in turn if role_of(m) == "tool" and not quoted_by(m)]
    untold = about - words_of(told)
    if results and 3 * len(untold & words_of("\n".join(results))) > 2 * len(about):
        raise InvalidInputError(
            "Nothing was stored, because a tool said this and the user didn't. Ask the user first."
        )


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
