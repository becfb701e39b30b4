"""Decides what a list of messages means for its thread. Nothing else does, and it only reads.

It goes by what the caller knows, and matches by content only where ids say nothing. A branch hides
messages, so it needs evidence. In doubt, the list continues the thread.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile
from typing import Literal, NamedTuple

from langchain_core.messages import BaseMessage

from langmem_rolling.archive.align import Match, align, resent_order
from langmem_rolling.messages.identity import OURS, Item, is_said, items_said
from langmem_rolling.storage import messages as stored
from langmem_rolling.storage import references
from langmem_rolling.storage.messages import ASIDE, CURRENT, ERASED_ALONE, ERASED_WITH_THREAD, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

_SPEAKERS = ("user", "assistant", "tool", "framework")
_STEPS_OF_A_TURN = 3
"""The fewest that a graph takes: one to store its input, one to apply it and one to answer."""


class Listing(NamedTuple):
    """A list that was handed in, with each message hashed once."""

    prompt: list[Item]
    """The system messages that lead it. They play no part in matching: apps rewrite them."""
    items: list[Item]
    is_trimmed: bool = False
    """Whether it held a message of ours, such as a summary."""

    @classmethod
    def of(cls, messages: Sequence[BaseMessage]) -> "Listing":
        said = items_said(messages)
        # Our notes never end a list, so a user who pastes them there has said them.
        for last in messages[-1:]:
            if last.type == "human" and OURS not in last.additional_kwargs and not is_said(last):
                said.append(Item.of(last))
        prompt = list(takewhile(lambda item: item.role == "system", said))
        return cls(prompt, said[len(prompt) :], len(said) < len(messages))


@dataclass(frozen=True, repr=False)
class Origin:
    """What the caller knows of where its list comes from. By default, nothing."""

    kind: Literal["conversation", "addition", "end of turn", "task", "erased"] = "conversation"
    """The conversation as the caller has it, messages to append, a turn from its request on, the
    whole of a task, or the list of a run whose thread was erased while it ran."""
    rewound: bool = False
    """Whether the caller went back to an old checkpoint."""
    rewound_to: int = 0
    """How many of the thread's messages came before that checkpoint, as far as is known."""
    rewound_from: int | None = None
    """The thread's head when the caller went back, if that is known."""
    names_checkpoint: bool = False
    """Whether it runs from a checkpoint of its choice, which only `step` shows to be old."""
    step: int | None = None
    """The step of the caller's graph. It is higher than that of any turn that its state has had."""
    checkpointed: bool = False
    """Whether a checkpointer holds the list, so that a message's id never changes."""
    start: Sequence[BaseMessage] | None = None
    """The messages that the run started from."""
    start_length: int = 0
    """The thread's length then."""
    edited: bool = True
    """False if whatever is gone from `start` was removed by the graph, and not by its caller."""
    reply_id: str | None = None
    """The id of a reply that the model has just written."""


class Placement(NamedTuple):
    """What to do with a list."""

    head: int | None
    """The message that the new ones follow. If it isn't the thread's head, they make a branch."""
    new: Sequence[Item] = ()
    known: Sequence[tuple[Link, Item]] = ()
    revised: Sequence[tuple[Link, Item]] = ()
    aside: Sequence[Item] = ()
    """What has no place on a branch, such as another library's summary."""
    erased: Sequence[Item] = ()
    """What answers an erased request. It goes before the new, and without its text."""
    opens: bool = False
    """Whether the list shares nothing with the thread, or only what was erased with it."""
    starts_over: bool = False
    """Whether it shares nothing, and makes a branch."""
    mixes: bool = False
    """Whether the new ones follow messages that the caller hasn't seen."""
    refused: Sequence[Item] = ()
    """What must never be archived. Only its hashes are kept, to know it when it comes again."""
    barred: Sequence[Item] = ()
    """What was refused before, or erased with its thread, and is still in the caller's list."""


