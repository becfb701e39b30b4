"""Whose words a fact is. Where several speak, a `name` other than the user's id is a guest's."""

from collections.abc import Sequence

from langmem_rolling.facts.support import words_of
from langmem_rolling.storage import facts, messages
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.protocol import Session

USER = ""
"""Stands for the user in the place of a guest's name."""

_LONGEST_NAME = 64


def guest_of(name: str | None, user_id: str | None) -> str:
    """Return a speaker's name on one line, or `USER` if they are the user."""
    if not name or name.casefold() == (user_id or "").casefold():
        return USER
    return " ".join(name.split())[:_LONGEST_NAME]


def attributed(text: str, guest: str) -> str:
    """Return a fact's text as it is stored. No model is trusted to say whose it is."""
    return text if guest == USER or _bears(text, guest) else f"{guest}: {text}"


def unattributed(text: str, guest: str) -> str:
    """Return a fact's text as a model that reads only its speaker would write it."""
    return text[len(guest) + 2 :] if guest and _bears(text, guest) else text


def who_said(text: str, said: Sequence[tuple[str, str]], user_id: str) -> list[int]:
    """Return where a fact may come from among (speaker, words), with one place for each speaker.

    That is the speaker whose name leads it, or else whoever said most of its words.
    """
    about = words_of(text)
    ratings = [
        (_bears(text, guest or user_id), len(about & words_of(words))) for guest, words in said
    ]
    best = max(ratings)
    places = {said[at][0].casefold(): at for at, rating in enumerate(ratings) if rating == best}
    return list(places.values())


def of_one_speaker(session: Session, scope: int, ids: Sequence[int]) -> tuple[str, list[int]]:
    """Return one speaker and those of the messages that are theirs. The user comes first."""
    guests = guests_of(session, scope, ids)
    guest = USER if USER in guests.values() else guests[ids[0]]
    return guest, [key for key in ids if guests[key].casefold() == guest.casefold()]


def said_by(session: Session, scope: int, rows: Sequence[FactRow], guest: str) -> list[FactRow]:
    """Return the facts that one speaker may repeat or replace: their own."""
    sources = facts.sources(session, scope, "fact", [fact.id for fact in rows])
    guests = guests_of(session, scope, [message for _, message, _ in sources])
    speaker = {fact: guests[message].casefold() for fact, message, _ in sources}
    return [
        fact
        for fact in rows
        if speaker.get(fact.id, USER) == guest.casefold() or (guest and _bears(fact.text, guest))
    ]


def guests_of(session: Session, scope: int, ids: Sequence[int]) -> dict[int, str]:
    """Return who wrote each of some messages."""
    rows = messages.speakers(session, scope, ids)
    guests = {key: guest_of(name, user) for key, name, user in rows}
    # Whoever is alone in a thread is its owner, whatever their display name.
    named = [key for key, guest in guests.items() if guest != USER]
    in_groups = facts.said_in_groups(session, scope, named) if named else ()
    return {key: guest if key in in_groups else USER for key, guest in guests.items()}


def _bears(text: str, guest: str) -> bool:
    return text.casefold().startswith(f"{guest.casefold()}: ")
