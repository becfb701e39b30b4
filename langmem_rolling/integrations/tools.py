"""Tools with which an agent searches and reads the archive, and states and forgets facts."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.prebuilt import ToolRuntime

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow, both
from langmem_rolling.archive import browsing as browse
from langmem_rolling.erasure import erase, quotes
from langmem_rolling.erasure.marks import CALL
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import by_agents
from langmem_rolling.facts import known as facts
from langmem_rolling.identity.callers import Caller, running_caller
from langmem_rolling.identity.sharing import user_of
from langmem_rolling.messages.parse import parse_messages
from langmem_rolling.messages.providers.blocks import Block, text_block
from langmem_rolling.messages.providers.calls import IMAGES, takes_images_in_results
from langmem_rolling.messages.text import fence
from langmem_rolling.recall.excerpts import fact_line, render, render_facts, shared_by
from langmem_rolling.recall.shared_search import search_for_agent
from langmem_rolling.thread import incognito
from langmem_rolling.types import Fact

_HITS = 10
# Providers take a tool's name of 64 of these characters at most.
_PREFIX = re.compile(r"[A-Za-z0-9_-]{0,50}")
_LEAST_TOKENS, _MOST_TOKENS = 150, 4_000
_BYTES_PER_TOKEN = 3
_NO_RUNTIME: Any = None
_NO_CALLER = "There is no memory to look in, because this run has no user_id and no thread_id."
_NO_USER = "Facts can't be kept, because this run has no user_id."
_NO_SUCH_ADDRESS = "Nothing has that address. Give one that you saw, such as archive:12."
_OFF = "Memory is off in this conversation."
_UNCHANGED = "Memory can't be written to in this conversation, so nothing was changed."

Result = tuple[str | list[Block], dict[str, Any] | None]
"""What the model is sent, and the artifact that it isn't."""


