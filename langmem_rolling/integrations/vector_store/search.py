"""Turns what a vector store found into hits, trusting only our own record."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import ChatMessage

from langmem_rolling.integrations.vector_store import stretches
from langmem_rolling.messages.text import encodable
from langmem_rolling.recall.retrievers import Readable
from langmem_rolling.recall.strength import strength
from langmem_rolling.recall.terms import terms
from langmem_rolling.settings import Settings
from langmem_rolling.storage import lineage, messages, threads, uploads
from langmem_rolling.storage.columns import unpack_time
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.uploads import Store
from langmem_rolling.types import Hit

MAX_HITS = 10

_MAX_QUERY = 1_000
# More than are needed, since some will be retracted or in the window already.
_FRAGMENTS = 20
# The service returns its nearest fragments, however far off they are.
_LEAST_SCORE = 0.2


def query(store: Store, readable: Readable, settings: Settings, question: str) -> dict[str, Any]:
    """Return the arguments of a search among the files that a thread may recall from."""
    is_narrow = settings.recall_scope == "thread"
    key, row = ("memory_thread", readable.thread) if is_narrow else ("memory_scope", readable.scope)
    if len(question) > _MAX_QUERY:
        question = f"{question[: _MAX_QUERY // 2]} {question[-_MAX_QUERY // 2 :]}"
    return {
        "vector_store_id": store.id,
        "query": encodable(question).replace("\0", " "),
        "filters": {"type": "eq", "key": key, "value": stretches.label(store, row)},
        "max_num_results": _FRAGMENTS,
        "ranking_options": {"score_threshold": _LEAST_SCORE},
    }


def hits(
    session: Session, settings: Settings, readable: Readable, question: str, results: Sequence[Any]
) -> list[Hit]:
    """Return the messages in the results, best first, that the thread may see and doesn't."""
    (scope, thread, shown), asked = readable, set(terms(question))
    found: dict[str, Hit] = {}
    read: dict[int, list[messages.Record]] = {}
    for result in results:
        if len(found) >= MAX_HITS:
            break
        upload = uploads.attached(session, scope, result.file_id)
        if upload is None or (settings.recall_scope == "thread" and upload.thread != thread):
            continue
        source = threads.get(session, upload.thread)
        if upload.id not in read:
            stretch = messages.branch(session, source, upload.start, upload.stop)
            read[upload.id] = stretches.first_file(lineage.usable(session, source, stretch))
        records = read[upload.id]
        if source.scope != scope or not records:
            continue
        fragment = "\n".join(part.text for part in result.content)
        quoted = stretches.quoted(fragment, records)
        if not quoted and fragment.strip() and not any(record.id in shown for record in records):
            stray = ChatMessage(content=fragment, role="document", name="vector store")
            hit = Hit(stray, result.score, 1.0, source.name, records[0].created_at, fragment)
            found.setdefault(fragment, hit)
        mentions = uploads.mentions(session, scope, [record.id for record, _ in quoted])
        # The service scored the fragment as a whole. Within it, the question's words decide.
        quoted.sort(key=lambda pair: -len(asked.intersection(terms(pair[1]))))
        for record, excerpt in quoted:
            if record.id not in shown:
                moment, count = mentions[record.id]
                fresh = strength(settings.now() - unpack_time(moment), settings.half_life, count)
                origin = (source.name, record.created_at, excerpt, record.ref)
                found.setdefault(record.ref, Hit(record.message, result.score, fresh, *origin))
    return list(found.values())[:MAX_HITS]
