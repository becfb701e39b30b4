"""One thread for the length of one run. The checkpointer and every other way in ask this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.config import get_stream_writer
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling._internal.langgraph_internals import (
    RUN_KEY,
    TOOL_CALL,
    GraphRun,
    NodeRun,
    checkpointer_of,
    is_resumed,
    nodes_around,
    step_of,
)
from langmem_rolling.archive import incognito as marks
from langmem_rolling.archive.placing import Listing, Origin
from langmem_rolling.archive.writing import ADDITION, Stored
from langmem_rolling.identity.callers import Caller
from langmem_rolling.messages.identity import is_said, key_of
from langmem_rolling.messages.parse import conversation_in
from langmem_rolling.messages.providers.limits import refuse_server_state
from langmem_rolling.messages.text import role_of
from langmem_rolling.thread import incognito
from langmem_rolling.thread.conversation import MESSAGES, Kind, place_of
from langmem_rolling.thread.storing import archive
from langmem_rolling.thread.turn import WHOLE, Turn, limit_for
from langmem_rolling.window.changes import changes_between

_THE_END = -2
"""In the place of a step, once a graph has taken its last."""


@dataclass(eq=False, repr=False)
class OpenThread:
    """What a run knows of its thread, or of one task's chain."""

    core: Core
    caller: Caller
    origin: Origin | None = None
    """Where the run's state comes from, if our checkpointer loaded it."""
    flushes: bool = False
    """Whether the run's last checkpoint will flush the archive to disk too."""
    seen: dict[object, BaseMessage] = field(default_factory=dict)
    """The last message of each list that the run has archived, by `key_of`."""
    barred: set[str | None] = field(default_factory=set)
    """The ids of what its state must lose: a refused user's messages, and an erased thread's."""
    has_windows: bool = False
    """Whether its model calls are given windows, so that its state needn't serve as one."""
    unanswered: list[object] = field(default_factory=list)
    """The models that were asked since one last answered. Any after the first is a fallback."""
    first_added: int | None = None
    """The position of the first message that the run archived."""
    subgraph_ends: dict[object, int | None] = field(default_factory=dict)
    """The step in which each subgraph ended, by the `key_of` its last message."""

    def turn(self, config: RunnableConfig, messages: Sequence[BaseMessage]) -> Turn:
        """Return the turn that archives the conversation as it now stands."""
        listing, origin = Listing.of(messages), self._origin(config)
        if self._has_dropped(messages, step_of(config)):
            origin = self._taking_back(origin)
        elif listing.items and key_of(listing.items[-1].message) in self.seen:
            # Asking again takes back nothing that came meanwhile.
            origin = Origin(checkpointed=origin.checkpointed, start=messages, edited=False)
        elif (at := self._last_seen(messages)) is not None and messages[at + 1 :]:
            origin = replace(
                origin, reply_id=messages[at + 1].id, rewound=False, names_checkpoint=False
            )
        caller = incognito.settled(
            self.core, self.caller, listing, origin, is_resumed=is_resumed(config)
        )
        flush, emit = not self.flushes, running_stream()
        return Turn(caller, listing, origin, flush=flush, emit=emit, on_stored=self._note)

    def end_turn(
        self,
        config: RunnableConfig,
        state: Sequence[BaseMessage],
        step: int | None,
        *,
        is_last_write: bool = False,
        is_subgraph: bool = False,
    ) -> Flow[None]:
        """Archive what a state has gained since its last model call."""
        if self.caller.thread_id is None or self.caller.mode != "on" or not state:
            return
        known, said = self._origin(config), self._without_barred(state)
        last = self._last_seen(said)
        if has_dropped := not is_subgraph and self._has_dropped(said, _THE_END):
            turn = Turn(self.caller, Listing.of(said), self._taking_back(known))
        elif last is None or said[last] != self.seen[key_of(said[last])]:
            # No model was called, as when a guardrail answers, or its reply has been rewritten.
            turn = self.turn(config, said)
        else:
            first = next((at for at in range(last, 0, -1) if role_of(said[at]) == "user"), 0)
            is_counted = known.checkpointed and not (self.origin or self.caller.chain)
            origin = Origin(
                "end of turn",
                step=step if is_counted else None,
                checkpointed=known.checkpointed,
                reply_id=next((message.id for message in said[last + 1 :]), None),
            )
            turn = Turn(self.caller, Listing.of(said[first:]), origin, on_stored=self._note)
        if has_dropped or not self.has_archived(said):
            yield from archive(self.core, replace(turn, flush=is_last_write or not self.flushes))
        if is_subgraph and said and not self.caller.chain:
            self.subgraph_ends[key_of(said[-1])] = step_of(config)

    def ids_to_remove(
        self, config: RunnableConfig, state: Sequence[BaseMessage]
    ) -> set[str | None]:
        """Return what a saver would otherwise hand to the thread's next run."""
        staying = {message.id for message in self._without_barred(state)}
        return (
            {message.id for message in state} - staying
            if self._origin(config).checkpointed
            else set()
        )

    def _without_barred(self, state: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
        said = [message for message in state if message.id not in self.barred]
        # A turn that was erased while it ran keeps its messages, to have an answer to give.
        return state if self.seen and self._last_seen(said) is None else said

    def has_archived(self, state: Sequence[BaseMessage]) -> bool:
        """Tell whether the run has archived this state to its very end."""
        last = next(filter(is_said, reversed(state)), None)
        return last is None or self.seen.get(key_of(last)) == last

    def archive_at_end(self, config: RunnableConfig, graph: GraphRun) -> None:
        """Have a graph's last state archived, whichever of its nodes comes last."""

        def finish(error: BaseException | None) -> Flow[None]:
            # A run that fails is not acknowledged. One that pauses may never call a model again.
            has_failed = isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
            # Our checkpointer sees the outermost graph end.
            is_seen = error is None and self.origin is not None and not graph.namespace
            if not (has_failed or is_seen):
                state = conversation_in(graph.value(MESSAGES))
                step = step_of(config) if graph.namespace else graph.last_step
                is_subgraph = bool(graph.namespace and not error)
                yield from self.end_turn(config, state, step, is_subgraph=is_subgraph)

        if graph.notes.setdefault((self, "end"), finish) is finish:
            graph.at_end(finish)

    def _has_dropped(self, state: Sequence[BaseMessage], step: int | None) -> bool:
        """Tell whether a subgraph's messages were archived, and then not passed on to the state."""
        earlier = {key for key, ended in self.subgraph_ends.items() if ended != step}
        self.subgraph_ends = {k: at for k, at in self.subgraph_ends.items() if k not in earlier}
        return bool(earlier and state and earlier - set(map(key_of, state)))

    def _taking_back(self, origin: Origin) -> Origin:
        self.seen.clear()
        return Origin(
            checkpointed=origin.checkpointed, rewound=True, rewound_to=self.first_added or 0
        )

    def _last_seen(self, messages: Sequence[BaseMessage]) -> int | None:
        places = reversed(range(len(messages) if self.seen else 0))
        return next((at for at in places if key_of(messages[at]) in self.seen), None)

    def _note(self, listing: Listing, stored: Stored) -> None:
        self.barred.update(message.id for message in stored.barred)
        if self.first_added is None and stored.added:
            self.first_added = stored.added[0].position
        for item in listing.items[-1:]:
            self.seen[key_of(item.message)] = item.message

    def _origin(self, config: RunnableConfig) -> Origin:
        if self.origin:
            return self.origin
        if (saver := checkpointer_of(config)) is None:
            return Origin()
        warn_if_encrypting(self.core, saver)
        if self.caller.chain:
            return Origin(checkpointed=True)
        # The checkpoint that a run names may be the newest, such as one that cleared the state.
        names_checkpoint = bool(config.get("metadata", {}).get("checkpoint_id"))
        return Origin(checkpointed=True, step=step_of(config), names_checkpoint=names_checkpoint)


class ModelCall(NamedTuple):
    """One call of a model, set in its thread."""

    thread: OpenThread
    turn: Turn
    is_in_state: bool
    """Whether a graph's state holds the conversation, and so decides what becomes of the reply."""

    def for_model(self, model: object, options: Mapping[str, Any]) -> Turn:
        """Return the turn for the model that is about to be asked, with these options."""
        refuse_server_state(model, options)
        core, asked = self.thread.core, self.thread.unanswered
        larger = max((limit_for(core, other) for other in asked if other is not model), default=0)
        asked.append(model)
        if "options" in options and isinstance(model, Runnable):
            # They may hold Ollama's `num_ctx`.
            model = model.bind(options=options["options"])
        # Nothing follows an aside, so writing it to a cache would only cost.
        marks_cache = not self.turn.caller.is_aside
        return replace(self.turn, model=model, larger_limit=larger, marks_cache=marks_cache)

    def keep(self, replies: Sequence[BaseMessage]) -> Flow[None]:
        """Archive what the model wrote, unless a state will say what to archive."""
        caller = self.turn.caller
        self.thread.unanswered.clear()
        if caller.mode != "on":
            marks.mark(None if caller.is_aside else caller.thread_id, replies)
        elif not self.is_in_state:
            yield from archive(self.thread.core, Turn(caller, Listing.of(replies), ADDITION))


def model_call(
    core: Core,
    caller: Caller,
    config: RunnableConfig,
    handed: Sequence[BaseMessage],
    kind: Kind | None = None,
    *,
    system: Sequence[BaseMessage] = (),
    schemas: Sequence[Any] = (),
    agent_state: Sequence[BaseMessage] | None = None,
) -> ModelCall:
    """Work out whose conversation a call belongs to, and what of its list is only for this call."""
    nodes = _nodes(caller, config)
    chain, state = place_of(nodes, handed, kind, _tool_call(caller, config), agent_state)
    caller = replace(caller, chain=chain, is_aside=kind == "aside")
    thread = _thread_of(core, caller, config, nodes)
    # An edge from the start is taken before the state has any of the run's input.
    is_early = not (state or chain) and any(
        node.name == START and node.graph.has(MESSAGES) for node in nodes[:1]
    )
    changes = changes_between(state, handed, core.settings.now(caller.timezone))
    is_in_state = is_early or (bool(state) and (changes.is_shared or not caller.is_aside))
    turn = replace(
        thread.turn(config, state if is_in_state else handed), system=system, schemas=schemas
    )
    if is_in_state:
        turn = replace(turn, changes=changes)
    elif chain or caller.is_aside:
        # Its list is all that it is about.
        prompt = [item.message for item in turn.listing.prompt]
        turn = replace(turn, origin=WHOLE, system=[*system, *prompt])
    thread.has_windows = True
    if nodes and caller.mode != "on" and caller.thread_id and (chain or caller.is_aside):
        # This may be the only call of an incognito turn, which must not be archived later.
        said = Listing.of(conversation_in(nodes[-1].graph.value(MESSAGES)))
        incognito.note_incognito(core, caller, said)
    if nodes and turn.caller.mode == "on":
        # The middleware has a node of its own at its agent's end.
        if is_in_state and agent_state is None:
            thread.archive_at_end(config, nodes[0].graph)
        if len(nodes) > 1 or (chain and agent_state is None):
            outermost = _thread_of(core, replace(caller, chain=""), config, nodes)
            outermost.archive_at_end(config, nodes[-1].graph)
    return ModelCall(thread, turn, is_in_state or agent_state is not None)


def end_of_agent(
    core: Core,
    caller: Caller,
    config: RunnableConfig,
    state: Sequence[BaseMessage],
    kind: Kind | None,
) -> Flow[set[str | None]]:
    """See that an agent's turn is archived, even if no model was called. Return ids to remove."""
    nodes = _nodes(caller, config)
    chain, _ = place_of(nodes, state, kind, _tool_call(caller, config), state)
    thread = _thread_of(core, replace(caller, chain=chain), config, nodes)
    thread.has_windows = True
    if nodes:
        # Other middleware may yet redact the reply.
        thread.archive_at_end(config, nodes[0].graph)
    else:
        yield from thread.end_turn(config, state, step_of(config))
    return thread.ids_to_remove(config, state)


def config_in_run(config: RunnableConfig | None) -> RunnableConfig:
    """Return a call's config. Unless it names another thread, it is part of the run under way."""
    given, running = ensure_config(config), ensure_config()["configurable"]
    thread_id = running.get("thread_id")
    if given["configurable"].get("thread_id", thread_id) == thread_id:
        given["configurable"] = running | given["configurable"]
    return given


def running_stream() -> Callable[[Any], None] | None:
    """Return the writer of the graph that is running, if one is."""
    try:
        return get_stream_writer()
    except (RuntimeError, KeyError):
        return None


def warn_if_encrypting(core: Core, saver: object) -> None:
    """Whoever encrypts checkpoints expects as much of the archive."""
    if isinstance(getattr(saver, "serde", None), EncryptedSerializer):
        core.warn_once(
            "Your saver encrypts its checkpoints, but the memory archives messages, summaries and "
            "facts in plain text. Encrypt the disk or the server that holds its database."
        )


def _thread_of(
    core: Core, caller: Caller, config: RunnableConfig, nodes: Sequence[NodeRun]
) -> OpenThread:
    run: OpenThread | None = config.get("configurable", {}).get(RUN_KEY)
    if not (run and run.core is core and run.caller.thread_id == caller.thread_id) or caller.chain:
        run = None
    if run and run.caller == caller:
        return run
    notes = nodes[-1].graph.notes if nodes else {}
    thread: OpenThread = notes.setdefault(
        (core, caller), OpenThread(core, caller, run.origin if run else None)
    )
    return thread


def _nodes(caller: Caller, config: RunnableConfig) -> list[NodeRun]:
    return list(nodes_around(config)) if _is_runs_thread(caller, config) else []


def _tool_call(caller: Caller, config: RunnableConfig) -> str | None:
    # A sub-agent that was given a thread of its own still has its parent's in its metadata.
    metadata = config.get("metadata", {})
    is_inherited = str(metadata.get("thread_id", caller.thread_id)) == caller.thread_id
    return metadata.get(TOOL_CALL) if is_inherited else None


def _is_runs_thread(caller: Caller, config: RunnableConfig) -> bool:
    """A graph that names no thread in its config may name one in its state."""
    named = config.get("configurable", {}).get("thread_id")
    return named is None or str(named) == caller.thread_id
