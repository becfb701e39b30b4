"""A profile: a Pydantic model whose fields are facts with a key."""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.text import to_json
from langmem_rolling.storage.facts import FactRow

Profile = type[BaseModel]


def described(profile: Profile) -> str:
    """Return the fields as a model is told of them."""
    schema = profile.model_json_schema(by_alias=False)
    return to_json({key: schema[key] for key in ("properties", "$defs") if key in schema})


def text_of(profile: Profile | None, field: object, value: object) -> str:
    """Return the text of the fact that gives a field a value."""
    if profile is None:
        raise InvalidInputError("field= needs a profile. Give RollingMemory a profile=.")
    if not isinstance(field, str) or field not in profile.model_fields:
        known = ", ".join(profile.model_fields)
        raise InvalidInputError(f"{profile.__name__} has no field {field!r:.80}. It has {known}.")
    adapter = _adapter(profile, field)
    try:
        plain = adapter.dump_python(value := _read(adapter, value), mode="json")
    except ValidationError as error:
        raise InvalidInputError(
            f"That is no value for {field}: {error.errors()[0]['msg']}."
        ) from error
    try:
        profile.model_validate({field: value}, by_name=True)
    except ValidationError as error:
        # The field's own validators count, and other fields that are missing don't.
        if faults := [fault["msg"] for fault in error.errors() if fault["loc"][:1] == (field,)]:
            raise InvalidInputError(f"That is no value for {field}: {faults[0]}.") from error
    return f"{field}: {plain if isinstance(plain, str) else to_json(plain)}"


def value_in(fact: FactRow) -> str:
    return fact.text.removeprefix(f"{fact.field}: ") if fact.field else fact.text


def items_in(rows: Iterable[FactRow]) -> set[str]:
    """Return, each as JSON, the items of those values that are lists."""
    items: set[str] = set()
    for value in map(value_in, rows):
        with suppress(ValueError):
            items.update(map(to_json, json.loads(value)) if value.startswith("[") else ())
    return items


def filled(profile: Profile, rows: Iterable[FactRow]) -> BaseModel:
    """Return an instance. A field that nobody has set has its default, or else None."""
    values: dict[str, Any] = {
        name: None for name, f in profile.model_fields.items() if f.is_required()
    }
    for fact in rows:
        # The class may have changed since the value was stored.
        with suppress(KeyError, ValidationError):
            values[fact.field or ""] = _read(_adapter(profile, fact.field), value_in(fact))
    return profile.model_construct(**values)


@cache
def _adapter(profile: Profile, field: str) -> TypeAdapter[Any]:
    info = profile.model_fields[field]
    kind: Any = Annotated[(info.annotation, *info.metadata)] if info.metadata else info.annotation
    return TypeAdapter(kind)


def _read(adapter: TypeAdapter[Any], value: object) -> Any:
    """A text is the value itself, its JSON, or a list's only item."""
    if isinstance(value, str):
        attempts = adapter.validate_python, adapter.validate_json
        for attempt in reversed(attempts) if value == "null" else attempts:
            with suppress(ValidationError):
                return attempt(value)
        with suppress(ValidationError):
            return adapter.validate_python([value])
    return adapter.validate_python(value)
