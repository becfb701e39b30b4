"""Tells the model what day it is, in a mark before the user's message that opens each day.

A mark rests on its own message's time, so it is the same in every later window.
"""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta, tzinfo

from langchain_core.messages import BaseMessage

from langmem_rolling.window.steps import Step, is_pinned_step, is_user_step

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def today_mark(day: date, days_passed: int = 0) -> str:
    pause = f" The previous message was {days_passed} days ago." if days_passed > 1 else ""
    return f"[Today is {_WEEKDAYS[day.weekday()]} {day}.{pause}]"


def opens_with(message: BaseMessage, day: date) -> bool:
    """Tell whether a message has this day's mark."""
    first = message.content if isinstance(message.content, str) else next(iter(message.content), "")
    text = first if isinstance(first, str) else first.get("text")
    return isinstance(text, str) and text.startswith(today_mark(day)[:-1])


def led_by(message: BaseMessage, text: str) -> BaseMessage:
    """Return a copy of a message with a text before its content."""
    said, block = message.content, {"type": "text", "text": text}
    content = f"{text}\n\n{said}" if isinstance(said, str) else [block, *said]
    return message.model_copy(update={"content": content})


def after_mark(message: BaseMessage, text: str) -> BaseMessage:
    """Return a copy of a marked message with a text between its mark and what the user said."""
    if isinstance(said := message.content, str):
        mark, _, rest = said.partition("\n\n")
        return message.model_copy(update={"content": f"{mark}\n{text}\n\n{rest}"})
    block = {"type": "text", "text": text}
    return message.model_copy(update={"content": [said[0], block, *said[1:]]})


def with_days(
    steps: Sequence[Step], zone: tzinfo, count: Callable[[BaseMessage], int], known: date | None
) -> list[Step]:
    """Mark each user's message that opens a new day, which for the first is any but `known`.

    With no day known, nothing before the steps is dated, and the first needs no mark.
    """
    marked = list(steps)
    request = next((step for step in reversed(steps) if is_user_step(step)), None)
    begins = ends = None
    for at, step in enumerate(steps):
        record = step[0].record
        # Most messages are of the same day as the one before, and cost only this comparison.
        if record is None or (begins and ends and begins <= record.created_at < ends):
            continue
        if not is_user_step(step) or (is_pinned_step(step) and step is not request):
            continue
        day = record.created_at.astimezone(zone).date()
        if known not in (None, day):
            before, passed = steps[at - 1][-1].record if at else None, 0
            if before and before.position + 1 == record.position:
                passed = (day - before.created_at.astimezone(zone).date()).days
            message = led_by(step[0].message, today_mark(day, passed))
            marked[at] = [step[0].showing(message, count), *step[1:]]
        known, begins = day, datetime.combine(day, time(), zone)
        ends = begins + timedelta(1)
    return marked
