"""What one memory's operations share."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from langmem_rolling._internal import telemetry
from langmem_rolling._internal.background import Background
from langmem_rolling._internal.cache import Cache
from langmem_rolling._internal.flow import Flow
from langmem_rolling._internal.hooks import Hooks
from langmem_rolling.archive.incognito import IncognitoTurns
from langmem_rolling.archive.scratch import Scratches
from langmem_rolling.facts.extraction import Extractor
from langmem_rolling.messages.providers.limits import Calibration
from langmem_rolling.messages.providers.models import resolve_model
from langmem_rolling.recall.embedder import Embedder
from langmem_rolling.recall.engine import Recall, Recalled
from langmem_rolling.recall.retrievers import Retrievers
from langmem_rolling.settings import Settings
from langmem_rolling.storage import scrubs, summaries
from langmem_rolling.storage.connect import connect, public_name
from langmem_rolling.storage.protocol import Database
from langmem_rolling.storage.references import References
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries.summariser import Writer
from langmem_rolling.window.thinking import Served
from langmem_rolling.window.tokens import make_counter

logger = logging.getLogger(__name__)

_TURNS_REMEMBERED = 256
_OPEN_TURNS = 10_000


class Core:
    """One memory's database, models and caches. The modules beside this one operate on it."""

    def __init__(
        self,
        settings: Settings,
        database: object,
        model: object = None,
        embeddings: object = None,
        tokenizer: str | Callable[[str], int] | None = None,
        summarizer: object = None,
        retrievers: object = (),
    ) -> None:
        settings.now()
        self.settings, self.hooks = settings, Hooks()
        self.model = resolve_model(model)
        self.writer = Writer.of(summarizer, self.model)
        self.retrievers = Retrievers(retrievers, settings.timeout)
        self.counter = make_counter(tokenizer, self.model)
        self.scratches, self.background = Scratches(), Background()
        self.recalled: Cache[tuple[object, ...], Recalled] = Cache(_TURNS_REMEMBERED)
        """Each running turn's recall, which is chosen once."""
        self.awaiting_reply: Cache[tuple[int, int | None, int], References] = Cache(_OPEN_TURNS)
        """What each window held, by its thread and its last message's hashes."""
        self.quoting: Cache[int, frozenset[str]] = Cache(_OPEN_TURNS)
        """The addresses that our tools' latest results quote, by the hash of each result."""
        self.incognito = IncognitoTurns()
        self.calibrations: Cache[tuple[object, ...], Calibration] = Cache(_OPEN_TURNS)
        """By model and thread: one user's odd attachment mustn't shrink everyone's window."""
        self.makes_windows = False
        """Whether the application has asked for a way in that gives each model call a window."""
        self.learnt: Cache[tuple[int, int], bool] = Cache(16 * _TURNS_REMEMBERED)
        """The turns that have made their one call for facts."""
        self._warned: set[str] = set()
        self.served: Served = Cache(64 * _TURNS_REMEMBERED)
        embedder = None if embeddings is None else Embedder(embeddings, settings.timeout)
        with ExitStack() as closing:
            self.database, self.name = connect(database), public_name(database)
            closing.callback(self.database.close)
            self.recall = Recall(self.database, settings, embedder, self.background)
            closing.callback(self.drop_caches)
            self.extractor = None
            if self.model is not None and settings.extract_facts:
                self.extractor = Extractor(self.database, self.model, self.counter, settings)
            self.hooks.after_compaction.append(partial(_count_compaction, self.database))
            scrubs.resume(self.database)
            self.closing = closing.pop_all()

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            logger.warning(warning)

    def drop_caches(self) -> None:
        """Drop all that this process holds of users' text."""
        self.recall.drop_caches()
        self.recalled.clear()
        self.scratches.clear()

    def close(self) -> None:
        self.background.close()
        self.closing.close()


def _count_compaction(database: Database, thread: Thread) -> Flow[None]:
    """No node's state shows a compaction that ran in the background, or that `compact` made."""
    yield from ()
    with database.read() as session:
        newest = max(summaries.shown(session, thread), key=lambda one: one.id, default=None)
    if newest:
        telemetry.compactions.add(1, {"summary": "extractive" if newest.extractive else "model"})
