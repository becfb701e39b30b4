"""Tells the model what day it is, in a mark before the user's message that opens each day.

A mark rests on its own message's time, so it is the same in every later window.
"""

from datetime import date, datetime, time, timedelta, tzinfo

from langchain_core.messages import BaseMessage

from langmem_rolling.window.steps import Step, altered, is_pinned_step, is_user_step, request_in
from langmem_rolling.window.tokens import Counter

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def today_mark(day: date, days_passed: int = 0) -> str:
    pause = f" The previous message was {days_passed} days ago." if days_passed > 1 else ""
    return f"[Today is {_WEEKDAYS[day.weekday()]} {day}.{pause}]"


def opens_with(message: BaseMessage, day: date) -> bool:
    """Tell whether a message has this day's mark."""
    first = message.content if isinstance(message.content, str) else next(iter(message.content), "")
    text = first if isinstance(first, str) else first.get("text")
    return isinstance(text, str) and text.startswith(today_mark(day)[:-1])


def led_by(message: BaseMessage, text: str, *, is_marked: bool = False) -> BaseMessage:
    """Return a message with a text before what the user said, and after any day's mark."""
    if not isinstance(said := message.content, str):
        at = int(is_marked)
        return altered(message, content=[*said[:at], {"type": "text", "text": text}, *said[at:]])
    if is_marked:
        mark, _, said = said.partition("\n\n")
        text = f"{mark}\n{text}"
    return altered(message, content=f"{text}\n\n{said}")


def with_days(steps: list[Step], zone: tzinfo, counter: Counter, known: date | None) -> list[Step]:
    """Mark each user's message that opens a new day, which for the first is any but `known`.

    With no day known, nothing before the steps is dated, and the first needs no mark.
    """
    marked, request = list(steps), request_in(steps)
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
            marked[at] = [step[0].showing(message, counter), *step[1:]]
        known, begins = day, datetime.combine(day, time(), zone)
        ends = begins + timedelta(1)
    return marked
