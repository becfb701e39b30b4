"""What a graph's messages should be, given their thread: trimmed, and with nothing erased."""

from dataclasses import dataclass, replace
from typing import Literal

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.cache import cached_property
from langmem_rolling.archive.placing import Listing, recognise
from langmem_rolling.facts import standing
from langmem_rolling.integrations.checkpointer import blobs
from langmem_rolling.integrations.checkpointer.state import (
    CHECKED_KEY,
    COVERS_KEY,
    is_notes,
    leading_prompt,
    led_by,
)
from langmem_rolling.messages.identity import OURS, digest_of, id_hash, is_ours, is_said
from langmem_rolling.messages.parse import parse_message
from langmem_rolling.messages.text import declared_role, role_of, tool_calls_of
from langmem_rolling.storage import messages as stored
from langmem_rolling.storage import summaries, working_notes
from langmem_rolling.storage.messages import CURRENT, Link, Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import covered
from langmem_rolling.storage.threads import Thread
from langmem_rolling.thread.smaller_model import recent_limit
from langmem_rolling.window.draft import COMPRESS_AT, Contents, Draft, Frame, load_contents
from langmem_rolling.window.fit import Window
from langmem_rolling.window.notes import Notes
from langmem_rolling.window.provider_summaries import without_compactions
from langmem_rolling.window.steps import OPENING
from langmem_rolling.window.thinking import without_stale_thinking

Place = Literal["head", "behind", "unknown"]
"""Where a list ends: where the thread does, elsewhere in the archive, or outside it."""

_OPENING_ID = "langmem-rolling-opening"


@dataclass(frozen=True)
class View:
    """What the graph is to be handed, and whether the memory's own graph has work to do first."""

    thread: Thread
    messages: list[BaseMessage]
    place: Place = "head"
    is_stale: bool = False
    """Whether summaries or facts have to be made anew."""
    has_cleared: bool = False
    """Whether the thread's window has cleared tool results, which the list may hold whole."""


