"""One call's worth of a user's unread messages, and the storing of what a model made of them."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import diary, ledger, profile
from langmem_rolling.facts.prompt import Answer, Claim
from langmem_rolling.facts.support import Said, is_supported, sources_of, words_of
from langmem_rolling.identity import speakers
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import content_text, own_words
from langmem_rolling.recall.related import subjects, with_keys
from langmem_rolling.settings import Settings
from langmem_rolling.storage import facts, lineage, messages, threads
from langmem_rolling.storage.facts import EXTRACTED, MINOR, READ, VITAL, FactRow
from langmem_rolling.storage.lineage import Edge, fact_key, message_key
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.window.cut import cut_text
from langmem_rolling.window.tokens import Counter

logger = logging.getLogger(__name__)

LEAST_ROOM = 300

_KNOWN_FACTS = 40
_READ_AT_ONCE = 100
_MOST_HOLDERS = 5
# The tokens of a thread's heading, and of its diary entry.
_ENTRY = 30
_LAST_DAY = date(9000, 1, 1)
# A longer message stands by itself, without the question that it answers.
_SHORT_ANSWER = 120
_LAST_QUESTION = re.compile(r"[^.!?。！？\n]{3,200}[?？](?=[^?？]{0,80}$)")
# Pasted code says nothing of its user, and is most of what some users send.
_CODE = re.compile(r"^```\w+\n(?:[^`]|`(?!``)){200,}+```", re.MULTILINE)


@dataclass(frozen=True)
class Batch:
    settings: Settings
    scope: int
    epoch: int
    said: list[Said]
    known: list[FactRow]
    entries: dict[int, FactRow]
    """What the diary has so far on their threads."""
    guest: str
    """Who said it all. A model that read two people at once could take one for the other."""

    @classmethod
    def of(
        cls,
        session: Session,
        settings: Settings,
        scope: int,
        ids: list[int],
        room: int,
        counter: Counter,
    ) -> "Batch":
        """Take as many of the first messages as fit in `room`, and the facts that bear on them."""
        guest, ids = speakers.of_one_speaker(session, scope, ids)
        said = sorted(
            _fitting(session, scope, ids, room, counter),
            key=lambda s: (s.record.created_at, s.record.id),
        )
        candidates = facts.of_profile(session, scope)
        about = subjects("\n".join(f"{one.asked} {one.text[:2_000]}" for one in said))
        candidates += with_keys(session, scope, about, _KNOWN_FACTS)
        # A contradiction may share no word with its fact, so others fill the spare places.
        candidates += facts.most_important(session, scope, _KNOWN_FACTS // 4)
        candidates += facts.freshest(session, scope, _KNOWN_FACTS)
        candidates = [fact for fact in dict.fromkeys(candidates) if not fact.diary_of]
        known, left = [], max(room // 4, LEAST_ROOM // 2)
        for fact in speakers.said_by(session, scope, candidates, guest)[:_KNOWN_FACTS]:
            if (size := counter.text(fact.text) + 3) <= left:
                known.append(fact)
                left -= size
        entries = diary.current(session, scope, list({one.record.thread for one in said}))
        written = {
            key: entry for key, entry in entries.items() if entry.importance > MINOR and not guest
        }
        return cls(
            settings, scope, threads.scope_epoch(session, scope), said, known, written, guest
        )

    @property
    def conversations(self) -> list[int]:
        return list(dict.fromkeys(one.record.thread for one in self.said))

    @property
    def lines(self) -> list[tuple[list[str], str]]:
        """Each message, led by its date wherever the day changes, with its lines of context."""
        numbers, entries = self.conversations, dict(self.entries)
        lines, thread, day = [], None, None
        for one in self.said:
            context = []
            if one.record.thread != thread and (len(numbers) > 1 or entries):
                thread = one.record.thread
                earlier = (
                    f". Earlier entry: {entries.pop(thread).text}" if thread in entries else ""
                )
                context.append(f"Conversation {numbers.index(thread) + 1}{earlier}")
            context += [f"The assistant asked: {one.asked}"] if one.asked else []
            # In its own time zone, which is the one that its "tomorrow" is in.
            said_on = one.record.created_at.date()
            lines.append(
                (context, one.text if said_on == day else f"[{said_on:%A %Y-%m-%d}] {one.text}")
            )
            day = said_on
        return lines

    def store(self, session: Session, answer: Answer) -> list[FactRow] | None:
        """Store the facts and the diary. Return the facts, or None if the batch is out of date."""
        scope, ids = self.scope, [one.record.id for one in self.said]
        session.lock(scope)
        # Something was erased meanwhile, or another process has read the same messages.
        states = set(facts.read_states(session, scope, ids).values())
        if threads.scope_epoch(session, scope) != self.epoch or states != {1}:
            return None
        stored: dict[int, FactRow] = {}
        for number, claim in enumerate(answer.claims, 1):
            corrected = [stored[claim.corrects]] if claim.corrects in stored else []
            if fact := self._store_claim(session, claim, corrected):
                stored[number] = fact
        for number, thread in enumerate(self.conversations, 1):
            if number in answer.diary and diary.is_kept(self.settings) and not self.guest:
                own = [one for one in self.said if one.record.thread == thread]
                entry = diary.write(session, own[-1].record, without_secrets(answer.diary[number]))
                self._note_borrowing(session, entry, own)
        facts.mark(session, scope, ids, READ)
        # Other threads learn of it at their next turn. Each time costs them their prompt cache.
        if any(fact.importance > MINOR and not fact.mentions for fact in stored.values()):
            own_thread = self.conversations[0] if len(self.conversations) == 1 else 0
            facts.expire_standing(session, scope, but_for=own_thread)
        logger.info("Read %d messages, and found %d facts.", len(ids), len(stored))
        return list(stored.values())

    def _store_claim(
        self, session: Session, claim: Claim, corrected: list[FactRow]
    ) -> FactRow | None:
        known = dict(enumerate(self.known, 1))
        sources = sources_of(claim.text, claim.sources, self.said)
        replaced = [
            known[n] for n in claim.replaces if n in known and n != claim.contradicts
        ] + corrected
        shown = "\n".join([*(one.text for one in self.said), *(fact.text for fact in self.known)])
        # An application's own prompt may well want what was asked, or a guess.
        if self.settings.fact_prompt is None and not is_supported(
            claim.text, sources, " ".join(fact.text for fact in replaced), shown
        ):
            logger.info("Dropped a fact that its messages don't bear out.")
            return None
        said_at = max(source.record.created_at for source in sources)
        text = speakers.attributed(without_secrets(claim.text, sources[-1].record.ref), self.guest)
        new = ledger.statement(
            text,
            said_at,
            EXTRACTED,
            importance=claim.importance,
            lasting=claim.lasting,
            expires_at=claim.until
            and datetime.combine(min(claim.until, _LAST_DAY), time.max, said_at.tzinfo),
            contradicts=known[claim.contradicts].id if claim.contradicts in known else None,
        )
        if claim.field and self.settings.profile and not self.guest:
            try:
                text = profile.text_of(self.settings.profile, claim.field, text)
            except InvalidInputError:
                logger.info("Dropped a value that the profile doesn't take.")
                return None
            new = replace(
                new,
                text=text,
                digest=ledger.digest_of(text),
                field=claim.field,
                importance=VITAL,
                lasting=True,
            )
        repeated = None if replaced or claim.field else known.get(claim.repeats or 0)
        keys, replaces = [source.record.id for source in sources], [fact.id for fact in replaced]
        fact = ledger.record(
            session, self.scope, new, keys, replaces, repeated.id if repeated else None
        )
        if not fact.mentions:
            self._note_borrowing(session, fact, sources)
        return fact

    def _note_borrowing(self, session: Session, fact: FactRow, sources: Sequence[Said]) -> None:
        """Record what else the model read that has a word of the fact which its sources lack."""
        borrowed = words_of(fact.text).difference(*(words_of(one.text) for one in sources))
        read = {
            fact_key(one.id): words_of(one.text) for one in (*self.known, *self.entries.values())
        }
        for one in self.said:
            read[message_key(one.record.id)] = words_of(one.text)
            read |= {message_key(one.question.id): words_of(one.asked)} if one.question else {}
        holders = [[key for key, words in read.items() if word in words] for word in borrowed]
        # A word that many of them have is the language's, and was borrowed from none.
        lenders = {key for keys in holders if len(keys) <= _MOST_HOLDERS for key in keys}
        lineage.add(session, [Edge(key, 0, fact.id) for key in lenders])


def _fitting(
    session: Session, scope: int, ids: list[int], room: int, counter: Counter
) -> list[Said]:
    chosen: list[Said] = []
    used = 0
    for start in range(0, len(ids), _READ_AT_ONCE):
        some = ids[start : start + _READ_AT_ONCE]
        read = {record.id: record for record in messages.records(session, scope, some)}
        short = [
            key for key, record in read.items() if len(own_words(record.message)) <= _SHORT_ANSWER
        ]
        before = facts.replies_before(session, scope, short)
        read |= {record.id: record for record in messages.records(session, scope, before.values())}
        for key in some:
            one = _said(read[key], read.get(before.get(key, 0)), room * 3 // 4, counter)
            same_day = (
                chosen and chosen[-1].record.created_at.date() == one.record.created_at.date()
            )
            same_thread = chosen and chosen[-1].record.thread == one.record.thread
            used += (
                counter.text(one.text) + (3 if same_day else 15) + (0 if same_thread else _ENTRY)
            )
            used += counter.text(one.asked) + 6 if one.asked else 0
            if chosen and used > room:
                return chosen
            chosen.append(one)
    return chosen


def _said(record: Record, reply: Record | None, most: int, counter: Counter) -> Said:
    text = without_secrets(_CODE.sub("[code]", own_words(record.message)), record.ref)
    text = cut_text(text, most, counter).strip()
    question = reply and _LAST_QUESTION.search(
        without_secrets(content_text(reply.message)[-2_000:])[-400:]
    )
    asked = question[0].strip() if question else ""
    return Said(record, text, reply if asked else None, asked, words_of(f"{asked} {text}"))
