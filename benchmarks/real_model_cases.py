"""The conversations and tool loops that a real model is asked about."""

import json
import random
import re
import tomllib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path

from langchain_core.messages import AIMessage

PLANTED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
KINDS = ["same words", "other words", "changed", "how long ago", "tool loop"]
TODAY = datetime(2025, 6, 20, 12, tzinfo=UTC)
DAYS_AGO = [41, 33, 26, 19, 13, 9, 5, 2]
"""A conversation is divided evenly among these days."""
LONGEST_MESSAGE = 500
SHELVES = 24


def holds(text: str, word: str) -> bool:
    """Tell whether a text has a word or its plural, with a number's thousands marked or not."""
    return bool(re.search(rf"\b{word}s?\b", re.sub(r"(?<=\d),(?=\d)", "", text), re.IGNORECASE))


@dataclass(frozen=True)
class Check:
    """One thing that an answer is marked for."""

    kind: str
    right: str
    evidence: tuple[str, ...]
    """The words that a window must hold for the answer to be known."""
    wrong: str | None = None

    def is_met(self, answer: str) -> bool:
        return holds(answer, self.right) and not (self.wrong and holds(answer, self.wrong))


@dataclass(frozen=True)
class Turn:
    said: str
    replies: list[AIMessage]
    """What stands in the model's place. When they run out, the model is called."""
    at: datetime = TODAY
    checks: tuple[Check, ...] = ()


@dataclass(frozen=True)
class Case:
    name: str
    turns: list[Turn]
    questions: list[Turn]
    """Each is asked straight after `turns`, without the others."""


def conversation(folder: Path, name: str, characters: int) -> Case:
    """Return the start of a recorded conversation, with details at the ends of its requests."""
    planted = PLANTED[name]
    pairs = _recorded(folder / f"recall/{planted['file']}.jsonl", planted["history"], characters)
    days = [DAYS_AGO[at * len(DAYS_AGO) // len(pairs)] for at in range(len(pairs))]
    middle = [
        row[0] for kind in ("same words", "other words", "how long ago") for row in planted[kind]
    ]
    middle += [new for _, new, *_ in planted["changed"]]
    random.Random(name).shuffle(middle)
    details = [old for old, *_ in planted["changed"]] + middle
    if len(pairs) < len(details):
        raise SystemExit(f"{name} has too few turns for its details. Raise --limit.")
    places = {detail: at * len(pairs) // len(details) for at, detail in enumerate(details)}
    endings = {at: f" By the way: {detail}" for detail, at in places.items()}
    turns = [
        Turn(said + endings.get(at, ""), [AIMessage(reply)], TODAY - timedelta(days[at]))
        for at, (said, reply) in enumerate(pairs)
    ]

    checks = {
        question: Check(kind, word, (word,))
        for kind in ("same words", "other words")
        for _, question, word in planted[kind]
    }
    for _, _, question, old, new in planted["changed"]:
        checks[question] = Check("changed", new, (new,), old)
    for detail, question in planted["how long ago"]:
        evidence = re.escape(detail[:-1]), str(turns[places[detail]].at.date())
        checks[question] = Check("how long ago", f"{days[places[detail]]} day", evidence)
    return Case(name, turns, [Turn(text, [], checks=(check,)) for text, check in checks.items()])


def _recorded(path: Path, history: int, characters: int) -> list[tuple[str, str]]:
    threads = json.loads(path.read_text("utf-8").split("\n")[history])["threads"]
    messages = [message for thread in threads for message in thread["messages"]]
    said = [
        " ".join(m["content"] for m in run)[:LONGEST_MESSAGE]
        for _, run in groupby(messages, lambda m: m["role"])
    ]
    pairs = []
    for pair in zip(said[::2], said[1::2], strict=False):
        pairs.append(pair)
        if (characters := characters - len("".join(pair))) <= 0:
            return pairs
    raise SystemExit(f"{path} can't make a conversation of that length.")


def warehouse(operation: str, number: int) -> str:
    """Run one of the warehouse's operations."""
    if operation == "close_job":
        return "The job is closed. Call no more tools, and give the user what they asked for."
    rng = random.Random(f"{operation} {number}")
    record: dict[str, object] = {"status": "done", "clerk": rng.choice(["Ana", "Bo", "Cy"])}
    record["remarks"] = "The work was logged in the usual way, and nothing needs attention. " * 5
    if operation == "count_shelf":
        record["items"] = [{"sku": _code(rng), "count": rng.randrange(99)} for _ in range(3)]
    else:
        record[f"{operation.partition('_')[2]}_id"] = _code(rng)
    return json.dumps(record)


def _code(rng: random.Random) -> str:
    return "".join(rng.choices("BCDFGHKMPRT", k=2)) + str(rng.randrange(1_000, 10_000))


def tool_loop(number: int) -> Case:
    """Return one turn whose closing report needs an id from one of its first three results."""
    opening = ["open_audit", "book_forklift", "request_permit"]
    operation = opening[number % len(opening)]
    key = f"{operation.partition('_')[2]}_id"
    steps = [(name, number) for name in opening]
    steps += [("count_shelf", number * SHELVES + shelf) for shelf in range(SHELVES)]
    steps.append(("close_job", number))
    calls = [
        AIMessage(
            "",
            tool_calls=[
                {"name": "warehouse", "args": {"operation": name, "number": n}, "id": f"call-{at}"}
            ],
        )
        for at, (name, n) in enumerate(steps)
    ]
    request = (
        f"Open an audit, book a forklift, request a permit and count {SHELVES} shelves. "
        f"When all that is done, tell me the {key.replace('_', ' ')}."
    )
    wanted = json.loads(warehouse(operation, number))[key]
    question = Turn(request, calls, checks=(Check("tool loop", wanted, (wanted,)),))
    return Case(f"loop {number}", [], [question])
