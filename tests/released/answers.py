"""A memory's answers as plain data, so that a release's can be stored and compared with today's."""

import json
from datetime import datetime
from pathlib import Path

V0_1_0 = Path(__file__).parent / "v0_1_0"
V0_2_0 = Path(__file__).parent / "v0_2_0"


def recorded(release):
    """Return the answers that a release gave, from its folder."""
    return json.loads((release / "expected.json").read_bytes())


def plain(value):
    """Return a value as it would come back from a JSON file."""

    def spell(other):
        return other.isoformat() if isinstance(other, datetime) else repr(other)

    return json.loads(json.dumps(value, default=spell))


def message_data(message):
    fields = {name: value for name, value in message.model_dump().items() if value}
    return plain(fields)


def fact_data(fact):
    names = ("id", "text", "valid_from", "valid_until", "stated")
    return plain({name: getattr(fact, name) for name in names}) | {
        "sources": [[source.thread_id, source.message_id] for source in fact.sources],
        "history": [fact_data(earlier) for earlier in fact.history],
    }


def hit_data(hit):
    """Leave out the score and the excerpt, which a better ranking may change."""
    names = ("thread_id", "ref", "created_at")
    return plain({"id": hit.message.id, **{name: getattr(hit, name) for name in names}})


def explanation_data(given):
    return {
        "facts": [fact.text for fact in given.facts],
        "summaries": list(given.summaries),
        "recalled": [[hit.thread_id, hit.message.id, hit.excerpt] for hit in given.recalled],
        **{name: getattr(given, name) for name in ("tokens", "limit", "missing")},
    }


def item_data(item):
    names = ("namespace", "key", "value", "created_at", "updated_at")
    return plain({name: getattr(item, name) for name in names})


def state_data(snapshot, answers):
    """Return a graph's state, in terms of the history, summaries and facts among `answers`."""
    history = answers["history"][snapshot.config["configurable"]["thread_id"]]

    def shortened(message):
        # The wording around summaries and facts may change.
        if message.type == "system":
            return {"holds": [t for t in answers["summaries_and_facts"] if t in message.text]}
        return message.id if message_data(message) in history else message_data(message)

    return {
        "step": snapshot.metadata["step"],
        "next": list(snapshot.next),
        "interrupts": [interrupt.value for interrupt in snapshot.interrupts],
        "messages": list(map(shortened, snapshot.values.get("messages", []))),
    }


def records_in(path):
    """Return the lines of a .jsonl export."""
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def without_additions(value, released):
    """Return `value` without the keys, at any depth, that `released` doesn't have."""
    if isinstance(value, dict) and isinstance(released, dict):
        return {
            key: without_additions(value[key], released[key]) for key in value if key in released
        }
    if isinstance(value, list) and isinstance(released, list) and len(value) == len(released):
        return list(map(without_additions, value, released))
    return value
