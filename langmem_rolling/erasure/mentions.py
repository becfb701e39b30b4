"""Keeps a forgotten fact from being taken again from a message that had not been read by then.

Only a model can tell whether such a message states the fact. So each is noted with those of its own
words that the fact had, and is withheld once a model makes a fact of nothing but those.
"""

from collections.abc import Sequence

from langmem_rolling.erasure.echoes import Trace, Words, words_of
from langmem_rolling.erasure.lineage import Walk, note_reason, reasons
from langmem_rolling.messages.text import full_text
from langmem_rolling.recall.related import said_with
from langmem_rolling.storage import facts, messages
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session

_MOST_MENTIONS = 500


def note_unread_mentions(session: Session, scope: int, forgotten: Words) -> None:
    """Note which of a forgotten fact's words each of the user's unread messages has."""
    holders = said_with(session, scope, forgotten, 1, _MOST_MENTIONS)
    unread = [
        row for row, state in facts.read_states(session, scope, holders).items() if state == 1
    ]
    earlier = reasons(session, scope, unread)
    for record in messages.records(session, scope, unread):
        shared = forgotten & words_of(full_text(record.message))
        trace = Trace(
            (shared,), Words(), is_told=True, is_forgotten=True, lacks=len(forgotten - shared)
        )
        note_reason(session, scope, record.id, trace.joined(earlier.get(record.id, trace)))


def withhold_if_forgotten(session: Session, claim: str, sources: Sequence[Record]) -> bool:
    """Withhold the sources from which a claim takes only a forgotten fact. Tell if any did."""
    noted = reasons(session, sources[0].scope, [record.id for record in sources])
    walk, found = Walk(session), False
    for record in (record for record in sources if record.id in noted):
        words, trace = words_of(claim), noted[record.id]
        taken = words & words_of(full_text(record.message))
        # A claim with fewer words is another fact: the user's own allergy, and not their son's.
        is_as_long = len(words - taken) >= trace.lacks
        if taken and is_as_long and any(taken <= clause for clause in trace.clauses):
            walk.take_back(record, taken)
            found = True
    walk.finish()
    return found