def place(session: Session, thread: Thread, listing: Listing, origin: Origin) -> Placement:
    """Work out which messages of a list are new, and where they belong."""
    if origin.kind == "addition":
        return _place_addition(session, thread, listing.prompt + listing.items)
    if origin.kind == "end of turn":
        return _place_end_of_turn(session, thread, listing.items, origin)
    if origin.kind == "task":
        return _place_task(session, thread, listing.items)
    if origin.kind == "erased":
        # A window needs one message to stand for what is gone.
        return Placement(thread.head, erased=[] if thread.length else listing.items[-1:])
    if origin.names_checkpoint and origin.step is not None:
        origin = replace(origin, rewound=thread.step is None or origin.step <= thread.step + 1)
    return _place_conversation(session, thread, listing, origin)


def place_refused(session: Session, thread: Thread, listing: Listing) -> Placement:
    """Work out what a refused user has put into the state that they share with the owner."""
    items = listing.items
    links = _by_ids(session, thread, items)
    links += stored.links_by(session, thread, "digest", {x.digest for x in items if not x.id_hash})
    known = {(link.id_hash, link.digest) for link in links}
    known |= {(None, link.digest) for link in links}
    ids = {link.id_hash for link in links} - {None}
    unknown = [item for item in items if (item.id_hash, item.digest) not in known]
    # Replies that come before any new request are the owner's, and wait to be archived.
    theirs = dropwhile(lambda item: _is_reply(item) and item.id_hash not in ids, unknown)
    mixes = all(link.id != thread.head for link in links)
    return Placement(thread.head, refused=list(theirs), mixes=mixes)


def awaits_erased_reply(session: Session, thread: Thread) -> bool:
    """Tell whether the thread was erased while a model was answering in it."""
    last = _erased_head(session, thread)
    return bool(last and (last.role == "tool" or (last.role, last.id) == ("user", thread.listed)))


def recognise(session: Session, thread: Thread, listing: Listing) -> list[tuple[Link, Item]]:
    """Return the messages of a list that the thread has, in the thread's order."""
    items = listing.items
    links = _by_ids(session, thread, items)
    known = {link.id_hash for link in links}
    if digests := {item.digest for item in items if item.id_hash not in known}:
        links += stored.links_by(session, thread, "digest", digests)
    if order := _threads_order(listing, items, links):
        items = [items[at] for at in order]
    return [(match.link, items[match.at]) for match in align(items, links, thread.head)]


def _threads_order(listing: Listing, items: list[Item], links: list[Link]) -> list[int]:
    """Return the indexes in the thread's order, if the list's own order means nothing.

    Besides a resent history, that is where agents answered side by side: the thread has their
    messages as they came, and the state agent by agent.
    """
    order = resent_order(items, links)
    moved = (items[at] for place, at in enumerate(order) if at != place)
    return order if listing.is_trimmed or all(map(_is_reply, moved)) else []


def _place_addition(session: Session, thread: Thread, items: list[Item]) -> Placement:
    """Append all but the messages whose id the thread knows."""
    links: dict[int | None, list[Link]] = {}
    for link in _by_ids(session, thread, items):
        links.setdefault(link.id_hash, []).append(link)
    new, known, seen = [], [], set()
    for item in items:
        same = links.get(item.id_hash, [])
        # An erased thread's ids are free to be used again.
        is_known = any(x.erased <= ERASED_ALONE or x.digest == item.digest for x in same)
        if item.id_hash is None or not (is_known or item.id_hash in seen):
            new.append(item)
            seen.add(item.id_hash)
        else:
            known += [(link, item) for link in same if link.active == CURRENT]
    late = list(takewhile(_is_reply, new)) if thread.erasures else []
    if late and not (
        awaits_erased_reply(session, thread)
        or (late[0].role == "tool" and _erased_head(session, thread))
    ):
        late = []
    return Placement(thread.head, new[len(late) :], known, erased=late)


def _place_task(session: Session, thread: Thread, items: list[Item]) -> Placement:
    """Make a chain hold this list and nothing else."""
    links = stored.links(session, thread, 0, len(items))
    pairs = zip(links, items, strict=False)
    known = list(takewhile(lambda pair: pair[0].digest == pair[1].digest, pairs))
    new = _not_erased(items[len(known) :], links, departs=True)
    return Placement(known[-1][0].id if known else None, new, known)


