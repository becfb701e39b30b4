"""Imports a saver's threads, each in a transaction of its own."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import BaseCheckpointSaver

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive.placing import Listing, Origin
from langmem_rolling.errors import InvalidInputError, OwnershipError
from langmem_rolling.identity.callers import check_id
from langmem_rolling.identity.ownership import open_thread
from langmem_rolling.identity.sharing import acting_user
from langmem_rolling.integrations.checkpointer.checkpointer import RollingCheckpointer
from langmem_rolling.integrations.checkpointer.savers import Saver
from langmem_rolling.storage import threads
from langmem_rolling.transfer.checkpoints import history, listing
from langmem_rolling.transfer.checkpoints.grafting import Graft
from langmem_rolling.types import Imported, Skipped


class _LeftOutError(Exception):
    """Says why a thread isn't imported, and undoes its transaction."""


def import_checkpoints(
    core: Core,
    saver: Saver,
    user_of: Callable[[str], str | None],
    progress: Callable[[int, int], object] | None,
) -> Flow[Imported]:
    """Add what is new in each thread. `progress` is told the threads done and those in all."""
    _check(saver, user_of, progress)
    names = yield from listing.thread_ids(saver)
    added: Counter[str] = Counter()
    met, skipped = [], []
    for done, name in enumerate(names, 1):
        try:
            if (user_id := user_of(name)) is None:
                raise _LeftOutError("user_of gave no user")
            acting_user(core, user_id := check_id("What user_of returns", user_id))
            graft = yield from _import_thread(core, saver, name, user_id)
        except _LeftOutError as error:
            skipped.append(Skipped(f"thread {name}", str(error)))
        else:
            added += graft.added
            met.append(str(name))
            for reason, count in graft.refused.items():
                skipped.append(Skipped(f"thread {name}", f"{count:,} of its messages: {reason}"))
        if progress:
            progress(done, len(names))
    counts = added["threads"], added["messages"], added["revised"]
    return Imported(*counts, skipped=tuple(skipped), thread_ids=tuple(met))


def _import_thread(core: Core, saver: Saver, name: str, user_id: str) -> Flow[Graft]:
    try:
        thread_id = check_id("thread_id", name)
        found = yield from history.read(saver, name)
        if not found.every:
            raise _LeftOutError('its state holds no conversation under "messages"')
        with core.database.write() as session:
            held = threads.find(session, thread_id)
            if held and threads.locked(session, held).erasures:
                raise _LeftOutError("it was erased from this memory")
            thread = open_thread(session, thread_id, user_id)
            is_unkept = partial(_is_unkept, core, thread_id)
            graft = Graft(session, thread, found, core.settings.zone, is_unkept)
            graft.added["threads"] = int(graft.write())
    except OwnershipError as error:
        raise _LeftOutError(f"it belongs to another user than {user_id!r}") from error
    except InvalidInputError as error:
        raise _LeftOutError(str(error)) from error
    except NotImplementedError as error:
        # LangGraph's serialiser raises this for a form that it wasn't set up to read.
        raise _LeftOutError("the saver's serde can't read one of its checkpoints") from error
    if graft.added["threads"]:
        yield from core.recall.catch_up(thread.scope)
    return graft


def _is_unkept(core: Core, thread_id: str, message: BaseMessage) -> bool:
    """Tell whether a run whose memory was off or read-only has marked this message."""
    return core.incognito.ends(thread_id, Listing.of([message]), Origin(checkpointed=True))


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
