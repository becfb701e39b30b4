"""Refusals, printed reasoning, stop reasons and limits, in each provider's words."""

import base64
import io
import logging

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.messages import AIMessage, HumanMessage
from langchain_ollama import ChatOllama
from PIL import Image
from pydantic import BaseModel, Field

from langmem_rolling.messages.providers.answers import answer_text, is_complete
from langmem_rolling.messages.providers.limits import Calibration, input_limit, prompt_tokens
from langmem_rolling.messages.providers.media import ImagePrices, media_tokens
from langmem_rolling.messages.providers.refusals import is_overflow, is_too_many_bytes
from tests.support.chats import chat
from tests.support.providers import CompletionsServer, Say, png
from tests.support.providers.agents import CONFIG


def refusal(words, status=400):
    error = Exception(
        f"Error code: {status} - {{'message': {words!r}, 'type': 'invalid_request_error'}}"
    )
    error.status_code = status
    return error


@pytest.mark.parametrize(
    "words",
    [
        "prompt is too long: 2000 tokens > 900 maximum",
        "input length and `max_tokens` exceed context limit: 800 + 400 > 900",
        "Input is too long for requested model.",
        "Your input exceeds the context window of this model.",
        "This model's maximum context length is 900 tokens.",
        "This model's maximum prompt length is 900 but the request contains 2000 tokens.",
        "The input token count (2000) exceeds the maximum number of tokens allowed (900).",
        "request (2000 tokens) exceeds the available context size (900 tokens)",
        "Range of input length should be [1, 900]",
        "Prompt exceeds max length",
        "Please reduce the length of the messages or completion",
        "prompt too long; exceeded max context length by 1100 tokens",
        "prompt token count of 2000 exceeds the limit of 900",
        "Your request exceeded model token limit: 900",
        "invalid params, context window exceeds limit",
        "Prompt contains 2000 tokens, too large for model with 900 maximum context length",
        "The number of tokens to keep from the initial prompt is greater than the context length",
        "`inputs` tokens + `max_new_tokens` must be <= 900. Given: 2000 `inputs` tokens",
        "too many tokens: total number of tokens in the prompt cannot exceed 900",
        "The prompt has 2000 tokens, but the model takes at most 900",
        "Invalid 'messages[3].content': string too long.",
        "model_context_window_exceeded",
        "Too many input tokens. Max input tokens: 900, request input token count: 2000",
        "Malformed input request: expected maxLength: 900, actual: 2000",
        "the input token count is 2000 but model only supports up to 900",
        "max_tokens must be at least 1, got -1100.",
        "n_keep: 2000 >= n_ctx: 900",
        "Input is over the model's token limit",
        "Context window is full",
        "Your message is too long",
        "Prompt is too long. See the page on rate limits",
        "token数量超过上限",
        "Prompt 超长",
        "输入长度超过了模型的上限",
        "输入token数大于模型上限",
        "Input length 2000 is above the limit",
        "Input contains 2000 tokens; the limit is 900.",
        "Insufficient context space for the prompt",
        "Oversized prompt",
    ],
)
def test_an_overflow_is_known_by_its_kind(words):
    assert is_overflow(refusal(words))
    assert not is_too_many_bytes(refusal(words))


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("", 413),
        ("Request payload size exceeds the limit: 20971520 bytes.", 400),
        ("messages.0.content.1.image.source.base64: image exceeds 5 MB maximum", 400),
        ("too many images and documents: 21 + 0 > 20", 400),
        ("A maximum of 100 PDF pages may be provided.", 400),
        ("Exceeded maximum number of images (50) allowed in the request.", 400),
        ("This model only supports one image per message", 400),
    ],
)
def test_a_refusal_for_bytes_or_attachments(words, status):
    assert is_too_many_bytes(refusal(words, status))
    assert is_overflow(refusal(words, status))


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("This request would exceed your limit of 30,000 input tokens per minute", 429),
        ("Too many tokens, please wait before trying again.", 400),
        ("You exceeded your current quota of tokens", 400),
        ("context deadline exceeded", 500),
        ("The request took too long to process", 500),
        ("Daily token limit reached", 400),
        ("The maximum tokens you requested exceeds the model limit of 4096", 400),
        ("max_tokens: Input should be less than or equal to 8192", 422),
        ("max_tokens: 9000 > 8192, which exceeds the maximum number of output tokens", 400),
        ("max_tokens is too large: this model supports at most 4096 completion tokens", 400),
        ("`max_tokens` must be greater than `thinking.budget_tokens`", 400),
        (
            "Invalid 'messages[1].tool_calls[0].id': string too long. Expected maximum length 40",
            400,
        ),
        ("Invalid 'tools': array too long. Expected an array with maximum length 128", 400),
        ("messages: text content blocks must be non-empty", 400),
        ("The token has exceeded its lifetime", 401),
        ("The server had an error.", 500),
    ],
)
def test_what_a_smaller_window_would_not_mend(words, status):
    assert not is_overflow(refusal(words, status))


