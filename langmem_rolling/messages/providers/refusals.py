"""Why a provider refused a request, where sending less would help.

Few providers give a code for it, and each has its own sentence. So an error is read for its parts:
something that is sent, and a word for there being too much of it.
"""

import re

from langchain_core.exceptions import ContextOverflowError

_READ = 5_000
_SENT = (
    r"\b(?:prompts?|inputs?|context|ctx|messages?|conversation|history|text|tokens?|seq(?:uence)?"
    r"|request|payload)\b|输入|輸入|上下文|提示词|提示詞|请求|請求|文本|对话|對話|消息|訊息"
)
_TOO_MUCH = (
    r"too (?:long|large|big|small|much|many(?: \w+){0,2} (?:tokens|bytes))|exceed|overflow|surpass"
    r"|(?:longer|larger|bigger|higher|greater|more|fewer|less|shorter) than|oversize"
    r"|\b(?:over|above|beyond|outside) the|limit (?:hit|(?:is|of) \d)|\bonly \d+ tokens"
    r"|(?:insufficient|not enough) (?:context|space|room)"
    r"|\b(?:above|up to|maximum of) \d|\d(?: tokens)? >|must (?:be|have) <|at most|range of"
    r"|no room|(?:not|n't) fit|is full|out of context|reached|reduce|shorten|tokens, but"
    r"|max(?:imum)? (?:\w+ )?(?:length|size|window)(?: is| of|:)|got -\d"
    r"|超长|超長|过长|過長|太长|太長|超过|超過|超出|超限|大于|大於"
)
_SIZE = (
    r"\b(?:long|longer|large|big|len|length|size|oversized?|window|tokens?|context|ctx)\b"
    r"|长|長|上下文|大小"
)
_PLAINLY_THE_PROMPT = (
    r"(?:prompt|input) (?:is )?too long|context (?:length|window|size|budget)"
    # vLLM gives the answer what the prompt leaves, and then refuses that for being negative.
    r"|max tokens must be at least \d+, got -"
)
_OTHER_LIMIT = (
    r"rate limit|quota|per (?:min|sec|hour|day)|\b[rt]p[md]\b|too many requests|throttl|billing"
    r"|credit|balance|budget|deadline|time ?out|timed out|please wait|retries|recursion|call limit"
    r"|daily|weekly|monthly|usage limit|concurren|t(?:ook|ak\w+) too long"
    r"|频率|頻率|限流|余额|餘額|配额|配額"
)
_ANSWER_LIMIT = (
    r"\bmax (?:new |output |completion )?tokens\b|\b(?:output|completion) tokens\b"
    r"|tokens you requested"
)
_PROMPT_ITSELF = r"\b(?:prompt|inputs?|context|messages|conversation|tokens in)\b"
_ONE_FIELD = r"\b(?:names?|ids?|descriptions?|schema|stop sequences?|metadata|temperature)\b['\"`]"
_BYTES = (
    r"(?:request|payload|entity|body|content)(?: \w+){0,2} too (?:large|big)"
    r"|(?:payload|body|request) size|\d ?(?:[km]i?b|bytes)\b|too many(?: \w+){0,2} bytes"
)
_TOO_MANY_ATTACHMENTS = (
    r"too (?:many|much) (?:images|media|documents|files)"
    r"|(?:maximum of|at most|more than|up to|only(?: \w+)?) (?:\d+|one) (?:pdf )?"
    r"(?:image|document|page|file)|max(?:imum)? number of (?:image|document|page|file)"
    r"|\b(?:image|pdf|document|file)s?\b.{0,40}(?:exceed|too (?:large|big))"
)
_THINKING = r"(?=.*(?:thinking|reasoning ?content))(?=.*(?:signature|bound to|modified|mismatch))"
# Refusals of any kind have these, which say nothing of what was too large.
_BOILERPLATE = r"(?:invalid|bad) ?request(?: error)?|request id|['\"]message['\"]|input should be"
_NOT_ABOUT_SIZE = (401, 402, 403, 404, 408, 429, 504)


def is_overflow(error: BaseException) -> bool:
    """Tell whether a provider refused a request for its size, in tokens or in bytes."""
    if is_too_many_bytes(error):
        return True
    text = _text_of(error)
    if _is_of_another_kind(status_of(error), text):
        return False
    if isinstance(error, ContextOverflowError):
        return True
    if _has(_PLAINLY_THE_PROMPT, text) and _has(_TOO_MUCH, text):
        return True
    if _has(_OTHER_LIMIT, text) or _has(_ONE_FIELD, text):
        return False
    if _has(_ANSWER_LIMIT, text) and not _has(_PROMPT_ITSELF, text):
        return False
    return _has(_SENT, text) and _has(_TOO_MUCH, text) and _has(_SIZE, text)


def is_too_many_bytes(error: BaseException) -> bool:
    """Tell whether a request was refused for its bytes or its attachments, not for its tokens."""
    status, text = status_of(error), _text_of(error)
    if _is_of_another_kind(status, text):
        return False
    is_over = _has(_BYTES, text) and _has(_TOO_MUCH, text) and not _has(_OTHER_LIMIT, text)
    return status == 413 or is_over or _has(_TOO_MANY_ATTACHMENTS, text)


def is_stale_thinking(error: BaseException) -> bool:
    """Tell whether Claude refused a thinking block because what precedes it has changed."""
    return status_of(error) in (400, None) and bool(re.match(_THINKING, _text_of(error), re.DOTALL))


def is_about_caching(error: BaseException) -> bool:
    """Tell whether a request was refused for its cache marks, as a proxy or an old model may."""
    return status_of(error) in (400, 403, 422) and _has(r"cach(?:e|ing)", _text_of(error))


def status_of(error: BaseException) -> int | None:
    """Return an error's HTTP status, wherever its client keeps it."""
    for cause in filter(None, (error, error.__cause__)):
        response = getattr(cause, "response", None)
        found = [getattr(holder, "status_code", None) for holder in (cause, response)]
        found.append(getattr(cause, "code", None))
        if isinstance(response, dict):
            found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
        if status := next((x for x in found if isinstance(x, int) and 400 <= x < 600), None):
            return status
    return None


def _is_of_another_kind(status: int | None, text: str) -> bool:
    """A client that can't parse an answer may call it too long, but its request was accepted."""
    return status in _NOT_ABOUT_SIZE if status else _has(r"\bpars(?:e|ing)\b", text)


def _text_of(error: BaseException) -> str:
    """Return an error's words. Codes such as `context_length_exceeded` become words too."""
    text = f"{error} {getattr(error, 'body', None) or ''}"[:_READ]
    text = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|_", " ", text).lower()
    return re.sub(_BOILERPLATE, "", text)


def _has(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.ASCII) is not None
