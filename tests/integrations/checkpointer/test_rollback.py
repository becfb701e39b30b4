"""`delete_for_runs`, by which a server takes a run back."""

import pytest
from langchain.agents import create_agent

from tests.support.models import ScriptedModel


class Chat:
    def __init__(self, memory, with_middleware):
        self.memory, self.saver, self.model = memory, memory.checkpointer(), ScriptedModel()
        middleware = [memory.middleware()] if with_middleware else []
        self.agent = create_agent(self.model, middleware=middleware, checkpointer=self.saver)

    def say(self, *texts, **more):
        """Each text is its run's id too."""
        for text in texts:
            where = {"thread_id": "t", "user_id": "u", **more}
            config = {"configurable": where, "metadata": {"run_id": text}}
            self.agent.invoke({"messages": text}, config)
        return self.agent.get_state({"configurable": {"thread_id": "t"}})

    def said(self):
        return [message.text for message in self.memory.history("t") if message.type == "human"]


@pytest.fixture(params=[True, False], ids=["middleware", "alone"])
def chat(memory, request):
    return Chat(memory, request.param)


def test_the_last_runs_leave_the_thread_and_recall(chat, memory):
    memory.add(["imported", ("ai", "Noted.")], thread_id="t", user_id="u")
    state = chat.say("apple", "zebra", "kayak")
    assert not any("langmem" in key for key in state.metadata)
    chat.saver.delete_for_runs(["zebra", "unknown", "kayak"])
    assert memory.search("zebra kayak", user_id="u") == []
    chat.say("quartz")
    assert chat.said() == ["imported", "apple", "quartz"]
    chat.saver.delete_for_runs(["quartz", "apple"])
    assert chat.said() == ["imported"]


def test_a_run_that_was_built_on_stays(chat, memory):
    chat.say("apple", "zebra")
    chat.saver.delete_for_runs(["apple"])
    memory.add("added", thread_id="t")
    chat.saver.delete_for_runs(["zebra"])
    assert chat.said() == ["apple", "zebra", "added"]


def test_rolling_back_time_travel_restores_the_old_branch(chat):
    earlier = chat.say("apple").config["configurable"]["checkpoint_id"]
    chat.say("zebra")
    chat.say("kayak", checkpoint_id=earlier)
    assert chat.said() == ["apple", "kayak"]
    chat.saver.delete_for_runs(["kayak"])
    assert chat.said() == ["apple", "zebra"]


def test_a_summary_of_a_rolled_back_run_goes_too(chat):
    chat.say("apple")
    chat.say("zebra. " * 700, "kayak")
    chat.saver.delete_for_runs(["zebra. " * 700, "kayak"])
    chat.say("quartz")
    assert [message.text for message in chat.model.calls[-1]] == ["apple", "Noted.", "quartz"]
