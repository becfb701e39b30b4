"""Odd input is refused with its cause, or works, and never spoils a later turn."""

from datetime import UTC, datetime
from functools import reduce

import pytest
from langchain_core.messages import AIMessage, ToolMessage

from langmem_rolling import InvalidInputError
from tests.support.workers import Chat

EDGES = [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]


@pytest.mark.parametrize("moment", EDGES)
def test_a_date_that_stands_for_none_is_refused_by_add(memory, moment):
    with pytest.raises(InvalidInputError, match=f"year {moment.year}"):
        memory.add("My locker code is 4417.", thread_id="t", created_at=moment)


@pytest.mark.parametrize("zone", ["America/Adak", "Pacific/Kiritimati"])
@pytest.mark.parametrize("moment", EDGES)
def test_such_a_date_in_the_archive_is_read_in_any_zone(memory, moment, zone):
    memory.remember("The locker code is 4417.", user_id="ming", created_at=moment)
    window = memory.prepare("My locker code?", thread_id="t", user_id="ming", timezone=zone)
    assert "4417" in str(window.messages)


def tool_step(place, depth):
    deep = {place: reduce(lambda inner, _: {"a": inner}, range(depth), {})}
    call = AIMessage("", tool_calls=[{"id": "c", "name": "get", "args": deep.get("args", {})}])
    content = [{"type": "json", "json": deep.get("content", {})}]
    return ["Go.", call, ToolMessage(content, artifact=deep.get("artifact"), tool_call_id="c")]


@pytest.mark.parametrize("place", ["args", "content", "artifact"])
def test_data_is_stored_240_levels_deep_and_refused_deeper(memory, place):
    chat = Chat(memory, "checkpointer", "t", "ming")
    for depth in (300, 600):
        with pytest.raises(InvalidInputError, match="nested too deeply"):
            memory.prepare(tool_step(place, depth), **chat.ids)
        with pytest.raises(InvalidInputError, match="nested too deeply"):
            chat.agent.invoke({"messages": tool_step(place, depth)}, {"configurable": chat.ids})
    assert chat.turn()[1] == memory.history("t")[-1].text
    memory.prepare(tool_step(place, 240), thread_id="other")
    assert memory.history("other")[1:] == tool_step(place, 240)[1:]
