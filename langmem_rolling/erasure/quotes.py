"""Finds the results of our own tools that quote what is being erased."""

import re
from collections.abc import Collection

from langmem_rolling.messages.text import OWN_TOOLS, content_text
from langmem_rolling.storage import messages, threads
from langmem_rolling.storage.messages import Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

_REF = re.compile(r"\b(?:archive|summary|fact):[0-9]+")


def quoting(session: Session, scope: int, refs: Collection[str]) -> list[tuple[Thread, list[Link]]]:
    """Return them by thread. Our tools put its address beside everything that they quote."""
    found = []
    for thread in threads.with_their_chains(session, scope) if refs else ():
        results = [
            record
            for record in messages.results_of(session, thread, OWN_TOOLS)
            if any(ref in refs for ref in _REF.findall(content_text(record.message)))
        ]
        if results:
            # The call that stated a fact holds its text too.
            stating = [r for r in results if r.message.name == "remember_fact"]
            ids = [r.id for r in results] + [_call_of(session, thread, r.id) for r in stating]
            thread = threads.locked(session, thread)
            found.append(
                (thread, [x for x in messages.links_by(session, thread, "id", ids) if not x.erased])
            )
    return found


def _call_of(session: Session, thread: Thread, result: int) -> int:
    """Return the row id of the reply that a tool result answers."""
    (link,) = messages.links_by(session, thread, "id", [result])
    while link.role == "tool" and link.parent is not None:
        (link,) = messages.links_by(session, thread, "id", [link.parent])
    return link.id if link.role == "assistant" else result