def _place_end_of_turn(
    session: Session, thread: Thread, items: list[Item], origin: Origin
) -> Placement:
    """Append a turn's last messages, and revise nothing."""
    links = sorted(_by_ids(session, thread, items), key=lambda x: (not x.erased, x.active))
    by_id = {link.id_hash: link for link in links}
    found = [by_id.get(item.id_hash) for item in items]
    reply = _index_of(origin.reply_id, items)
    # The answer to a request that was erased meanwhile would bring its text back.
    if not items or (found[0] and found[0].erased):
        return Placement(thread.head)
    last = max((at for at, link in enumerate(found) if link and link.active != ASIDE), default=-1)
    link = found[last] if last >= 0 else None
    head = link.id if link and link.active != CURRENT else thread.head
    mixes = link is not None and link.id != head
    return Placement(head, items[max(last + 1, reply or 0) :], mixes=mixes)


def _place_conversation(
    session: Session, thread: Thread, listing: Listing, origin: Origin
) -> Placement:
    items = listing.items
    links, matches = _match(session, thread, items)
    revised = _revised_after_erasure(items, links) if origin.checkpointed else []
    if barred := _refused_before(items, links) + revised:
        items = [item for item in items if not any(item is other for other in barred)]
        links, matches = _match(session, thread, items)
    rest = {item.id_hash for item in items[len(matches) :]} - {None}
    is_in_order = all(link.id_hash not in rest for link in links)
    if not is_in_order and (order := _threads_order(listing, items, links)):
        items = [items[at] for at in order]
        links, matches = _match(session, thread, items)
    matches = _without_repeated_words(items, matches, origin)
    matches = [] if _is_said_by_another(session, thread, items, matches) else matches
    matches, head, first_new = _find_fork(session, thread, items, matches, origin)

    new = _not_erased(items[first_new:], links, departs=head != thread.head)
    if matches and head == thread.head:
        # Matching stops at the first new message, and known ones may follow it.
        later = [x for x in links if x.active == CURRENT and x.position > matches[-1].link.position]
        stay = {(link.id_hash, link.digest) for link in later if link.id_hash is not None}
        new = [item for item in new if (item.id_hash, item.digest) not in stay]
    late: list[Item] = []
    is_all_gone = bool(thread.erasures and _erased_head(session, thread))
    wiped = _erased_with_the_thread(thread, matches, is_all_gone)
    if wiped and wiped[-1] is matches[-1]:
        # These answer what was erased, and were still waiting to be archived when it was.
        late = list(takewhile(lambda item: item.role != "user", new))
    known = [(match.link, items[match.at]) for match in matches]
    matched = {match.at for match in matches}
    # An erased message at the head would free the thread's id, while others live on before it.
    has_gone_on = bool(late) and head == thread.head and not is_all_gone
    is_fresh = not matches or (is_all_gone and len(new) > len(late))
    return Placement(
        head,
        new[len(late) :],
        known,
        revised=[(link, item) for link, item in known if _is_revision(item, link)],
        aside=[items[at] for at in range(first_new) if at not in matched],
        erased=[] if has_gone_on else late,
        opens=bool(items) and is_fresh and head == thread.head,
        starts_over=not matches and head != thread.head,
        mixes=head is not None and head == thread.head and all(x.id != head for x, _ in known),
        refused=late if has_gone_on else [],
        barred=[*barred, *(items[match.at] for match in wiped), *late],
    )


def _erased_with_the_thread(thread: Thread, matches: list[Match], is_all_gone: bool) -> list[Match]:
    """Return the matches from before the thread's erasure, though some went earlier, alone."""
    stop = thread.length if is_all_gone else thread.opened_at if thread.erasures else 0
    erased = (match for match in matches if match.link.erased)
    return [x for x in erased if x.link.erased == ERASED_WITH_THREAD or x.link.position < stop]