class StateReader:
    """Sets a state's messages against their thread, within one transaction."""

    def __init__(
        self, session: Session, thread: Thread, messages: list[BaseMessage], is_quiet: bool = False
    ) -> None:
        self._is_quiet = is_quiet
        self._session, self.thread, self._messages = session, thread, messages
        self._last = next(filter(is_said, reversed(messages)), None)

    @cached_property
    def place(self) -> Place:
        if self._last is None:
            return "behind" if self.thread.length else "head"
        if self.ends_with_the_head():
            return "head"
        if link := self._links.get(id(self._last)):
            return "head" if link.id == self.thread.head else "behind"
        return "unknown"

    def ends_with_the_head(self) -> bool:
        """Tell, by one lookup, whether the last message is surely the thread's last."""
        last, length = self._last, self.thread.length
        if last is None or not last.id:
            return False
        heads = stored.links(self._session, self.thread, length - 1, length)
        return [(head.id_hash, head.digest) for head in heads] == [(id_hash(last), digest_of(last))]

    def reach(self) -> int:
        """Return how many of the thread's messages lead up to the last that the state has."""
        current = (link for link in self._links.values() if link.active == CURRENT)
        return max((link.position + 1 for link in current), default=0)

    def unchanged(self) -> View:
        return View(self.thread, self._messages)

    def archived(self, *, trim: bool) -> View:
        """Return the list for a thread that has messages in the archive but no checkpoint."""
        if not trim:
            records = stored.branch(self._session, self.thread)
        else:
            loaded = load_contents(self._session, self.thread)
            records = loaded.prompt + loaded.kept
        # What Claude's thinking was written after is not known here.
        return View(self.thread, without_stale_thinking([], [record.message for record in records]))

    def whole(self) -> View:
        """Return the list without what was erased."""
        if not self.thread.epoch:
            return View(self.thread, self._messages, self.place)
        return View(self.thread, _without_stubs(self._unerased()), self.place)

    def untrimmed(self) -> View:
        """Return the whole conversation in order, even if the list has been trimmed."""
        is_trimmed = any(map(is_notes, self._messages)) and self.place == "head"
        return self.archived(trim=False) if is_trimmed else self.whole()

    def trimmed(self, frame: Frame) -> View:
        """Return the list with our notes in the place of what they cover."""
        draft, is_stale = self._draft(frame)
        if not self._reaches(covered(draft.contents.summaries)):
            return self.whole()
        has_cleared = draft.contents.working.cleared > 0
        return View(self.thread, self._under(draft), self.place, is_stale, has_cleared)

    def shared(self, frame: Frame) -> View:
        """Trim a subgraph's own history if it is the parent's, to which it would give it back."""
        said = [m for m in self._messages if is_said(m) and role_of(m) != "system"]
        if all((link := self._links.get(id(m))) and link.active == CURRENT for m in said):
            return View(self.thread, self._under(self._draft(frame)[0]))
        return self.unchanged()

    def without_erased(self, frame: Frame) -> View:
        """Return a list in mid-turn, with each message in its place but no erased text."""
        messages = self._unerased() if self.thread.epoch else self._messages
        epochs = {m.additional_kwargs.get(blobs.EPOCH_KEY) for m in messages if is_notes(m)}
        if epochs <= {self.thread.scope_epoch}:
            return View(self.thread, messages)
        # With no stamp of what they cover, the next turn works the whole list out again.
        notes = self._stamped(self._draft(frame)[0].notes, None)
        return View(self.thread, led_by(notes, [m for m in messages if not is_notes(m)]))

    def cut(self, frame: Frame) -> View:
        """Return the trimmed list, made to fit the frame as a window is."""
        # The limit that we know may be only the summariser's.
        usual = int(COMPRESS_AT * recent_limit(self._session, self.thread, frame.settings))
        if usual > frame.limit:
            return self.trimmed(frame)
        draft, _ = self._draft(frame)
        kept = self._kept(covered(draft.contents.summaries))
        prompt, now = leading_prompt(kept), frame.settings.now()
        recent = [
            Record(link.id, self.thread.scope, self.thread.id, link.position, link.digest, now, m)
            for m in kept[len(prompt) :]
            if (link := self._links.get(id(m)))
        ]
        draft = Draft(
            replace(frame, prompt=prompt), replace(draft.contents, recent=recent), draft.facts
        )
        window = Window.of(draft)
        # A reducer gives an id to a message that has none, in place.
        slots = [slot.message.model_copy() for slot in window.slots]
        return View(
            self.thread, led_by(self._stamped(window.notes, draft), prompt + draft.lead + slots)
        )

    @cached_property
    def _links(self) -> dict[int, Link]:
        """Each archived message's link, by the identity of the state's object."""
        known = recognise(self._session, self.thread, Listing.of(self._messages))
        return {id(item.message): link for link, item in known}

    def _draft(self, frame: Frame) -> tuple[Draft, bool]:
        shown = summaries.shown(self._session, self.thread)
        if self._is_quiet and not shown:
            return Draft(frame, Contents(self.thread, [], [], [], [])), False
        has_stayed, facts = standing.held(self._session, self.thread, even_if_left=True)
        working = working_notes.get(self._session, self.thread)
        contents = Contents(self.thread, [], shown, [], [], working=working)
        draft = Draft(frame, contents, facts or ())
        return draft, facts is None or not has_stayed or draft.is_outdated

    def _under(self, draft: Draft) -> list[BaseMessage]:
        start, epoch = covered(draft.contents.summaries), self.thread.epoch
        notes = self._stamped(draft.notes, draft)
        shown = [(m.content, m.additional_kwargs) for m in self._messages if is_notes(m)]
        is_same = shown == [(m.content, m.additional_kwargs) for m in notes]
        if is_same and (shown or not (start or epoch)):
            return self._messages
        kept = self._kept(start)
        return led_by(notes, _without_stubs(kept) if epoch else kept)

    def _reaches(self, start: int) -> bool:
        """Tell whether the summaries are about this list's past, and so may stand in for it."""
        if self.place != "behind":
            return self.place == "head"
        links = list(self._links.values())
        return bool(links) and links[-1].active == CURRENT and links[-1].position + 1 >= start

    def _kept(self, start: int) -> list[BaseMessage]:
        at_hand = {link.id: m for m in self._messages if (link := self._links.get(id(m)))}
        loaded = load_contents(self._session, self.thread, at_hand)
        carried = {record.id for record in loaded.carried}
        prompt = {id(message) for message in leading_prompt(self._messages)}
        kept, is_recent = [], not start
        for message, unerased in zip(self._messages, self._unerased(), strict=True):
            # What the archive doesn't hold stays, but for our own stand-ins among old messages.
            if link := self._links.get(id(message)):
                is_recent = link.position >= start or link.id in carried
            is_ours_and_old = not is_recent and is_ours(message) and id(message) not in prompt
            if not (is_notes(message) or is_ours_and_old or (link and not is_recent)):
                kept.append(unerased)
        return kept

    def _unerased(self) -> list[BaseMessage]:
        erased = {key for key, link in self._links.items() if link.erased}
        # Nothing tells whether a provider's own summary repeats what has gone.
        said = map(without_compactions, self._messages) if self.thread.epoch else self._messages
        return [
            _stub(m) if id(m) in erased else x for m, x in zip(self._messages, said, strict=True)
        ]

    def _stamped(self, notes: Notes, draft: Draft | None) -> list[BaseMessage]:
        messages = notes.messages()
        for message in messages:
            message.additional_kwargs = self._stamp(draft)
        return messages

    def _stamp(self, draft: Draft | None) -> dict[str, object]:
        covers = draft and covered(draft.contents.summaries)
        marks = {OURS: True, CHECKED_KEY: True}
        return {**marks, blobs.EPOCH_KEY: self.thread.scope_epoch, COVERS_KEY: covers}


def _stub(message: BaseMessage) -> BaseMessage:
    fields = blobs.stub(dict(message))
    return parse_message(fields | dict.fromkeys(("type", "role"), declared_role(message)))


def _without_stubs(messages: list[BaseMessage]) -> list[BaseMessage]:
    """Drop what is left of erased messages, unless a provider would refuse the list without it."""
    if not any(map(blobs.is_stub, messages)):
        return messages
    answered = {getattr(m, "tool_call_id", None) for m in messages if not blobs.is_stub(m)}
    kept: list[BaseMessage] = []
    called: set[str | None] = set()
    for message in messages:
        calls = {call["id"] for call in tool_calls_of(message)}
        if message.type == "tool":
            is_needed = getattr(message, "tool_call_id", None) in called
        else:
            is_needed = not blobs.is_stub(message) or bool(calls & answered - {None})
        if is_needed:
            kept.append(message)
            called |= calls
    first = len(leading_prompt(kept))
    if kept[first:] and role_of(kept[first]) not in ("user", "framework"):
        kept.insert(first, OPENING.model_copy(update={"id": _OPENING_ID}))
    return kept