@pytest.mark.parametrize(
    "form",
    [
        "<think>Hmm.</think>{}",
        "Hmm.\n</think>\n\n{}",
        "Hmm. </think> {}",
        "<Thinking>Hmm.</Thinking>\n<thinking>More.</thinking>{}",
        "[THINK]Hmm.[/THINK]{}",
        "<seed:think>Hmm.</seed:think>{}",
        "Hmm.\n</think>\nMore.\n</think>\n{}",
        "Hmm, 'beans'</think>{}",
        "<think>Hmm, I end with `</think>`.</think>{}",
        "<think>Hmm.</think>{}\n<think>And yet",
        "◁think▷Hmm.◁/think▷{}",
        "<think>Hmm.</think>\n<answer>{}</answer>",
        "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>final<|message|>{}",
        "analysisHmm.assistantfinal{}",
        "<longcat_think>Hmm.</longcat_think>{}",
        "<think_never_used_51bce>Hmm.</think_never_used_51bce>{}",
        "<|START_THINKING|>Hmm.<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
        "<|begin_of_thought|>Hmm.<|end_of_thought|>{}",
        "<思考>嗯</思考>{}",
        "Hmm.\n[BEGIN FINAL RESPONSE]\n{}\n[END FINAL RESPONSE]",
        "{}\n<thinking>Hmm.</thinking>",
        "Hmm, I was given `<think>`.\n</think>{}",
    ],
)
def test_printed_reasoning_is_no_part_of_an_answer(form):
    assert answer_text(AIMessage(form.format("Ming grows beans."))) == "Ming grows beans."


def test_reasoning_in_mid_answer_costs_none_of_the_answer():
    assert answer_text("Beans.\n<think>Hmm.</think>Peas.") == "Beans.\nPeas."


@pytest.mark.parametrize("say", [Say('{"name": "Runner bean"}'), Say('{"na', cut_short=True)])
def test_an_answer_that_is_too_long_to_parse_is_no_overflow(opening, open_memory, say):
    class Seed(BaseModel):
        name: str = Field(max_length=4)

    server, memory = opening(CompletionsServer()), open_memory()
    server.reply = lambda request: say
    memory.add(chat(10), thread_id="t", user_id="ming")
    options = {"response_format": ProviderStrategy(Seed), "middleware": [memory.middleware()]}
    with pytest.raises(Exception, match=" parse "):
        create_agent(server.chat(), **options).invoke({"messages": "Which seed?"}, CONFIG)
    assert len(server.requests) == 1


def test_reasoning_that_never_ends_leaves_no_answer():
    assert answer_text("<thinking>Hmm, so the user") == ""


@pytest.mark.parametrize("answer", ['"Beans" are grown.', "the beans are grown.", "豆子已播種。"])
def test_a_closing_tag_alone_ends_reasoning_whatever_follows(answer):
    assert answer_text(f"Hmm.</think>{answer}") == answer_text(f"Hmm.\n</think> {answer}") == answer


