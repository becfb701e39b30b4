"""Reads our own model's answer. No client strips local models' reasoning, or says if it ended."""

import re

from langchain_core.messages import AIMessage, BaseMessage

_TAG = (
    r"(?:\w{1,20}[:_])?"
    r"(?:think(?:ing)?|thoughts?|reason(?:ing)?|reflection|scratchpad|analysis|monologue|思考)"
    r"(?:_\w{1,60})?"
)
_OPENING = (
    rf"(?:<\|?(?!end_){_TAG}\|?>|\[{_TAG}\]|◁think▷|<\|begin_of_thought\|>"
    r"|(?:<\|start\|>assistant)?<\|channel\|?>(?:analysis|thought))"
)
_OPENS_REASONING = re.compile(rf"\s*{_OPENING}", re.IGNORECASE)
_ANY_OPENING = re.compile(_OPENING, re.IGNORECASE)
_UNENDED_REASONING = re.compile(rf"(?:\A\s*|\n){_OPENING}.*", re.IGNORECASE | re.DOTALL)
_ENDS_REASONING = re.compile(
    rf"<\|?/{_TAG}\|?>|\[/{_TAG}\]|◁/think▷|<\|(?:end_of_thought|end_thinking)\|>|<channel\|>"
    r"|<\|channel\|>final[^<]{0,20}(?:<\|constrain\|>\w+)?<\|message\|>|assistantfinal"
    r"|\[BEGIN FINAL RESPONSE\]",
    re.IGNORECASE,
)
_QUOTES = ("``", "''", '""', "“”", "「」")
_AROUND_THE_ANSWER = re.compile(
    r"\A\s*(?:<(?:answer|response)>|<\|(?:begin_of_solution|start_response|begin_of_box)\|>)"
    r"|(?:</(?:answer|response)>|<\|(?:end_of_solution|end_response|end_of_box|return|end)\|>"
    r"|\[END FINAL RESPONSE\])\s*\Z",
    re.IGNORECASE,
)

_STOP_FIELD = re.compile(r"(?:finish|stop|done|completion)_?reason|status", re.IGNORECASE)
# Joining a stream's chunks repeats the word when several of them carry it.
_COMPLETED = re.compile(
    r"(?:stop|end_turn|stop_sequence|completed?|eos|eos_token|end|finish|finished|normal"
    r"|tool_calls?|tool_use|function_call)*",
    re.IGNORECASE,
)


def answer_text(answer: object) -> str:
    """Return what a model answered, without the reasoning that local models print first."""
    text = str(answer.text) if isinstance(answer, BaseMessage) else answer
    if not isinstance(text, str):
        return ""
    said: list[str] = []
    start, searched, is_open = 0, 0, bool(_OPENS_REASONING.match(text))
    for end in _ENDS_REASONING.finditer(text):
        if not (_is_quoted(end) or (not is_open and _is_in_a_sentence(end))):
            opening = _ANY_OPENING.search(text, start if is_open else searched, end.start())
            # Some chat templates write the opening tag themselves: then all so far was reasoning.
            if opening and not _is_quoted(opening):
                said.append(text[start : opening.start()])
            else:
                said.clear()
            start, is_open = end.end(), bool(_OPENS_REASONING.match(text, end.end()))
        searched = end.end()
    said.append(_UNENDED_REASONING.sub("", text[start:]))
    return _AROUND_THE_ANSWER.sub("", "".join(said)).strip()


def _is_quoted(tag: re.Match[str]) -> bool:
    before, after = _around(tag)
    return before[-1:] + after[:1] in _QUOTES


def _is_in_a_sentence(tag: re.Match[str]) -> bool:
    """Tell whether words run on around a tag, as in a summary of a talk about such tags."""
    before, after = _around(tag)
    goes_on = re.match(r" ?[a-z\u4e00-\u9fff]|[,.;)，。\"]", after)
    return bool(goes_on and re.search(r"[\w,(/>，、…] ?\Z", before))


def _around(tag: re.Match[str]) -> tuple[str, str]:
    start, end = tag.span()
    return tag.string[max(start - 2, 0) : start], tag.string[end : end + 2]


def cut_short(error: Exception) -> AIMessage | None:
    """Return the unfinished answer for which OpenAI's client raised, if that is what it did."""
    if not (choices := getattr(getattr(error, "completion", None), "choices", None)):
        return None
    stopped = {"finish_reason": "length"}
    return AIMessage(choices[0].message.content or "", response_metadata=stopped)


def is_complete(answer: object) -> bool:
    """Tell whether a model ended its answer itself, and no limit, filter or fault did."""
    if not isinstance(answer, BaseMessage):
        return True
    fields = answer.additional_kwargs | answer.response_metadata
    if fields.get("refusal") or fields.get("incomplete_details") or fields.get("done") is False:
        return False
    reasons = [value for name, value in fields.items() if _STOP_FIELD.fullmatch(name)]
    return all(
        _COMPLETED.fullmatch(reason.rpartition(".")[2])
        for reason in reasons
        if isinstance(reason, str)
    )
