"""How many tokens a text, a message or a tool's schema takes in a window."""

import operator
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import TypeAdapter

from langmem_rolling._internal.cache import Cache
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.providers import blocks, media
from langmem_rolling.messages.providers.calls import answered_id, content_of
from langmem_rolling.messages.providers.limits import may_defer_tools, unwrapped
from langmem_rolling.messages.providers.opaque import readable
from langmem_rolling.messages.text import encodable, is_bare, to_json, tool_calls_of
from langmem_rolling.window import vocabulary
from langmem_rolling.window.estimate import estimate

REPLY_PRIMING = 3
"""What a provider adds once to every request, to open the reply."""

_MESSAGE_FRAMING = 4
_CALL_FRAMING = 10
_SCHEMA_FRAMING = 8
_TOOLS_PREAMBLE = 16
_SEALED_CHARACTERS_A_TOKEN = 4
_ANY_MODELS_PRICES = media.ImagePrices()
_MOVED_IMAGES_FRAMING = 24
_SENT_EXTRAS = ("reasoning_content", "refusal")
_RAW_CALLS = ("tool_calls", "function_call")
_TOOL_FOUND = re.compile(r'"tool_name": "([^"]+)"')
_REMEMBERED_TEXTS = 20_000
_REMEMBERED_SCHEMAS = 1_024


class Counter:
    """Counts with one tokenizer. Safe to share between threads."""

    def __init__(
        self,
        count: Callable[[str], int],
        images: media.ImagePrices = _ANY_MODELS_PRICES,
        for_model: Callable[[object], "Counter"] | None = None,
        defers_tools: bool = True,
    ) -> None:
        self._count, self._images, self._defers = count, images, defers_tools
        self.for_model = for_model or (lambda _: self)
        """Gives the counter for a chat model's windows. A tokenizer that the user chose stays."""
        # Keyed by length and hash, so that no erased text lives on in here. It is read for every
        # message of every window, which is why it has no lock and no order.
        self._texts: dict[tuple[int, int], int] = {}
        self.plain_sizes: dict[int | None, int] = {}
        """The size of each message that is sent just as it is, by the hash of its role and text."""
        self._schemas: Cache[object, tuple[weakref.ref[Any], int]] = Cache(_REMEMBERED_SCHEMAS)

    def text(self, text: str) -> int:
        """Count a text."""
        if not text:
            return 0
        key = (len(text), hash(text))
        tokens = self._texts.get(key)
        if tokens is None:
            if len(self._texts) >= _REMEMBERED_TEXTS:
                self._texts.clear()
                self.plain_sizes.clear()
            tokens = self._texts[key] = self._count(text)
        return tokens

    def said(self, text: str) -> int:
        """Count a message that holds nothing but a text."""
        return _MESSAGE_FRAMING + self.text(text)

    def message(self, message: BaseMessage) -> int:
        """Count a message with its framing, name, tool calls, media and reasoning."""
        content = message.content
        if type(content) is str and is_bare(message):
            return self.said(content)
        calls, content = tool_calls_of(message), content_of(message)
        tokens = _MESSAGE_FRAMING + self._content(content, has_calls=bool(calls))
        if message.name:
            tokens += 1 + self.text(message.name)
        if isinstance(message, ToolMessage):
            tokens += 1 + self.text(message.tool_call_id)
            # Some providers are sent a result's images in a message of their own.
            tokens += _MOVED_IMAGES_FRAMING if any(blocks.attachments_in(content)) else 0
        for call in calls:
            tokens += _CALL_FRAMING + sum(self._value(call.get(k)) for k in ("id", "name", "args"))
        for key, value in message.additional_kwargs.items():
            if key in _SENT_EXTRAS or (key in _RAW_CALLS and not calls):
                tokens += self._value(value)
        return tokens

    def schemas(self, schemas: Sequence[Any]) -> int:
        """Count tools and response formats, in any form that a chat model can be bound to."""
        sizes = (
            self.text(name)
            if self._defers and (name := _deferred_name(schema))
            else self._schema(schema)
            for schema in schemas
        )
        return _TOOLS_PREAMBLE + sum(sizes) if schemas else 0

    def loaded_schemas(self, schemas: Sequence[Any], messages: Sequence[BaseMessage]) -> int:
        """Count the deferred tools that Claude's search has found in these messages."""
        deferred = {name: schema for schema in schemas if (name := _deferred_name(schema))}
        said = "".join(to_json(message.content) for message in messages) if deferred else ""
        return sum(self._schema(deferred[n]) for n in deferred.keys() & _TOOL_FOUND.findall(said))

    def clip(self, text: str, tokens: int, *, from_end: bool = False) -> str:
        """Return as much of a text's start, or of its end, as fits in `tokens`."""
        if tokens <= 0:
            return ""

        def part(length: int) -> str:
            return text[len(text) - length :] if from_end else text[:length]

        # Growing from below keeps the cost in proportion to the result, however long the text.
        fits, over = 0, min(len(text), 4 * tokens)
        while self.text(part(over)) <= tokens:
            if over == len(text):
                return text
            fits, over = over, min(len(text), 2 * over)
        while over - fits > 1 + fits // 500:
            middle = (fits + over) // 2
            fits, over = (middle, over) if self.text(part(middle)) <= tokens else (fits, middle)
        return part(fits)

    def attachment(self, block: Mapping[str, Any]) -> int:
        """Count an image, a recording or a file."""
        return media.media_tokens(block, self.text, self._images)

    def _value(self, value: object) -> int:
        if value is None:
            return 0
        return self.text(value if isinstance(value, str) else to_json(value))

    def _content(self, content: object, *, has_calls: bool = False) -> int:
        if not isinstance(content, list):
            return self._value(content)
        return sum(1 + self._block(block, has_calls) for block in content)

    def _block(self, block: object, has_calls: bool) -> int:
        if not isinstance(block, Mapping):
            return self._value(block)
        kind, fields = blocks.kind_of(block), blocks.unwrapped(block)
        if kind in blocks.CALLS and has_calls:
            return 0
        sealed: list[Any] = []
        if kind in blocks.REASONING:
            # The text may be only a summary of what is sealed, so the larger of the two counts.
            said = readable({key: item for key, item in fields.items() if key != "type"}, sealed)
            return max(self._value(said), sum(map(self._sealed, sealed)))
        if (text := blocks.document_text(fields)) is not None:
            return self.text(text)
        if kind in blocks.MEDIA:
            return self.attachment(fields)
        if kind in blocks.RESULTS:
            framing = _MESSAGE_FRAMING + self._value(answered_id(fields))
            return framing + self._content(blocks.result_content(fields))
        return self._value(readable(fields, sealed)) + sum(map(self._sealed, sealed))

    def _sealed(self, part: Mapping[str, Any] | str | bytes) -> int:
        """Providers bill for what is sealed or encoded, not for the characters that carry it."""
        if isinstance(part, Mapping):
            return self.attachment(part)
        if media.is_encoded_image(part):
            return self.attachment({"type": "image", "data": part})
        return len(part) // _SEALED_CHARACTERS_A_TOKEN

    def _schema(self, schema: Any) -> int:
        if isinstance(schema, Mapping):
            return _SCHEMA_FRAMING + self._value({"type": "function", "function": dict(schema)})
        # Tools can't be hashed, and an id can be reused once its object is gone.
        key = id(schema), str(getattr(schema, "description", ""))
        known = self._schemas.get(key)
        if known is None or known[0]() is not schema:
            tokens = _SCHEMA_FRAMING + self._value(_describe(schema))
            try:
                known = weakref.ref(schema), tokens
            except TypeError:
                return tokens
            self._schemas.put(key, known)
        return known[1]