def _revised_after_erasure(items: list[Item], links: list[Link]) -> list[Item]:
    """Return what an erased thread's state holds under an erased id, with a text we never saw."""
    pairs = {(x.id_hash, x.digest) for x in links if x.erased == ERASED_WITH_THREAD and x.id_hash}
    if not pairs or all((item.id_hash, item.digest) not in pairs for item in items):
        return []
    ids = {key for key, _ in pairs} - {link.id_hash for link in links if not link.erased}
    return [x for x in items[:-1] if x.id_hash in ids and (x.id_hash, x.digest) not in pairs]


def _refused_before(items: list[Item], links: list[Link]) -> list[Item]:
    refusals = [x for x in links if x.active == ASIDE and x.erased == ERASED_WITH_THREAD]
    if not refusals:
        return []
    pairs = {(link.id_hash, link.digest) for link in refusals}
    pairs -= {(link.id_hash, link.digest) for link in links if link.active != ASIDE}
    # With no id to tell them apart, the newest message may be the same words said anew.
    return [
        x for x in items if (x.id_hash, x.digest) in pairs and (x.id_hash or x is not items[-1])
    ]


def _match(session: Session, thread: Thread, items: list[Item]) -> tuple[list[Link], list[Match]]:
    """Align a list, reading no more of the thread than it takes. Return what was read too."""
    if not items or thread.length == 0:
        return [], []
    links = stored.links(session, thread, thread.length - len(items), thread.length)
    near = {(link.id_hash, link.digest) for link in links}
    far = _by_ids(session, thread, [i for i in items if (i.id_hash, i.digest) not in near])
    if not far and (matches := _match_the_end(items, links)):
        return links, matches
    links += far
    matches = align(items, links, thread.head)
    sure = bool(matches) and matches[-1].link.id == thread.head
    sure = sure and matches[-1].at == len(matches) - 1 and (len(matches) > 1 or matches[0].by_id)
    if not sure and (matches or any(item.role == "assistant" for item in items)):
        identified = {match.at for match in matches if match.by_id}
        digests = {item.digest for at, item in enumerate(items) if at not in identified}
        links += stored.links_by(session, thread, "digest", digests) if len(items) > 1 else []
        matches = align(items, links, thread.head)
    elif sure and (waiting := {x.digest for x in items[len(matches) : -1] if not x.id_hash}):
        # What a refused user left in the state stands on no branch, and has no id to be found by.
        found = stored.links_by(session, thread, "digest", waiting)
        links += [link for link in found if link.active == ASIDE]
    return links, matches


def _match_the_end(items: list[Item], links: list[Link]) -> list[Match]:
    """Match the usual list, which opens with the thread's last messages under their own ids."""
    ids = [link.id_hash for link in links]
    first = ids.index(items[0].id_hash) if items[0].id_hash in ids else len(ids)
    given = [item.id_hash for item in items]
    if ids[first:] != given[: len(ids) - first] or len(set(given) - {None}) < len(given):
        return []
    return [Match(at, link, True) for at, link in enumerate(links[first:])]


def _without_repeated_words(items: list[Item], matches: list[Match], origin: Origin) -> list[Match]:
    """Drop the matches by content of messages that the caller knows to be new."""
    if all(match.by_id for match in matches):
        return matches
    request = max((at for at, item in enumerate(items) if item.role == "user"), default=len(items))
    reply = _index_of(origin.reply_id, items)
    start = [item.digest for item in Listing.of(origin.start or ()).items]
    keeps_start = start and start == [item.digest for item in items[: len(start)]]
    first_of_run = len(start) if keeps_start else request

    def is_new(at: int, link: Link) -> bool:
        has_own_id = origin.checkpointed and items[at].id_hash and link.id_hash
        return bool(
            (reply is not None and at >= reply)
            or (at >= request and has_own_id)
            or (at >= first_of_run and link.position < origin.start_length and not origin.rewound)
        )

    return [match for match in matches if match.by_id or not is_new(match.at, match.link)]


