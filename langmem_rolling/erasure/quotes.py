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
        ids = [
            record.id
            for record in messages.results_of(session, thread, OWN_TOOLS)
            if any(ref in refs for ref in _REF.findall(content_text(record.message)))
        ]
        if ids:
            thread = threads.locked(session, thread)
            found.append((thread, messages.links_by(session, thread, "id", ids)))
    return found
