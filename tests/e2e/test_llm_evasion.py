"""No way of asking a language model, or of leaving, gets its tokens for less."""

import threading
import time

import pytest

from harness import Reply, wait_until
from harness.models import event
from harness.waiting import PATIENCE_S
from test_llm import (CHAT, LOTS, PRICES, ask, config, gate, leave_a_prompt_stream, model, open_stream, owed,
                      pause_after, remaining, spent)

__all__ = ["gate", "model"]
RESPONSES = "/v1/responses"


def outlast_the_grace(weir, connect, model, gate):
    """Returns once a stream that was left after all the others has been broken off."""
    model.deliver, served = pause_after(1 + 5, gate), list(model.served)
    key = leave_a_prompt_stream(weir, connect, 5)
    wait_until(lambda: spent(weir, key)["tokens"] < 1000, "a stream to be broken off")
    model.served[:] = served


def test_leaving_does_not_avoid_the_charge_for_what_the_body_does_not_show(gateway, model, connect, gate):
    weir, model.deliver = gateway(config(workers=1)), pause_after(3 + 5, gate)
    for members in [{"previous_response_id": "resp_0"}, {"conversation": "conv_0"}, {"conversation": {"id": "conv_0"}},
                    {"input": [{"content": [{"type": "input_file", "file_id": "file_0"}]}]}, {"background": True},
                    {"input": [{"type": "item_reference", "id": "msg_0"}]}, {"tools": [{"type": "web_search"}]},
                    {"reasoning": {"effort": "high"}}, {"prompt": {"id": "pmpt_0"}}, {"prediction": {"content": "a"}},
                    {"input": [{"content": [{"image_url": "https://example.com/a.png"}]}]}]:
        open_stream(weir, connect, lambda seen: b'" hi"' in seen, RESPONSES, {"X-Input": 200_000}, **members).close()
    outlast_the_grace(weir, connect, model, gate)
    assert spent(weir)["output_tokens"] == 11 * 1000
    gate.set()
    wait_until(lambda: spent(weir) == owed(model.served), "the whole charge")


@pytest.mark.parametrize("sign", [pytest.param("silence", marks=pytest.mark.slow), {"item": {"type": "reasoning"}},
                                  {"content_block": {"type": "thinking"}}])
def test_leaving_does_not_avoid_the_charge_for_reasoning_that_nobody_asked_for(gateway, model, connect, gate, sign):
    has_begun = threading.Event()

    def reason_first(pieces):
        yield b": begun\n\n"
        has_begun.wait(PATIENCE_S)  # so that the gateway's clock sees all of the silence
        if sign == "silence":
            time.sleep(2.1)
        else:
            yield event(sign)
        yield from pause_after(4, gate)(pieces)

    def has_output(seen):
        if b"begun" in seen:
            has_begun.set()
        return b'" hi"' in seen
    weir, model.deliver = gateway(config(workers=1)), reason_first
    open_stream(weir, connect, has_output, headers={"X-Output": 900, "X-Hidden": 890}).close()
    outlast_the_grace(weir, connect, model, gate)
    assert spent(weir)["tokens"] == 1100
    gate.set()
    wait_until(lambda: spent(weir) == owed(model.served), "the whole charge")


@pytest.mark.slow
def test_leaving_stops_a_model_that_took_a_second_to_begin_and_pays_for_that_time(gateway, model, connect, gate):
    def wait_first(pieces):
        yield b": begun\n\n"
        time.sleep(0.75)
        yield from pause_after(1 + 5, gate)(pieces)
    weir, model.deliver = gateway(config()), wait_first
    open_stream(weir, connect, lambda seen: seen.count(b'" hi"') == 5).close()
    wait_until(lambda: spent(weir)["output_tokens"] < 1000, "the stream to be broken off")
    assert 5 + 45 <= spent(weir)["output_tokens"] <= 5 + 175


def test_a_slow_stream_that_ends_with_no_output_is_charged_none(gateway, model):
    def filter_it_all(_):
        time.sleep(0.3)
        yield event({"choices": [{"index": 0, "delta": {}, "finish_reason": "content_filter"}]})
        yield event({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 0}})
    weir, model.deliver = gateway(config()), filter_it_all
    ask(weir, stream=True, reasoning_effort="high")
    assert spent(weir)["tokens"] == 9


@pytest.mark.parametrize("stream", [False, True])
def test_outlasting_the_timeout_does_not_avoid_the_charge_for_the_output(gateway, upstream, gate, stream):
    def think(request):
        gate.wait()
    weir = gateway(config(timeouts={"response": "1s"}))
    upstream.handler = think
    assert ask(weir, stream=stream).status == 504
    assert spent(weir)["output_tokens"] == 50