def _is_said_by_another(
    session: Session, thread: Thread, items: list[Item], matches: list[Match]
) -> bool:
    """Tell whether all that matched is one message's words, which someone else now says too."""
    if len(matches) != 1 or matches[0].by_id or matches[0].link.erased:
        return False
    ((_, name, _),) = stored.speakers(session, thread.scope, [matches[0].link.id])
    item = items[matches[0].at]
    return item.role == "user" and (name or None) != (item.message.name or None)


def _find_fork(
    session: Session, thread: Thread, items: list[Item], matches: list[Match], origin: Origin
) -> tuple[list[Match], int | None, int]:
    """Return the matches that hold, the message that the new ones follow, and the first new."""
    if not matches or _is_chance(thread, items, matches):
        position = _rewound_position(thread, origin) if items else None
        if position is None or not _has_yet_to_rewind(session, thread, origin, position):
            return [], thread.head, 0
        return [], _parent_of(session, thread, position), 0
    last = matches[-1]
    if _continues(session, thread, items, last, origin):
        return matches, thread.head, last.at + 1

    head: int | None = last.link.id
    matches, first_new = list(matches), last.at + 1
    # New content under a known id, with what followed it left out, is an edit and not a revision.
    while head != thread.head and matches and _is_revision(items[matches[-1].at], matches[-1].link):
        last = matches.pop()
        head, first_new = last.link.parent, last.at
    if matches and matches[0].at:
        start = stored.nearest(session, thread, _SPEAKERS, 0, back=False) or 0
        if 0 <= matches[0].link.position - start <= matches[0].at:
            # The list reaches back as far as the thread does, and begins otherwise.
            return [], _parent_of(session, thread, start), 0
    return matches, head, first_new


def _rewound_position(thread: Thread, origin: Origin) -> int | None:
    """Return where a run went back to, if its list doesn't show it: a graph may clear its state."""
    if not origin.rewound:
        return None
    has_steps = origin.step is not None and thread.opened_step is not None
    if has_steps and (origin.step or 0) >= (thread.opened_step or 0) + _STEPS_OF_A_TURN:
        # It comes after some of the thread's turns, and nothing tells how many.
        return None
    return max(thread.opened_at, origin.rewound_to)


def _has_yet_to_rewind(session: Session, thread: Thread, origin: Origin, position: int) -> bool:
    """Tell whether the thread, from `position` on, still holds what the caller went back from.

    Once that is gone, whatever stands there was written since, by a run beside this one.
    """
    if not origin.rewound or origin.rewound_from is None:
        return origin.rewound
    old_head = stored.links_by(session, thread, "id", [origin.rewound_from])
    return any(link.active == CURRENT and link.position >= position for link in old_head)


def _is_chance(thread: Thread, items: list[Item], matches: list[Match]) -> bool:
    """Tell whether what matched by content was only said again."""
    if any(match.by_id for match in matches):
        return False
    first, last = matches[0], matches[-1]
    requests = sum(match.link.role == "user" for match in matches)
    if not requests:
        # A stock reply, given to a request that is new.
        return first.at > 0 and items[first.at - 1].role == "user"
    # One earlier exchange, and nothing more.
    is_earlier = last.link.active == CURRENT and last.link.id != thread.head
    return is_earlier and requests == 1 and len(matches) == len(items)


def _continues(
    session: Session, thread: Thread, items: list[Item], last: Match, origin: Origin
) -> bool:
    """Tell whether a list abandons nothing, even if it leaves out the thread's end."""
    if last.link.active != CURRENT:
        return False
    if _has_yet_to_rewind(session, thread, origin, last.link.position + 1):
        return False
    if origin.reply_id:
        return True
    if origin.start is not None:
        return last.link.id == thread.head or not _takes_back(session, thread, items, last, origin)
    if last.link.id != thread.head and _ran_beside_the_end(session, thread, items, last, origin):
        return True
    asks_on = last.at + 1 < len(items) and items[last.at + 1].role == "user"
    if last.link.id == thread.head or not (asks_on and items[last.at].role == "assistant"):
        return False
    # What follows came by `add`, which the caller's state never saw.
    if last.link.id == thread.listed:
        return True
    # An app that sends only the newest message may put its greeting or its examples before each.
    if stored.nearest(session, thread, ("user",), last.link.position, back=True) is None:
        return True
    return not origin.checkpointed and _led_the_first_call(session, thread, last.link)