def make_tools(core: Core, prefix: str = "") -> list[BaseTool]:
    """Return the four tools. Each acts for the user of its run."""
    if not (isinstance(prefix, str) and _PREFIX.fullmatch(prefix)):
        raise InvalidInputError(
            f"prefix must be at most 50 letters, digits, _ or -, not {prefix!r:.80}."
        )
    limit = core.settings.max_tokens
    tokens = _MOST_TOKENS if limit == "model" else max(min(limit // 4, _MOST_TOKENS), _LEAST_TOKENS)

    def search_memory(
        query: str = "", since: str | None = None, until: str | None = None
    ) -> Flow[Result]:
        """Search this user's facts and all earlier conversation, for what you can no longer see.

        Args:
            query: Words that the messages would hold. Leave it empty to list the latest.
            since: The first day to search, as YYYY-MM-DD.
            until: The last day to search, as YYYY-MM-DD.
        """
        caller = running_caller(core.settings)
        now = core.settings.now(caller.timezone)
        if caller.mode == "off":
            return _OFF, None
        try:
            first, last = _midnight(now, since, 0), _midnight(now, until, 1)
        except (ValueError, OverflowError):
            raise ToolException("Give since and until as YYYY-MM-DD, or leave them out.") from None
        if first and last and first > last:
            raise ToolException("since is after until. Swap them.")
        if not (query.strip() or first or last):
            last = now + timedelta(1)
        if not (caller.thread_id or caller.user_id):
            return _NO_CALLER, None
        hits = yield from search_for_agent(core, caller, query, _HITS, first, last)
        known = []
        if query.strip() and (user_id := user_of(core, caller)):
            known = yield from facts.search(core, user_id, query, limit=_HITS)
        lines = [
            fact_line(_told(fact), fact.valid_from, now.tzinfo, fact.id)
            for fact in known
            if not (first and fact.valid_from < first) and not (last and fact.valid_from >= last)
        ]
        count, marking = core.counter.text, not all(hit.matched for hit in hits)
        text = render_facts(lines, tokens // 3 if hits else tokens, count)
        excerpts = render(hits, tokens - count(text), count, now.tzinfo, marking=marking)
        text = "\n".join(filter(None, [text, excerpts.text]))
        if not text:
            return "Nothing was found. Try other words or other dates.", None
        given = {hit.ref: hit.shared_id for hit in excerpts.hits}
        return quotes.marked(core, caller, text, given | {f.id: f.shared_id for f in known})

    def read_memory(
        ref: str, page: int = 1, runtime: ToolRuntime[Any, Any] = _NO_RUNTIME
    ) -> Flow[Result]:
        """Read the original of an excerpt or a cut message, or the messages behind a summary.

        Args:
            ref: Its address, such as archive:12 or summary:3.
            page: Which page to read, from 1.
        """
        yield from ()
        if (caller := running_caller(core.settings)).mode == "off":
            return _OFF, None
        if page < 1:
            raise ToolException("Pages are counted from 1.")
        found = browse.read_original(core, caller, ref, page, tokens * _BYTES_PER_TOKEN)
        if found is None:
            raise ToolException(_NO_SUCH_ADDRESS)
        if not (found.text or found.images):
            raise ToolException("There is no such page.")
        ending = "This is the last page." if found.is_last else f"There is more on page {page + 1}."
        text = f"{fence('recalled', found.text)}\n{ending}"
        text, marks = quotes.marked(core, caller, text, found.quoted)
        if not found.images:
            return text, marks
        replies = [message for message in _messages_of(runtime) if isinstance(message, AIMessage)]
        if replies and not takes_images_in_results(replies[-1]):
            # A state that is sent as it is would be refused from now on. A window shows these.
            return text, marks | {IMAGES: list(found.images)}
        return [text_block(text), *found.images], marks

    def remember_fact(
        fact: str, replaces: str | None = None, runtime: ToolRuntime[Any, Any] = _NO_RUNTIME
    ) -> Flow[Result]:
        """Keep a lasting fact about the user, for all their conversations.

        Args:
            fact: One short sentence that the user said or asked you to keep.
            replaces: The exact text of a known fact that this one makes untrue, if any.
        """
        caller, state = running_caller(core.settings), _messages_of(runtime)
        if not incognito.keeps_turn(core, caller, state):
            return _UNCHANGED, None
        if (user_id := user_of(core, caller)) is None:
            return _NO_USER, None
        try:
            text, sources, guest = by_agents.statement(core, caller, fact.strip(), state)
            old, near = by_agents.find(core, user_id, replaces, guest) if replaces else (None, {})
            if replaces and old is None:
                return _no_such_fact(core, caller, "stored", near)
            stated = yield from facts.remember(core, text, user_id, old, sources)
        except InvalidInputError as error:
            raise ToolException(str(error)) from error
        given = dict.fromkeys([stated.id, CALL])
        return quotes.marked(core, caller, f"Remembered as {stated.id}.", given)

    def forget_fact(
        fact: str, sources: bool = False, runtime: ToolRuntime[Any, Any] = _NO_RUNTIME
    ) -> Flow[Result]:
        """Erase a fact about the user for good, when they ask you to.

        Args:
            fact: The fact's exact text, or its id.
            sources: Whether to erase the messages in which the user said it too.
        """
        if (caller := running_caller(core.settings)).mode != "on":
            return _UNCHANGED, None
        if (user_id := user_of(core, caller)) is None:
            return _NO_USER, None
        # A guest may take back what they said, and nothing else.
        guest = by_agents.asker(core, caller, _messages_of(runtime))
        found, near = by_agents.find(core, user_id, fact, guest or None)
        if found is None:
            return _no_such_fact(core, caller, "erased", near)
        # Our checkpointer alone hasn't archived the request yet, and will find it by this mark.
        quotes.marked(core, caller, "", {found: None})
        ids = {"user_id": user_id, "fact_id": found}
        yield from erase.forget(core, ids, sources=sources, asker=caller)
        done = (
            "The fact is erased, and so are the messages that it came from."
            if sources
            else "The fact is erased. The messages in which it was said will not be recalled."
        )
        if fact == found:
            return done, None
        # A call that gave the fact's text must go too, once the turn is over.
        return quotes.marked(core, caller, f"{done} It was {found}.", dict.fromkeys([found, CALL]))

    return [
        StructuredTool.from_function(
            *both(flow),
            prefix + flow.__name__,
            parse_docstring=True,
            handle_tool_error=True,
            response_format="content_and_artifact",
        )
        for flow in cast(Any, (search_memory, read_memory, remember_fact, forget_fact))
    ]


def _messages_of(runtime: ToolRuntime[Any, Any] | None) -> list[BaseMessage]:
    """Return the conversation in the state of the graph that called a tool, if it has one."""
    state = runtime and runtime.state
    said = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    with suppress(InvalidInputError):
        return parse_messages(said) if isinstance(said, list) else []
    return []


def _told(fact: Fact) -> str:
    return shared_by(fact.shared_id) + (f"{fact.field}: {fact.text}" if fact.field else fact.text)


def _midnight(now: datetime, day: str | None, days_after: int) -> datetime | None:
    if not day:
        return None
    named = date.fromisoformat(day.strip()[:10]) + timedelta(days_after)
    return datetime.combine(named, time(), now.tzinfo)


def _no_such_fact(core: Core, caller: Caller, done: str, near: dict[str, str]) -> Result:
    if not near:
        raise ToolException(f"Nothing was {done}. There is no such fact.")
    listed = "\n".join(f"{key}: {' '.join(text.split())}" for key, text in near.items())
    text = f"Nothing was {done}. No fact has that text. If you mean one of these, give its id:"
    return quotes.marked(core, caller, f"{text}\n{fence('facts', listed)}", dict.fromkeys(near))