@pytest.mark.parametrize("name", ["image_url", "data"])
def test_text_does_not_pass_for_an_image(gateway, model, name):
    weir = gateway(config())
    tools = [{"function": {"parameters": {name: "word_" * 80_000}}}]
    assert LOTS - remaining(ask(weir, stream=True, tools=tools))["input_tokens"] > 100_000
    before = spent(weir)["input_tokens"]
    image = [{"content": [{"image_url": {"url": "data:image/png;base64," + "A" * 400_000}}]}]
    assert LOTS - before - remaining(ask(weir, stream=True, messages=image))["input_tokens"] < 1600


def test_encoded_bytes_are_not_reserved_as_text(gateway, model):
    weir, blob = gateway(config()), "A" * 100_000

    def reserved(**members):
        key = weir.issue_key()
        return LOTS - remaining(ask(weir, key, stream=True, **members))["input_tokens"]
    for name in "result", "encrypted_content", "encrypted_stdout", "signature", "fingerprint":
        assert 1500 < reserved(input=[{name: blob}]) < 1600
    assert reserved(tools=[{"input_image_mask": {"image_url": blob}}], images=[{"image_url": blob}]) < 3100
    assert reserved(input=[{"signature": "A" * 400}]) < 200
    assert reserved(input=[{"result": "some text " * 10_000}]) > 25_000
    assert reserved(tools=[{"input_image_mask": {}, "parameters": {"container": {"data": blob}}}]) > 25_000


def test_a_maximum_that_the_server_disregards_does_not_cap_the_charge(gateway, model, connect, gate):
    weir, model.deliver = gateway(config()), pause_after(1 + 5, gate)
    key = leave_a_prompt_stream(weir, connect, 5, max_tokens=None, max_output_tokens=1)
    wait_until(lambda: spent(weir, key)["output_tokens"] == 5, "what was generated to be charged")


@pytest.mark.parametrize("path", ["/v1/batches", "/v1/messages/batches", "/v1/%62atches", "/v1/fine_tuning/jobs",
                                  "/v1/realtime/client_secrets", "/v1/threads/runs", "/v1/%2562atches",
                                  "/v1/fine_tuning;v=1/jobs", "/v1/Batches"])
def test_work_that_no_answer_counts_is_refused_unless_its_route_says_off(gateway, upstream, path):
    weir = gateway(config())
    for refused in ask(weir, path=path), weir.post(path, json={}), weir.post(path):
        assert refused.status == 400 and "cannot be counted" in refused.json()["error"]["message"]
    assert not upstream.requests and weir.get(path).status == 200
    weir.reload(config(routes=[{"match": "/v1/*", "llm": "off"}]))
    assert ask(weir, path=path).status == 200


def test_a_background_response_must_name_the_maximum_that_it_is_charged(gateway, upstream):
    weir = gateway(config())
    upstream.answer(Reply(json={"status": "queued", "usage": None}))
    assert "max_output_tokens" in ask(weir, path=RESPONSES, background=True).json()["error"]["message"]
    assert remaining(ask(weir, path=RESPONSES, background=True, max_output_tokens=900))["output_tokens"] == LOTS - 900


@pytest.mark.parametrize("path", ["/v1/chat/%63ompletions", "/v1/messages/../chat/%2563ompletions"])
def test_a_respelled_path_is_still_asked_for_its_usage(gateway, upstream, path):
    ask(gateway(config()), path=path, stream=True, input="a decoy")
    assert b'"include_usage":true' in upstream.requests[0].body


def test_a_path_does_not_pass_for_one_that_is_free(gateway, upstream):
    assert ask(gateway(config()), path=f"{CHAT};/messages/count_tokens", model="unpriced").status == 400


@pytest.mark.parametrize("stream", [False, True])
def test_iterations_and_writes_for_an_hour_are_charged(gateway, upstream, stream):
    weir = gateway(config(prices={"big": PRICES["big"] | {"cache_write": 3}}))
    last = {"input_tokens": 100, "output_tokens": 10, "cache_creation_input_tokens": 30,
            "cache_creation": {"ephemeral_5m_input_tokens": 10, "ephemeral_1h_input_tokens": 20}}
    usage = last | {"iterations": [{"input_tokens": 180_000, "output_tokens": 3000, "type": "compaction"},
                                   last | {"type": "message"}]}
    events = event({"message": {"usage": last}}) + event({"usage": usage}) * 2
    upstream.answer(Reply(body=events, headers={"Content-Type": "text/event-stream"}) if stream
                    else Reply(json={"usage": usage}))
    ask(weir, path="/v1/messages", stream=stream)
    assert spent(weir) == {"input_tokens": 180_130, "output_tokens": 3010, "tokens": 183_140,
                           "money": 180_100 * 2.5 + 10 * 3 + 20 * 5 + 3010 * 10}