def _led_the_first_call(session: Session, thread: Thread, link: Link) -> bool:
    """Tell whether a message stood right before the first request that a model answered."""
    reply = references.first_reply(session, thread)
    request = reply and stored.nearest(session, thread, ("user",), reply, back=True)
    return request == link.position + 1


def _ran_beside_the_end(
    session: Session, thread: Thread, items: list[Item], last: Match, origin: Origin
) -> bool:
    """Tell whether a state lacks the thread's end because another run wrote that meanwhile."""
    if origin.step is None or _is_revision(items[last.at], last.link):
        return False
    after = last.link.position + 1
    if after < thread.mixed_until:
        return True
    next_request = stored.nearest(session, thread, ("user",), after, back=False)
    following = items[last.at + 1 : last.at + 2]
    if not following and next_request != after:
        # It asks again for a reply that the thread has.
        return False
    # To take a message back, a state needs a step to get it, one to drop it and one to go on.
    if thread.step is not None and origin.step <= thread.step + 1:
        return True
    # Requests pile up when other runs have yet to reach their model, and those took steps too.
    if [item.role for item in items[last.at + 1 : last.at + 3]] == ["user", "user"]:
        return True
    return next_request is None and following[0].role == "user"


def _takes_back(
    session: Session, thread: Thread, items: list[Item], last: Match, origin: Origin
) -> bool:
    """Tell whether a run has removed the thread's end from its state, to edit or to regenerate.

    What the run never had, such as the turn of a run beside it, it can't take back.
    """
    kept = {(item.id_hash, item.digest) for item in items[: last.at + 1]}
    start = Listing.of(origin.start or ()).items
    removed = list(takewhile(lambda item: (item.id_hash, item.digest) not in kept, start[::-1]))
    if not removed or thread.length - last.link.position > 2 * len(start):
        return False
    regenerates = all(item.role != "user" for item in (*removed, *items[last.at + 1 :]))
    digests = {item.digest for item in removed}
    end = stored.links(session, thread, last.link.position + 1, thread.length)
    return (origin.edited or regenerates) and all(x.erased or x.digest in digests for x in end)


def _not_erased(new: list[Item], links: list[Link], *, departs: bool) -> list[Item]:
    """Keep an erased message from coming back, as part of a new branch too."""
    erased = [link for link in links if link.erased]
    ids = {link.id_hash for link in erased if link.erased == ERASED_ALONE} - {None}
    pairs = {(x.id_hash, x.digest) for x in erased if x.id_hash is not None}
    digests = {link.digest for link in erased} if departs else set()
    return [
        item
        for at, item in enumerate(new, 1)
        if item.id_hash not in ids
        and (item.id_hash, item.digest) not in pairs
        and (item.digest not in digests or at == len(new))
    ]


def _erased_head(session: Session, thread: Thread) -> Link | None:
    """Return the thread's last message if it was erased with the thread."""
    last = stored.links(session, thread, thread.length - 1, thread.length)
    return last[0] if last and last[0].erased == ERASED_WITH_THREAD else None


def _is_reply(item: Item) -> bool:
    return item.role in ("assistant", "tool")


def _is_revision(item: Item, link: Link) -> bool:
    return item.digest != link.digest and not link.erased


def _index_of(message_id: str | None, items: list[Item]) -> int | None:
    found = (at for at, item in enumerate(items) if item.message.id == message_id)
    return None if message_id is None else next(found, None)


def _by_ids(session: Session, thread: Thread, items: Iterable[Item]) -> list[Link]:
    wanted = {item.id_hash for item in items if item.id_hash is not None}
    return stored.links_by(session, thread, "id_hash", wanted) if wanted and thread.length else []


def _parent_of(session: Session, thread: Thread, position: int) -> int | None:
    links = stored.links(session, thread, position, position + 1)
    return links[0].parent if links else thread.head
