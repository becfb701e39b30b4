"""What a forked child must put right, since none of its parent's other threads live on in it."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_repairs: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


def after_fork(owner: T, repair: Callable[[T], None]) -> None:
    """Have each forked child call `repair(owner)`, for as long as the owner lives."""
    _repairs[owner] = repair


def new_lock() -> threading.Lock:
    """Return a lock that is free in a forked child, whichever thread held it."""
    lock = threading.Lock()
    after_fork(lock, _free)
    return lock


def _free(lock: threading.Lock) -> None:
    if lock.locked():
        lock.release()


def _repair_all() -> None:
    for owner, repair in list(_repairs.items()):
        repair(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_repair_all)