@pytest.mark.parametrize(
    "text",
    ["Ming strips `</think>`.", "Ming asked why </think> is printed.", "小明問</think>是什麼。"],
)
def test_an_answer_may_speak_of_the_tags(text):
    assert answer_text(text) == answer_text(f"<think>Hmm.</think>{text}") == text


@pytest.mark.parametrize(
    ("metadata", "complete"),
    [
        ({}, True),
        ({"finish_reason": "STOP"}, True),
        ({"finish_reason": "stopstop"}, True),
        ({"finish_reason": "COMPLETE"}, True),
        ({"stopReason": "end_turn"}, True),
        ({"status": "completed", "incomplete_details": None}, True),
        ({"finish_reason": "content_filter"}, False),
        ({"finish_reason": "RECITATION"}, False),
        ({"finish_reason": "model_length"}, False),
        ({"finish_reason": "insufficient_system_resource"}, False),
        ({"stop_reason": "refusal"}, False),
        ({"stop_reason": "pause_turn"}, False),
        ({"stopReason": "guardrail_intervened"}, False),
        ({"status": "incomplete"}, False),
        ({"done_reason": "length"}, False),
        ({"done": False}, False),
        ({"completionReason": "LENGTH"}, False),
    ],
)
def test_only_an_answer_that_the_model_ended_is_complete(metadata, complete):
    assert is_complete(AIMessage("Beans.", response_metadata=metadata)) is complete


def test_ollama_reads_its_context_less_its_answer():
    model = ChatOllama(model="m", base_url="http://127.0.0.1:9", num_ctx=4_000)
    assert input_limit(model) == input_limit(model.with_retry()) == 3_500
    assert input_limit(model.bind(options={"num_ctx": 2_000, "num_predict": 100})) == 1_900


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        ({"content": [{"type": "reasoning"}, {"type": "text", "text": "Hi"}]}, 900),
        ({"content": [{"type": "web_search_call"}, {"type": "text", "text": "Hi"}]}, None),
        ({"content": "Hi", "response_metadata": {"grounding_metadata": {"queries": ["a"]}}}, None),
    ],
)
def test_usage_counts_only_where_the_provider_fetched_nothing(fields, tokens):
    usage = {"input_tokens": 900, "output_tokens": 1, "total_tokens": 901}
    assert prompt_tokens(AIMessage(**fields, usage_metadata=usage)) == tokens


def test_one_odd_count_is_forgotten_at_the_next_ordinary_one():
    odd = Calibration().after(1_000, 5_000, 2_000)
    assert (odd.lowered(2_000), odd.after(900, 900, 2_000).lowered(2_000)) == (1_000, 2_000)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("PNG", {}), ("JPEG", {}), ("GIF", {}), ("WEBP", {}), ("WEBP", {"lossless": True})],
)
def test_an_image_costs_a_token_for_each_of_claudes_patches(kind, options):
    Image.new("RGB", (1_400, 1_120)).save(file := io.BytesIO(), kind, **options)
    block = {"type": "image", "base64": base64.b64encode(file.getvalue()).decode()}
    assert media_tokens(block, len, ImagePrices()) == 50 * 40


def test_attachments_that_fit_stay_and_the_rest_leave_a_note_and_a_warning(open_memory, caplog):
    small, large = ({"type": "image", "base64": png(side, side)} for side in (100, 3_000))
    question = HumanMessage([{"type": "text", "text": "Compare them."}, large, small])
    with caplog.at_level(logging.WARNING):
        (sent,) = open_memory().prepare(question, thread_id="t").messages
    note = "[image left out, as there is no room; the whole is at archive:1]"
    assert sent.content == [{"type": "text", "text": f"Compare them.\n{note}"}, small]
    assert "1 of the newest message's attachments don't fit" in caplog.text
