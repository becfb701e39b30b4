"""One call's worth of a user's unread messages, and the storing of what a model made of them."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time

from langchain_core.messages import BaseMessage

from langmem_rolling.erasure.mentions import withhold_if_forgotten
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import diary, ledger, profile, prompt
from langmem_rolling.facts.support import Said, is_supported, sources_of, words_of
from langmem_rolling.identity import speakers
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import content_text, own_words
from langmem_rolling.recall.related import subjects, with_keys
from langmem_rolling.settings import Settings
from langmem_rolling.storage import facts, lineage, messages, threads
from langmem_rolling.storage.facts import EXTRACTED, MINOR, READ, VITAL, FactRow
from langmem_rolling.storage.lineage import Edge, fact_key, message_key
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
# Facts that both say "Lives in" or "Is allergic to" have taken nothing from each other.
_VERB = re.compile(r"^(?:Is \w+ (?:to|in|of|at)|\w+s) ")
# Pasted code says nothing of its user, and is most of what some users send.
_CODE = re.compile(r"^```\w+\n(?:[^`]|`(?!``)){200,}+```", re.MULTILINE)


class Batch:
    """As many of the first of some messages as fit in `room`, and the facts that bear on them."""

    def __init__(
        self,
        session: Session,
        settings: Settings,
        scope: int,
        ids: list[int],
        room: int,
        counter: Counter,
    ) -> None:
        self._settings, self._scope = settings, scope
        self._epoch = threads.scope_epoch(session, scope)
        # A model that read two people at once could take one for the other.
        self._guest, ids = speakers.of_one_speaker(session, scope, ids)
        self.said = _fitting(_as_read(session, scope, ids, room * 3 // 4, counter), room, counter)
        self.said.sort(key=lambda one: (one.record.created_at, one.record.id))
        self.ids = [one.record.id for one in self.said]
        self._threads = list(dict.fromkeys(one.record.thread for one in self.said))
        self._known = self._known_facts(session, max(room // 4, LEAST_ROOM // 2), counter)
        entries = {} if self._guest else diary.current(session, scope, self._threads)
        self._entries = {key: entry for key, entry in entries.items() if entry.importance > MINOR}

    def request(self) -> list[BaseMessage]:
        known = {
            number: without_secrets(speakers.unattributed(fact.text, self._guest))
            for number, fact in self._known.items()
        }
        return prompt.request(self._settings, known, self._lines(), self._guest)

    def store(self, session: Session, answer: prompt.Answer) -> list[FactRow] | None:
        """Store the facts and the diary. Return the facts, or None if the batch is out of date."""
        session.lock(scope := self._scope)
        # Something was erased meanwhile, or another process has read the same messages.
        states = set(facts.read_states(session, scope, self.ids).values())
        if threads.scope_epoch(session, scope) != self._epoch or states != {1}:
            return None
        claims = [(one, sources_of(one.text, one.sources, self.said)) for one in answer.claims]
        for claim, sources in claims:
            if withhold_if_forgotten(session, claim.text, [one.record for one in sources]):
                # The diary's entry may repeat it too, so the others are read again without it.
                return []
        stored: dict[int, FactRow] = {}
        for number, (claim, sources) in enumerate(claims, 1):
            corrected = [stored[claim.corrects]] if claim.corrects in stored else []
            if fact := self._store_claim(session, claim, sources, corrected):
                stored[number] = fact
        for number, thread in enumerate(self._threads, 1):
            if number in answer.diary and self._settings.keeps_diary and not self._guest:
                own = [one for one in self.said if one.record.thread == thread]
                entry = diary.write(session, own[-1].record, without_secrets(answer.diary[number]))
                self._note_borrowing(session, entry, own)
        facts.mark(session, scope, self.ids, READ)
        # Other threads learn of it at their next turn. Each time costs them their prompt cache.
        if any(fact.importance > MINOR and not fact.mentions for fact in stored.values()):
            own_thread = self._threads[0] if len(self._threads) == 1 else 0
            facts.expire_standing(session, scope, but_for=own_thread)
        logger.info("Read %d messages, and found %d facts.", len(self.ids), len(stored))
        return list(stored.values())

    def _known_facts(self, session: Session, room: int, counter: Counter) -> dict[int, FactRow]:
        """Return the speaker's facts that the model is shown, by their numbers in the prompt."""
        about = subjects("\n".join(f"{one.asked} {one.text[:2_000]}" for one in self.said))
        found = facts.of_profile(session, scope := self._scope)
        found += with_keys(session, scope, about, _KNOWN_FACTS)
        # A contradiction may share no word with its fact, so others fill the spare places.
        found += facts.most_important(session, scope, _KNOWN_FACTS // 4)
        found += facts.freshest(session, scope, _KNOWN_FACTS)
        found = [fact for fact in dict.fromkeys(found) if not fact.diary_of]
        known = []
        for fact in speakers.said_by(session, scope, found, self._guest)[:_KNOWN_FACTS]:
            if (size := counter.text(fact.text) + 3) <= room:
                known.append(fact)
                room -= size
        return dict(enumerate(known, prompt.FIRST_KNOWN))

    def _lines(self) -> Iterator[str]:
        """Yield each message after its context, and led by its date wherever the day changes."""
        entries, thread, day = dict(self._entries), None, None
        for number, one in enumerate(self.said, 1):
            if one.record.thread != thread and (len(self._threads) > 1 or entries):
                thread = one.record.thread
                entry = f". Earlier entry: {entries.pop(thread).text}" if thread in entries else ""
                yield f"(Conversation {self._threads.index(thread) + 1}{entry})"
            if one.asked:
                yield f"(The assistant asked: {one.asked})"
            # In its own time zone, which is the one that its "tomorrow" is in.
            said_on = one.record.created_at.date()
            dated = "" if said_on == day else f"[{said_on:%A %Y-%m-%d}] "
            yield f"{number}. {dated}{one.text}"
            day = said_on

    def _store_claim(
        self, session: Session, claim: prompt.Claim, sources: list[Said], corrected: list[FactRow]
    ) -> FactRow | None:
        known = self._known
        replaced = [known[n] for n in claim.replaces if n in known and n != claim.contradicts]
        replaced += corrected
        # An application's own prompt may well want what was asked, or a guess.
        if self._settings.fact_prompt is None:
            shown = [one.text for one in self.said] + [fact.text for fact in known.values()]
            if not is_supported(claim.text, sources, [old.text for old in replaced], shown):
                logger.info("Dropped a fact that its messages don't bear out.")
                return None
        text = speakers.attributed(without_secrets(claim.text, sources[-1].record.ref), self._guest)
        field = claim.field if claim.field and self._settings.profile and not self._guest else None
        try:
            text = profile.text_of(self._settings.profile, field, text) if field else text
        except InvalidInputError:
            logger.info("Dropped a value that the profile doesn't take.")
            return None
        said_at = max(source.record.created_at for source in sources)
        until = claim.until and min(claim.until, _LAST_DAY)
        new = ledger.statement(
            text,
            said_at,
            EXTRACTED,
            field=field,
            importance=VITAL if field else claim.importance,
            lasting=bool(field) or claim.lasting,
            expires_at=until and datetime.combine(until, time.max, said_at.tzinfo),
            contradicts=known[claim.contradicts].id if claim.contradicts in known else None,
        )
        repeated = None if replaced or claim.field else known.get(claim.repeats or 0)
        keys, replaces = [source.record.id for source in sources], [old.id for old in replaced]
        fact = ledger.record(session, self._scope, new, keys, replaces, repeated)
        if not fact.mentions:
            self._note_borrowing(session, fact, sources)
        return fact

    def _note_borrowing(self, session: Session, fact: FactRow, sources: Sequence[Said]) -> None:
        """Record what else the model read that has a word of the fact which its sources lack."""
        borrowed = words_of(fact.text).difference(*(words_of(one.text) for one in sources))
        shown = *self._known.values(), *self._entries.values()
        read = {fact_key(one.id): words_of(_VERB.sub("", one.text)) for one in shown}
        for one in self.said:
            read[message_key(one.record.id)] = words_of(one.text)
            read |= {message_key(one.question.id): words_of(one.asked)} if one.question else {}
        holders = [[key for key, words in read.items() if word in words] for word in borrowed]
        # A word that many of them have is the language's, and was borrowed from none.
        lenders = {key for keys in holders if len(keys) <= _MOST_HOLDERS for key in keys}
        lineage.add(session, [Edge(key, 0, fact.id) for key in lenders])


def _as_read(
    session: Session, scope: int, ids: list[int], most: int, counter: Counter
) -> Iterator[Said]:
    """Yield messages as the model is to read them, each cut to `most` tokens."""
    for start in range(0, len(ids), _READ_AT_ONCE):
        some = ids[start : start + _READ_AT_ONCE]
        records = {record.id: record for record in messages.records(session, scope, some)}
        short = [key for key in some if len(own_words(records[key].message)) <= _SHORT_ANSWER]
        before = facts.replies_before(session, scope, short)
        records |= {reply.id: reply for reply in messages.records(session, scope, before.values())}
        for key in some:
            record, reply = records[key], records.get(before.get(key, 0))
            text = without_secrets(_CODE.sub("[code]", own_words(record.message)), record.ref)
            text = cut_text(text, most, counter).strip()
            ending = without_secrets(content_text(reply.message)[-2_000:])[-400:] if reply else ""
            asked = question[0].strip() if (question := _LAST_QUESTION.search(ending)) else ""
            yield Said(record, text, reply if asked else None, asked, words_of(f"{asked} {text}"))


def _fitting(said: Iterable[Said], room: int, counter: Counter) -> list[Said]:
    """Return the first message, and as many more as fit in `room` with their dates and headings."""
    chosen: list[Said] = []
    thread = day = None
    for one in said:
        room -= counter.text(one.text) + (counter.text(one.asked) + 6 if one.asked else 0)
        room -= 3 if one.record.created_at.date() == day else 15
        room -= 0 if one.record.thread == thread else _ENTRY
        if chosen and room < 0:
            break
        chosen.append(one)
        thread, day = one.record.thread, one.record.created_at.date()
    return chosen