def make_counter(tokenizer: str | Callable[[str], int] | None, model: object = None) -> Counter:
    """Return the counter for the `tokenizer` option, or else for a chat model or its name.

    No vocabulary is loaded or fetched before the first count.
    """
    chosen: Callable[[str], int] | None = None
    if callable(tokenizer):
        chosen = partial(_checked_count, tokenizer)
        chosen("A first text, to check the tokenizer.")
    elif isinstance(tokenizer, str) and tokenizer in vocabulary.names():
        chosen = _lazy_count(tokenizer)
    elif tokenizer is not None:
        raise InvalidInputError(
            "tokenizer must be None, a function from a text to its number of tokens, or one of "
            f"tiktoken's encodings ({', '.join(vocabulary.names())}), not {tokenizer!r}."
        )

    @cache
    def counter(encoding: str | None, images: media.ImagePrices, defers_tools: bool) -> Counter:
        return Counter(chosen or _lazy_count(encoding), images, for_model, defers_tools)

    def for_model(model: object) -> Counter:
        encoding = None if chosen else vocabulary.name_for(model)
        return counter(encoding, media.image_prices(unwrapped(model)), may_defer_tools(model))

    return for_model(model)


def _lazy_count(name: str | None) -> Callable[[str], int]:
    @cache
    def encodings() -> tuple[Any, ...]:
        found = [vocabulary.fetched(name)] if name else map(vocabulary.cached, vocabulary.SHA256)
        return tuple(filter(None, found))

    def count(text: str) -> int:
        return vocabulary.largest_count(encodings(), text) if encodings() else estimate(text)

    return count


def _checked_count(tokenizer: Callable[[str], int], text: str) -> int:
    try:
        tokens = operator.index(tokenizer(encodable(text)))
        if tokens < 0:
            raise ValueError(f"it gave {tokens}")
    except Exception as error:
        raise InvalidInputError(
            "tokenizer must take any text and give its number of tokens, as "
            f"`lambda text: len(encoding.encode_ordinary(text))` does. It failed: {error!r}"
        ) from error
    return tokens


def _deferred_name(schema: Any) -> str | None:
    """Return the name of a tool that the model is shown only once a provider's search finds it."""
    fields = schema if isinstance(schema, Mapping) else getattr(schema, "__dict__", {})
    extras = fields.get("extras")
    is_deferred = (extras if isinstance(extras, Mapping) else fields).get("defer_loading") is True
    return str(fields.get("function", fields).get("name")) if is_deferred else None


def _describe(schema: Any) -> object:
    try:
        return convert_to_openai_tool(schema)
    except Exception as error:
        try:
            return TypeAdapter(schema).json_schema()
        except Exception:
            raise InvalidInputError(
                f"{schema!r} can't be counted as a tool or a response format ({error}). "
                "Give a tool, a function, a class or a JSON schema."
            ) from error
