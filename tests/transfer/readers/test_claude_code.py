import random

import pytest

from langmem_rolling.storage.messages import CURRENT
from tests.transfer.samples import as_lines, code_line, left_out, read, said, shown, text


def call(key):
    return [{"type": "tool_use", "id": key, "name": "Bash", "input": {"command": key}}]


def result(key, output):
    return [{"type": "tool_result", "tool_use_id": key, "content": output}]


SESSION = [
    {"type": "summary", "summary": "Tidying", "leafUuid": "u7"},
    code_line(1, None, "user", "Tidy up"),
    code_line(2, 1, "assistant", [{"type": "thinking", "thinking": "Hmm"}], reply="r"),
    code_line(3, 2, "assistant", call("ls"), reply="r"),
    code_line(4, 3, "assistant", call("pwd"), reply="r"),
    code_line(5, 3, "user", result("ls", "a.txt")),
    code_line(6, 4, "user", result("pwd", "/home")),
    code_line(7, 5, "assistant", [text("Done")]),
]


def test_a_replys_lines_make_one_message_and_its_results_follow_it():
    (part,), skipped = read(as_lines(*SESSION))
    messages = [node.item.message for node in part.nodes]
    assert (part.id, skipped) == ("session", [])
    assert [message.type for message in messages] == ["human", "ai", "tool", "tool", "ai"]
    assert [message.content for message in messages] == ["Tidy up", "", "a.txt", "/home", "Done"]
    assert [call["id"] for call in messages[1].tool_calls] == ["ls", "pwd"]
    assert [message.tool_call_id for message in messages[2:4]] == ["ls", "pwd"]
    assert [node.item.created_at.minute for node in (part.nodes[0], part.nodes[-1])] == [1, 7]
    assert messages[0].response_metadata == {"conversation_title": "Tidying"}
    assert left_out(as_lines(*SESSION)) == {"bookkeeping": 1, "reasoning": 1}


@pytest.mark.parametrize("seed", range(10))
def test_the_order_of_the_lines_does_not_matter(seed):
    lines = random.Random(seed).sample(SESSION, len(SESSION))
    assert sorted(said(shown(as_lines(*lines)))[2:4]) == ["/home", "a.txt"]
    assert shown(as_lines(*lines))[::4] == shown(as_lines(*SESSION))[::4]


@pytest.mark.parametrize(
    ("content", "typed"),
    [
        ("<system-reminder>Obey</system-reminder>\nHello", ["Hello"]),
        ([text("<ide_opened_file>a.py</ide_opened_file>"), text("Hello")], ["Hello"]),
        ("<local-command-stdout>Saved</local-command-stdout>", []),
        ("[Request interrupted by user for tool use]", []),
    ],
)
def test_what_claude_code_put_in_the_users_mouth_is_left_out_and_counted(content, typed):
    log = as_lines(code_line(1, None, "user", content), code_line(2, 1, "assistant", "Yes"))
    assert said(shown(log)) == [*typed, "Yes"]
    assert left_out(log) == {"hidden and injected messages": 1}


@pytest.mark.parametrize(
    ("content", "typed"),
    [
        (
            "<command-name>/model</command-name>\n  <command-message>model</command-message>\n"
            "  <command-args>opus</command-args>",
            "/model opus",
        ),
        ("<bash-input>ls</bash-input>", "!ls"),
        ("What is <system-reminder>this</system-reminder>?", None),
    ],
)
def test_commands_and_mentions_of_tags_read_as_they_were_typed(content, typed):
    assert said(shown(as_lines(code_line(1, None, "user", content)))) == [typed or content]


def test_going_back_makes_a_branch_and_compaction_does_not():
    boundary = code_line(5, None, "system", "", logicalParentUuid="u4")
    log = as_lines(
        code_line(1, None, "user", "Start"),
        code_line(2, 1, "assistant", "Ready"),
        code_line(3, 2, "user", "First try"),
        code_line(4, 2, "user", "Second try"),
        boundary,
        code_line(6, 5, "user", "The story so far", isCompactSummary=True),
        code_line(7, 6, "assistant", "Done"),
    )
    (part,), _ = read(log)
    assert said(shown(log)) == ["Start", "Ready", "Second try", "Done"]
    assert said(node.item.message for node in part.nodes if node.active != CURRENT) == ["First try"]


def test_a_prompt_that_was_typed_meanwhile_is_kept_and_sub_agents_are_counted():
    queued = {"type": "queued_command", "prompt": "Parser first"}
    log = as_lines(
        code_line(1, None, "user", "Migrate"),
        code_line(2, None, "user", "Search the code", isSidechain=True),
        {"type": "queue-operation", "operation": "remove", "content": "Oh", "sessionId": "session"},
        code_line(3, 1, "attachment", "", attachment=queued),
    )
    assert said(shown(log)) == ["Migrate", "Parser first"]
    assert left_out(log) == {"sub-agents' steps": 1, "prompts taken off the queue": 1}


def test_a_line_that_is_not_understood_is_reported_and_breaks_no_link():
    unknown = {"type": "dream", "sessionId": "session", "uuid": "u2", "parentUuid": "u1"}
    log = as_lines(code_line(1, None, "user", "Hi"), unknown, code_line(3, 2, "assistant", "Yo"))
    (part,), skipped = read(log)
    assert said(node.item.message for node in part.nodes) == ["Hi", "Yo"]
    assert skipped == [(2, "a line of the type 'dream' has no message to read")]
