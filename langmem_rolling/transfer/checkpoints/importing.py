"""Imports a saver's threads, each in a transaction of its own."""

from collections import Counter
from collections.abc import Callable

from langgraph.checkpoint.base import BaseCheckpointSaver

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive.placing import Listing, Origin
from langmem_rolling.errors import InvalidInputError, OwnershipError
from langmem_rolling.identity.callers import check_id
from langmem_rolling.identity.ownership import open_thread
from langmem_rolling.identity.sharing import acting_user
from langmem_rolling.integrations.checkpointer.blobs import is_stub
from langmem_rolling.integrations.checkpointer.checkpointer import RollingCheckpointer
from langmem_rolling.integrations.checkpointer.savers import Saver
from langmem_rolling.messages.identity import id_hash, is_from_a_window
from langmem_rolling.messages.text import role_of
from langmem_rolling.storage import threads
from langmem_rolling.storage.messages import ABANDONED, ASIDE
from langmem_rolling.transfer.checkpoints import history
from langmem_rolling.transfer.checkpoints.history import History, Said
from langmem_rolling.transfer.merging.thread import ERASED, Backlog, ThreadMerge
from langmem_rolling.transfer.readers.conversation import ROOT, Node, Turn, nodes_of
from langmem_rolling.transfer.readers.report import Report
from langmem_rolling.types import Imported, Skipped


def import_checkpoints(
    core: Core,
    saver: Saver,
    user_of: Callable[[str], str | None],
    progress: Callable[[int, int], object] | None,
) -> Flow[Imported]:
    """Add what is new in each thread. `progress` is told the threads done and those in all."""
    _check(saver, user_of, progress)
    names = yield from history.thread_ids(saver)
    added: Counter[str] = Counter()
    met, skipped = [], []
    for done, name in enumerate(names, 1):
        reasons = ["user_of gave no user"]
        if (user_id := user_of(name)) is not None:
            acting_user(core, user_id := check_id("What user_of returns", user_id))
            try:
                counts, refused = yield from _import_thread(core, saver, name, user_id)
            except OwnershipError:
                reasons = [f"it belongs to another user than {user_id!r}"]
            except InvalidInputError as error:
                reasons = [str(error)]
            except NotImplementedError:
                # LangGraph's serialiser raises this for a form that it wasn't set up to read.
                reasons = ["the saver's serde can't read one of its checkpoints"]
            else:
                added += counts
                met.append(str(name))
                reasons = [f"{n:,} of its messages: {x}" for x, n in refused.items() if x != ERASED]
        skipped += [Skipped(f"thread {name}", reason) for reason in reasons]
        if progress:
            progress(done, len(names))
    totals = added["threads"], added["messages"], added["revised"]
    return Imported(*totals, skipped=tuple(skipped), thread_ids=tuple(met))


def _import_thread(
    core: Core, saver: Saver, name: str, user_id: str
) -> Flow[tuple[Counter[str], Counter[str]]]:
    """Return the counts of what was added, and of the messages left out for each reason."""
    thread_id = check_id("thread_id", name)
    found = yield from history.read(saver, name)
    if not found.every:
        raise InvalidInputError('its state holds no conversation under "messages"')
    nodes = _nodes(core, thread_id, found)
    # The archive may have such a summary in the place of messages that are now recovered.
    replaced = {id_hash(said.message) or 0 for said in found.every if said.is_recovered_summary}
    with core.database.write() as session:
        held = threads.find(session, thread_id)
        if held and threads.locked(session, held).erasures:
            raise InvalidInputError(f"it was {ERASED}")
        thread, backlog = open_thread(session, thread_id, user_id), Backlog()
        merge = ThreadMerge(session, thread, backlog, is_new=False, is_own=True)
        merge.take(session, nodes, core.settings.now(), replaced)
        backlog.flush(session)
    if merge.added or merge.thread != thread:
        merge.added["threads"] = 1
        yield from core.recall.catch_up(thread.scope)
    return merge.added, found.refused + merge.refused


def _nodes(core: Core, thread_id: str, found: History) -> list[Node]:
    """Return the tree, without incognito turns, recovered summaries and our own altered copies."""
    request: dict[Said | None, Said] = {}
    incognito = set()
    for said in found.every:
        request[said] = said if role_of(said.message) == "user" else request.get(said.parent, said)
        # The mark of a turn whose memory was off or read-only may be on any one of its messages.
        listed = Listing.of([said.message])
        if said.is_incognito or core.incognito.ends(thread_id, listed, Origin(checkpointed=True)):
            incognito.add(request[said])

    def turn_of(said: Said) -> Turn:
        is_ours = is_stub(said.message) or is_from_a_window(said.message)
        is_left_out = is_ours or request[said] in incognito or said.is_recovered_summary
        date, made = said.created_at.astimezone(core.settings.zone), [said.message]
        off = ASIDE if said.is_aside else ABANDONED
        return Turn(
            said.parent or ROOT, date, lambda _: [] if is_left_out else made, off_branch=off
        )

    report = Report(lambda _, reason: found.refused.update([reason]), Counter())
    turns = {said: turn_of(said) for said in found.every}
    return list(nodes_of(turns, {}, report, found.head or ROOT))


def _check(saver: object, user_of: object, progress: object) -> None:
    if isinstance(saver, RollingCheckpointer):
        raise InvalidInputError("Pass the saver itself, and not memory.checkpointer() around it.")
    if not isinstance(saver, BaseCheckpointSaver):
        raise InvalidInputError(
            f"saver must be a LangGraph checkpoint saver, not {type(saver).__name__}. "
            "If it came from from_conn_string(), enter that with `with` first."
        )
    if not callable(user_of):
        raise InvalidInputError(
            "user_of must be a function from a thread_id to its user's id, such as a dict's get, "
            f"not {type(user_of).__name__}."
        )
    if not (progress is None or callable(progress)):
        raise InvalidInputError(f"progress must be a function or None, not {progress!r:.80}.")
