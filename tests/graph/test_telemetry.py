"""What OpenTelemetry's SDK receives, and what LangChain's callbacks are told of our model calls."""

import threading
import time
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from opentelemetry import metrics, trace
from opentelemetry.sdk import metrics as sdk_metrics
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from langmem_rolling import OwnershipError
from langmem_rolling.storage import threads
from langmem_rolling.storage.connect import connect
from tests.support.chats import chat
from tests.support.memories import summariser

IDS = {"thread_id": "secret thread", "user_id": "secret user"}
NODES = ["archive", "check_tokens", "summarize_and_trim", "retrieve"]
USAGE = {"input_tokens": 70, "output_tokens": 5, "total_tokens": 75}


@pytest.fixture(scope="module")
def sdk():
    """A process can set its providers only once."""
    spans, kinds = InMemorySpanExporter(), (sdk_metrics.Counter, sdk_metrics.Histogram)
    reader = InMemoryMetricReader(dict.fromkeys(kinds, AggregationTemporality.DELTA))
    (tracing := TracerProvider()).add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(tracing)
    metrics.set_meter_provider(sdk_metrics.MeterProvider([reader]))
    yield spans, reader
    spans.shutdown()


@pytest.fixture
def seen(sdk):
    spans, reader = sdk
    spans.clear()
    reader.get_metrics_data()

    def sums():
        """Return each metric's sum since the last call, by its name and its labels' values."""
        data = reader.get_metrics_data()
        assert "secret" not in data.to_json() + "".join(s.to_json() for s in finished())
        return {
            (metric.name.removeprefix("langmem_rolling."), *point.attributes.values()): (
                point.sum if hasattr(point, "sum") else point.value
            )
            for scope in data.resource_metrics[0].scope_metrics
            for metric in scope.metrics
            for point in metric.data.data_points
        }

    finished = spans.get_finished_spans
    return SimpleNamespace(spans=finished, sums=sums)


@pytest.mark.parametrize("is_async", [False, True])
async def test_each_node_has_a_span_with_its_own_calls_inside(open_memory, seen, is_async):
    def summarise(messages):
        with tracer.start_as_current_span("provider"):
            return "A secret summary."

    async def asummarise(messages):
        return summarise(messages)

    tracer = trace.get_tracer("app")
    memory = open_memory(summarizer=RunnableLambda(summarise, asummarise))
    said = [*chat(20), "A secret?"]
    with tracer.start_as_current_span("request"):
        await memory.aprepare(said, **IDS) if is_async else memory.prepare(said, **IDS)
    names = {span.context.span_id: span.name for span in seen.spans()}
    assert {span.name: names[span.parent.span_id] for span in seen.spans() if span.parent} == {
        **{f"langmem_rolling.{node}": "request" for node in NODES},
        "provider": "langmem_rolling.summarize_and_trim",
    }
    assert seen.sums()["compactions", "model"] == 1


def test_a_failed_node_gives_its_errors_type_and_not_its_text(memory, seen):
    memory.prepare("Mine.", **IDS)
    with pytest.raises(OwnershipError):
        memory.prepare("Theirs.", thread_id=IDS["thread_id"], user_id="secret other")
    assert seen.spans()[-1].status.description == "OwnershipError"
    assert seen.sums()["window.cuts",] == 0


def test_windows_recall_and_cuts_are_measured(memory, seen):
    memory.add("The locker code is 4417.", thread_id="old", user_id=IDS["user_id"])
    memory.add("Lunch was good.", thread_id="older", user_id=IDS["user_id"])
    window = memory.prepare("What is the locker code?", **IDS)
    sums = seen.sums()
    assert sums["window.tokens",] == pytest.approx(window.tokens, rel=0.2)
    assert (sums["recall.excerpts",], sums["window.cuts",]) == (len(window.recalled), 0)
    assert window.recalled
    memory.prepare("word " * 5_000, **IDS)
    assert seen.sums()["window.cuts",] == 1


def test_the_memorys_own_tokens_are_counted(open_memory, seen):
    def model(messages):
        calls["extract_facts" if "lasting facts" in messages[0].text else "summarise"] += 1
        return AIMessage('{"facts": []}', usage_metadata=USAGE)

    calls = Counter()
    open_memory(RunnableLambda(model)).prepare([*chat(20), "Next?"], **IDS)
    assert {key[1:]: n for key, n in seen.sums().items() if key[0] == "model.tokens"} == {
        (purpose, kind): calls[purpose] * USAGE[f"{kind}_tokens"]
        for purpose in ("summarise", "extract_facts")
        for kind in ("input", "output")
    }


def test_a_failing_summariser_shows_as_an_extractive_compaction(open_memory, seen):
    def fail(messages):
        raise ConnectionError("secret")

    memory = open_memory(summarizer=fail)
    memory.add(chat(20), **IDS)
    memory.compact(IDS["thread_id"])
    sums = seen.sums()
    assert sums["compactions", "extractive"] == 1
    assert ("call.duration", "summarise", "ConnectionError") in sums


def test_a_wait_for_another_writer_is_measured(memory, database, seen):
    memory.add("One.", **IDS)
    waiter = threading.Thread(target=lambda: memory.add("Two.", **IDS))
    with closing(connect(database)) as other, other.write() as session:
        threads.locked(session, threads.find(session, IDS["thread_id"]))
        waiter.start()
        time.sleep(0.5)
    waiter.join()
    assert seen.sums()["lock.wait",] > 0


@pytest.mark.parametrize("is_async", [False, True])
async def test_the_memorys_model_calls_name_their_user_and_thread(open_memory, is_async):
    class Spend(BaseCallbackHandler):
        def on_chat_model_start(self, *_, name, metadata, **__):
            calls.add((name, metadata["user_id"], metadata["thread_id"]))

    calls = set()
    memory, said = open_memory(summariser(callbacks=[Spend()])), [*chat(20), "Next?"]
    await memory.aprepare(said, **IDS) if is_async else memory.prepare(said, **IDS)
    assert calls == {
        (f"langmem_rolling.{purpose}", IDS["user_id"], IDS["thread_id"])
        for purpose in ("summarise", "extract_facts")
    }
