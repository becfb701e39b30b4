"""Puts imported messages before, among or in the place of those on a thread's current branch."""

from collections.abc import Container, Mapping
from datetime import datetime

from langmem_rolling.archive import branches
from langmem_rolling.storage import imports, messages, summaries
from langmem_rolling.storage.messages import ASIDE, CURRENT
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread


def weave(
    current: list[int],
    branch: Mapping[int, bool],
    theirs: Container[int],
    dates: Mapping[int, datetime] | None,
) -> list[int]:
    """Return the rows of one branch that holds the thread's and the source's.

    `branch` marks the source's rows that must join. Between two rows that both have, those
    replace what the source has on another branch (`theirs`). What only the thread has stays before
    them, or goes by its date if there are `dates`.
    """

    def between(old: list[int], new: list[int]) -> list[int]:
        if not any(branch[row] for row in new):
            return old
        if dates is None:
            return new if old and old[-1] in theirs else old + new
        for at, row in enumerate(old):
            if row in theirs or dates[row] > dates[new[0]]:
                return old[:at] + new + ([] if row in theirs else old[at:])
        return old + new

    places = {row: at for at, row in enumerate(current)}
    path: list[int] = []
    gap: list[int] = []
    start = 0
    for row in branch:
        if row not in places:
            gap.append(row)
        elif places[row] >= start:
            path += [*between(current[start : places[row]], gap), row]
            gap, start = [], places[row] + 1
    return path + between(current[start:], gap)


def relink(
    session: Session,
    thread: Thread,
    path: list[int],
    leaving: set[int],
    late: Mapping[int, datetime],
    new: set[int],
) -> Thread:
    """Make a path the current branch. Set the rows in `leaving` aside, and date the `late` ones."""
    links = {link.id: link for link in messages.all_links(session, thread)}
    parents = {
        row: links[x.parent].parent if x.parent in leaving else x.parent for row, x in links.items()
    }
    parents |= zip(path, [None, *path], strict=False)
    # An old wording stays beside its message.
    beside = {(links[row].parent, links[row].position): parents[row] for row in path}
    for link in links.values():
        if link.active == ASIDE:
            parents[link.id] = beside.get((link.parent, link.position), parents[link.id])
    places = {row: (parents[row], depth) for row, depth in _depths(parents).items() if row}
    moved = {
        row: to for row, to in places.items() if to != (links[row].parent, links[row].position)
    }

    # Only rows that are out of recall can be moved or dated.
    changed = (row in moved or row in late or links[row].active != CURRENT for row in path)
    start = next((at for at, is_changed in enumerate(changed) if is_changed), len(path))
    thread = branches.move_head(session, thread, path[start - 1] if start else None, 0)
    if moved.keys() - new:
        stale = [summary.id for summary in summaries.every(session, thread) if summary.stop > start]
        summaries.delete(session, thread, stale)
    messages.set_active(session, thread.scope, leaving, ASIDE)
    imports.move(session, thread, moved)
    imports.redate(session, thread, late)
    return branches.move_head(session, thread, path[-1] if path else None, 0)


def _depths(parents: dict[int, int | None]) -> dict[int | None, int]:
    depths: dict[int | None, int] = {None: -1}
    for row in parents:
        unknown: list[int | None] = [row]
        while (last := unknown[-1]) is not None and last not in depths:
            unknown.append(parents[last])
        for depth, found in enumerate(reversed(unknown), depths[unknown[-1]]):
            depths[found] = depth
    return depths
