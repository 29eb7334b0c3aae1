"""A language model's API is limited by its real tokens and money."""

import gzip
import json
import random
import re
import subprocess
import threading
import time
from datetime import datetime, timezone

import pytest

from harness import ROOT, Reply, in_parallel, wait_until
from harness.models import ENDPOINTS, Model

PRICES = {"big": {"input": 2.5, "cached_input": 1.25, "cache_write": 3.125, "output": 10},
          "small-*": {"input": 0.15, "output": 0.6}, "small-dear-*": {"input": 100, "output": 100}}
LOTS = 10**9
UNITS = ["tokens", "input_tokens", "output_tokens"]
COUNTERS = {unit: {"fixed_window": f"{LOTS}/year", "counts": unit} for unit in UNITS} | {
    "money": {"fixed_window": f"{LOTS // 10**6}/year", "counts": "money"}}
CHAT = "/v1/chat/completions"


def config(limits=COUNTERS, **more):
    return {"llm": "openai", "prices": PRICES, "tiers": {"only": limits},
            "routes": [{"match": "/v1/messages/*", "llm": "anthropic"}]} | more


def tokens(rate, **more):
    return {"tokens": {"fixed_window": f"{rate}/year", "counts": "tokens"} | more}


def ask(weir, key=None, path=CHAT, headers=(), **members):
    members = {"model": "big", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 50} | members
    return weir.post(path, key=key, headers=headers, json={name: it for name, it in members.items() if it is not ...})


def remaining(response):
    return {name: int(left) for name, left in re.findall(r'"(\w+)";r=(\d+)', response.headers["RateLimit"])}


def spent(weir, key=None):
    return {name: LOTS - left for name, left in remaining(weir.get("/v1/models", key=key)).items()}


def millionths(usage):
    """In thousandths of a price, so that it is all whole numbers."""
    prices = (2500, 1250, 3125, 10000) if usage.model == "big" else (150, 150, 150, 600)
    counts = (usage.input - usage.cached - usage.written, usage.cached, usage.written, usage.output)
    return -(-sum(price * count for price, count in zip(prices, counts)) // 1000)


def owed(served):
    return {"tokens": sum(usage.total for usage in served), "input_tokens": sum(usage.input for usage in served),
            "output_tokens": sum(usage.output for usage in served), "money": sum(map(millionths, served))}


@pytest.fixture
def model(upstream):
    upstream.handler = Model()
    return upstream.handler


@pytest.fixture
def gate(cleanup):
    opened = threading.Event()
    cleanup.callback(opened.set)
    return opened


def pause_after(count, gate):
    def deliver(pieces):
        yield from pieces[:count]
        gate.wait()
        yield from pieces[count:]
    return deliver


def open_stream(weir, connect, until, path=CHAT, headers=(), **members):
    connection = connect(weir)
    connection.send(weir.encode("POST", path, headers=headers, json={
        "model": "big", "messages": [{"content": "x" * 393}], "max_tokens": 1000, "stream": True} | members))
    seen = b""
    while not until(seen):
        piece = connection.socket.recv(65536)
        assert piece
        seen += piece
    return connection


def unseen_since(began):
    """The most that a cut stream is charged for the silence before its first output."""
    return max(0, time.monotonic() - began - 0.24) * 100


def leave_a_prompt_stream(weir, connect, words, path=CHAT, **members):
    """Leaves a stream after so many words, and returns its key. One that was slow to begin does not count."""
    def attempt():
        key, began = weir.issue_key(), time.monotonic()
        with open_stream(weir, connect, lambda seen: seen.count(b'" hi"') == words, path,
                         {"Authorization": f"Bearer {key}"}, **members):
            return not unseen_since(began) and key
    return wait_until(attempt, "a stream that begins at once")


def sdks(weir, key, *steps):
    done = subprocess.run(["node", ROOT / "tests/e2e/node/llm_sdks.mjs", weir.url, key, *steps], text=True,
                          stdout=subprocess.PIPE, check=True, timeout=120)
    return dict(zip(steps, map(json.loads, done.stdout.splitlines()), strict=True))


# The real SDKs

def test_the_sdks_work_and_are_charged_what_the_upstream_counts(gateway, upstream, model):
    weir = gateway(config(upstream={"url": upstream.url, "set_headers": {"Authorization": "Bearer sk-the-providers"}}))
    key = weir.issue_key()
    got = sdks(weir, key, "chat", "chatStream", "chatStreamWithUsage", "response", "responseStream", "embedding",
               "message", "messageStream", "models")
    assert [step for step in got.values() if "error" in step] == []
    assert got["chatStream"]["answer"]["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "look"
    assert "usage" not in got["chatStream"]["answer"]
    assert got["chatStreamWithUsage"]["answer"]["usage"]["total_tokens"] == 150
    assert got["messageStream"]["answer"]["content"] == got["message"]["answer"]["content"]
    assert len(model.served) == 8 and spent(weir, key) == owed(model.served)
    assert not any(key in str(request.headers.items()) or "org-of" in str(request.headers.items())
                   for request in upstream.requests)


def test_the_sdks_show_the_cause_and_do_not_sleep_for_a_month(gateway, upstream, model):
    weir = gateway(config({"spend": {"fixed_window": "0.002/year", "counts": "money"}}, auth="required"))
    got = sdks(weir, weir.issue_key(), "unpriced", "response", "response", "response", "chat", "message")
    assert got["unpriced"]["error"] == "BadRequestError" and "no price" in got["unpriced"]["message"]
    assert (got["response"]["error"], got["response"]["code"]) == ("RateLimitError", "insufficient_quota")
    assert "Over the limit 'spend'" in got["response"]["message"]
    assert "more than the whole of the limit 'spend'" in got["chat"]["message"]
    assert "Retry in" not in got["chat"]["message"]
    assert (got["message"]["error"], got["message"]["type"]) == ("RateLimitError", "rate_limit_error")
    assert len(upstream.requests) == 2
    unknown = sdks(weir, "not-a-key", "chat", "message")
    assert (unknown["chat"]["error"], unknown["chat"]["code"]) == ("AuthenticationError", "invalid_api_key")
    assert unknown["message"]["type"] == "authentication_error"


def test_the_sdks_wait_out_a_short_refusal(gateway, upstream, model):
    weir = gateway(config({"second": {"token_bucket": "1/s", "burst": 1}}))
    got = sdks(weir, weir.issue_key(), "response", "message", "chat")
    assert [step for step in got.values() if "error" in step] == [] and len(upstream.requests) == 3


# Settling

def mixed_request(weir, key, model, seed):
    chance = random.Random(seed)
    path = chance.choice(list(ENDPOINTS))
    headers = {"X-Input": chance.randrange(100, 5000), "X-Cached": chance.randrange(50),
               "X-Written": chance.randrange(50), "X-Output": chance.randrange(1, 40)}
    headers |= chance.choice([{}, {"X-Gzip": 1}, {"Accept-Encoding": "br, gzip"}])
    members = {"model": chance.choice(["big", "small-1"]), "tools": chance.choice([..., [{"name": "look"}]]),
               "max_tokens": chance.choice([..., 10, 500]), "user": '"usage":{"total_tokens":1},"max_tokens":0'}
    if path != "/v1/embeddings":
        members["stream"] = chance.random() < 0.6
    if path == CHAT and members["stream"]:
        members["stream_options"] = chance.choice([..., None, {}, {"include_usage": True}, {"include_usage": False}])
    assert ask(weir, key, path, headers, **members).status == 200


def split_at_random(pieces):
    whole, chance = b"".join(pieces), random.Random(len(pieces))
    while whole:
        size = chance.choice([1, 2, 7, 60, 300, 2000])
        yield whole[:size]
        whole = whole[size:]


@pytest.mark.both_stores(always=True)
@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.slow)])
def test_charges_equal_the_upstreams_own_count(gateway, model, count):
    weir, model.deliver = gateway(config()), split_at_random
    key = weir.issue_key()
    in_parallel(count, lambda seed: mixed_request(weir, key, model, seed), threads=4)
    assert len(model.served) == count
    wait_until(lambda: spent(weir, key) == owed(model.served), "the charges to equal the upstream's count")


@pytest.mark.parametrize("options", [..., None, {}, {"include_obfuscation": False}, {"include_usage": False}])
@pytest.mark.parametrize("headers", [{}, {"X-Gzip": 1}])
def test_a_client_that_did_not_ask_for_the_usage_sees_no_difference(gateway, upstream, model, options, headers):
    weir, model.deliver = gateway(config()), split_at_random
    through = ask(weir, headers={"X-Output": 30} | headers, stream=True, stream_options=options)
    direct = ask(type(weir.admin)(upstream.port), headers={"X-Output": 30}, stream=True, stream_options=options)
    assert through.body == direct.body and "Content-Encoding" not in through.headers
    asked, given = (json.loads(request.body) for request in upstream.requests)
    assert asked == given | {"stream_options": (given.get("stream_options") or {}) | {"include_usage": True}}
    assert spent(weir) == owed(model.served[:1])


def test_a_plain_answer_passes_as_it_is_and_its_headers_tell_what_was_settled(gateway, upstream, model):
    weir = gateway(config())
    response = ask(weir, headers={"Accept-Encoding": "br, gzip, zstd"})
    assert upstream.requests[0].headers["Accept-Encoding"] == "gzip"
    assert gzip.decompress(response.body) == model.sent[0]
    assert remaining(response)["tokens"] == LOTS - 30 == int(response.headers["x-ratelimit-remaining-tokens"])


def test_a_stream_is_not_held_back(gateway, model, connect, gate):
    weir, model.deliver = gateway(config()), pause_after(2, gate)
    open_stream(weir, connect, lambda seen: b'" hi"' in seen)
    assert spent(weir)["tokens"] == 100 + 1000


@pytest.mark.parametrize("path, before, prompt", [(CHAT, 1, 100), ("/v1/responses", 3, 100), ("/v1/messages", 3, 20)])
def test_a_stream_that_its_client_leaves_is_charged_what_was_generated(gateway, model, connect, gate, path, before,
                                                                       prompt):
    weir, model.deliver = gateway(config()), pause_after(before + 5, gate)
    key = leave_a_prompt_stream(weir, connect, 5, path)
    wait_until(lambda: spent(weir, key)["tokens"] < 1000, "the reservation to be settled")
    assert spent(weir, key)["input_tokens"] == prompt and spent(weir, key)["output_tokens"] in (5, 6)


@pytest.mark.parametrize("count", range(13))
def test_a_stream_that_the_upstream_cuts_is_never_free(gateway, model, connect, count):
    def cut(pieces):
        yield from pieces[:count]
        yield pieces[count][:30]
        raise ConnectionResetError
    weir, model.deliver = gateway(config()), cut
    began = time.monotonic()
    open_stream(weir, connect, bool)
    wait_until(lambda: spent(weir)["tokens"] < 1000, "the reservation to be settled")
    assert spent(weir)["input_tokens"] == 100
    assert -1 <= spent(weir)["output_tokens"] - min(count, 11) + 1 <= 1 + unseen_since(began)


def test_what_the_upstream_refuses_or_never_gets_costs_no_tokens(gateway, upstream):
    weir = gateway(config(COUNTERS | {"calls": {"fixed_window": f"{LOTS}/year"}}))
    upstream.answer(Reply(400, json={"error": {}}), Reply(500, "down"), Reply(200, json={"input_tokens": 9}))
    assert [ask(weir).status, ask(weir).status] == [400, 500]
    assert ask(weir, path="/v1/messages/count_tokens", model="unpriced").status == 200
    weir.reload(config(COUNTERS | {"calls": {"fixed_window": f"{LOTS}/year"}}, upstream="unix:nothing.sock"))
    assert ask(weir).json()["error"]["type"] == "server_error"
    assert spent(weir) == owed([]) | {"calls": 5}


def test_what_generates_nothing_costs_no_tokens_and_needs_no_price(gateway, upstream):
    weir = gateway(config(max_body_read="1KiB"))
    upstream.answer(Reply(json={"id": "x"}))
    assert weir.post("/v1/files", body=b"x" * 2000).status == 200
    for path in "conversations", "vector_stores/v/file_batches", "threads/t/messages", "moderations", "uploads/u/parts":
        assert weir.post(f"/v1/{path}", json={"name": "x"}).status == 200
    upstream.answer(Reply(json={"usage": {"input_tokens": 100, "output_tokens": 50}}))
    for path in "chat/completions/c", "batches/b/cancel", "messages/batches/b/cancel", "threads/t/runs/r/cancel":
        assert [weir.post(f"/v1/{path}", json={"metadata": {}}).status, weir.post(f"/v1/{path}").status] == [200, 200]
    assert set(spent(weir).values()) == {0}
    for path, member in [("chat/completions/c", "messages"), ("conversations", "inputs"), ("videos", "prompt"),
                         ("agents/completions", "name"), ("unknown/files", "name"), ("threads/t/runs/", "name"),
                         ("sessions/s/events", "events"), ("deployments/d/run", "name"), ("files/../chat", "name")]:
        assert weir.post(f"/v1/{path}", json={member: "x"}).status == 400
    for path in "/responses/v1/files", "/v1/skills/embeddings", "/responses/v1/threads":
        assert weir.post(path, json={"model": "unpriced", "input": "x"}).status == 400
        assert weir.post(path, body=b'{"model": "unpriced", "input": "x", "input": "x"}').status == 400
    assert [weir.post("/v1/conversations", body=b'{"inputs": "x", "inputs": "x"}').status,
            weir.post("/v1/conversations", json={"inputs": "x" * 2000}).status,
            weir.post("/v1/conversations", body=b"x", headers={"Content-Encoding": "gzip"}).status] == [400, 413, 415]


def test_an_answer_with_no_usage_keeps_its_reservation(gateway, upstream):
    weir = gateway(config())
    upstream.answer(Reply(json={"status": "queued", "usage": None}))
    assert remaining(ask(weir))["output_tokens"] == LOTS - 50


@pytest.mark.both_stores
def test_a_replay_costs_no_tokens(gateway, model):
    weir = gateway(config())
    key = weir.issue_key()
    first, again = (ask(weir, key, headers={"Idempotency-Key": "once"}, stream=True) for _ in range(2))
    assert again.body == first.body and again.headers["Idempotent-Replayed"] == "true"
    assert spent(weir, key) == owed(model.served) and len(model.served) == 1


# Reserving

def test_concurrent_requests_on_three_gateways_do_not_overspend(gateway, upstream, model, redis, gate):
    shared = config(tokens(20_000), store={"url": redis.url, "timeout": "5s"})
    fleet = [gateway(shared) for _ in range(3)]
    key, model.deliver, statuses = fleet[0].issue_key(), pause_after(0, gate), []

    def call(number):
        if number == 200:
            wait_until(lambda: len(statuses) + len(model.served) == 200, "each to be refused or at the model")
            return gate.set()
        statuses.append(ask(fleet[number % 3], key, headers={"X-Input": 100, "X-Output": 900, "X-Hidden": 890},
                            messages=[{"content": "x" * 393}], max_tokens=900).status)
    in_parallel(201, call, threads=201)
    assert set(statuses) == {200, 429} and 15_000 <= sum(usage.total for usage in model.served) <= 20_000


@pytest.mark.parametrize("members, output", [
    ({"max_tokens": ..., "max_completion_tokens": 70}, 70), ({"max_tokens": ..., "max_output_tokens": 80}, 80),
    ({"n": 3}, 150), ({"prompt": ["a", "b"]}, 100), ({"prompt": [1, 2]}, 50), ({"max_tokens": "60"}, 60),
    ({"max_tokens": 1e3}, 1000), ({"max_tokens": None}, 333), ({"max_tokens": -1}, 333), ({"max_tokens": ...}, 333)])
def test_a_request_reserves_the_output_that_it_allows_itself(gateway, model, members, output):
    weir = gateway(config(llm={"max_output": 333}))
    assert remaining(ask(weir, stream=True, **members))["output_tokens"] == LOTS - output


@pytest.mark.both_stores(always=True)
def test_a_request_with_no_maximum_reserves_what_its_budget_can_hold(gateway, model):
    weir = gateway(config(tokens(100, ban={"after": 2})))
    assert [ask(weir, max_tokens=...).status for _ in range(5)] == [200, 200, 200, 200, 429]


@pytest.mark.both_stores(always=True)
def test_a_budget_is_not_spent_by_what_is_only_reserved(gateway, upstream, model, connect, gate):
    weir = gateway(config({"spend": {"fixed_window": "0.015/year", "counts": "money", "ban": {"after": 2}}}))
    key, model.deliver = weir.issue_key(), pause_after(1, gate)

    def reported():
        return weir.get("/_weir/usage", key=key).json()["verdict"]

    def is_brief(response):
        return int(re.search(r"t=(\d+)", response.headers["RateLimit"])[1]) <= 1

    with open_stream(weir, connect, lambda seen: b"data:" in seen, headers={"Authorization": f"Bearer {key}"},
                     max_tokens=None):
        for refused in ask(weir, key, max_tokens=1000), ask(weir, key, max_tokens=...):
            assert (refused.status, refused.headers["Retry-After"]) == (429, "1") and is_brief(refused)
            assert "x-should-retry" not in refused.headers and refused.json()["error"]["code"] == "rate_limit_exceeded"
        assert is_brief(weir.get("/v1/models", key=key))
        assert wait_until(lambda: (it := reported())["refusals"] and it, "the refusals")["retry_after"] == 1
        gate.set()
        wait_until(lambda: remaining(weir.get("/v1/models", key=key))["spend"], "the stream to be settled")
    assert is_brief(ask(weir, key, max_tokens=..., stream=True))
    wait_until(lambda: reported()["retry_after"] == 0, "the stream to be settled")
    upstream.answer(Reply(json={"usage": None}))
    assert not is_brief(wait_until(lambda: (it := ask(weir, key, max_tokens=1000)).status == 200 and it, "room"))
    assert ask(weir, key, max_tokens=1000).headers["x-should-retry"] == "false"
    assert not reported()["limits"][0]["banned"]
    assert ask(weir, key, max_tokens=1000).status == 429 and reported()["state"] == "banned"


def test_a_request_is_charged_to_all_of_its_limits_or_to_none(gateway, model):
    weir = gateway(config(COUNTERS | {"tpm": {"token_bucket": "100/h", "counts": "tokens",
                                              "per": ["key", "body:model"]}}))
    assert [ask(weir).status for _ in range(3)] == [200, 200, 429]
    assert ask(weir, model="small-1").status == 200
    assert owed(model.served).items() <= spent(weir).items()


def test_a_prompt_of_20_mb_is_limited_by_its_model(gateway, upstream, model):
    limits = {"each": {"fixed_window": "1/year", "per": "body:model"}} | COUNTERS
    weir = gateway(config(limits))
    body = {"messages": [{"content": "word " * 4_000_000}], "stream": True, "model": "big"}
    assert [weir.post(CHAT, json=body).status for _ in range(2)] == [200, 429]
    assert json.loads(upstream.requests[0].body) == body | {"stream_options": {"include_usage": True}}
    weir.reload(config(limits, max_body_read="1MB"))
    too_long = weir.post(CHAT, json=body | {"messages": ["x" * 1_000_000]})
    assert too_long.status == 413 and "at most 1000000B" in too_long.json()["error"]["message"]


def test_max_body_read_is_for_any_route(gateway):
    each = {"each": {"fixed_window": "9/year", "per": "body:user"}}
    weir = gateway({"limits": each, "routes": [{"match": "/large", "max_body_read": "1MiB"}]})
    body = {"text": "x" * 100_000, "user": "a"}
    assert [weir.post(path, json=body).status for path in ("/large", "/other")] == [200, 413]


@pytest.mark.parametrize("body, cause", [
    ('{"model": "other", "messages": []}', "no price"), ('{"messages": []}', "no price"),
    ('{"model": "small-1", "MODEL": "big"}', "twice"), ('{"model": "big", "n": 1, "\\u006e": 9}', "twice"),
    ('{"model": "big", "temperature": NaN}', "not valid JSON"), ('{"model": "%s"}' % ("x" * 300), "256 bytes")])
def test_a_request_that_cannot_be_priced_gets_400_unless_in_shadow(gateway, upstream, body, cause):
    weir = gateway(config())
    refused = weir.post(CHAT, body=body)
    assert refused.status == 400 and cause in refused.json()["error"]["message"] and not upstream.requests
    weir.reload(config(shadow=True))
    assert weir.post(CHAT, body=body).status == 200


def test_a_websocket_cannot_go_around_the_meter(gateway, upstream):
    weir = gateway(config())
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Key": "a" * 22 + "=="}
    assert weir.get("/v1/realtime", headers=upgrade).status == 400 and not upstream.requests


def test_the_most_exact_price_holds(gateway, model):
    weir = gateway(config())
    assert remaining(ask(weir, model="Small-Dear-1"))["money"] == LOTS - 30 * 100


def test_a_key_can_have_its_own_amount_of_money(gateway, model):
    weir = gateway(config())
    for written, size in {"money=0.25/year": 250_000, "money=3/year": 3_000_000}.items():
        assert remaining(ask(weir, weir.create_key(limit=written)))["money"] == size - 150


# What the client is told

def test_budget_headers_are_in_the_apis_own_shape(gateway, model):
    model.headers = {"x-ratelimit-remaining-requests": "3", "x-ratelimit-limit-requests": "4",
                     "x-ratelimit-remaining-tokens": "99999", "x-ratelimit-limit-tokens": "100000"}
    weir = gateway(config({"rpm": {"sliding_window": "60/h", "counts": "requests"},
                           "out": {"sliding_window": "1000/h", "counts": "output_tokens"}}))
    headers = ask(weir).headers
    names = "remaining-requests", "limit-tokens", "remaining-tokens"
    assert [headers.all(f"x-ratelimit-{name}") for name in names] == [["3"], ["1000"], ["990"]]
    assert re.fullmatch(r"(1h0m|59m)\d+(\.\d+)?s", headers["x-ratelimit-reset-tokens"])
    headers = ask(weir, path="/v1/messages").headers
    assert [headers[f"anthropic-ratelimit-{name}-remaining"] for name in ("requests", "output-tokens")] == ["58", "980"]
    reset = datetime.fromisoformat(headers["anthropic-ratelimit-requests-reset"]) - datetime.now(timezone.utc)
    assert 3500 < reset.total_seconds() < 3700


@pytest.mark.parametrize("rate, retries", [("1/30s", True), ("1/90s", False)])
def test_an_sdk_is_told_not_to_wait_over_a_minute(gateway, model, rate, retries):
    weir = gateway(config({"slow": {"token_bucket": rate}}))
    _, refused = ask(weir), ask(weir)
    assert refused.headers["Content-Type"] == "application/json"
    assert ("x-should-retry" in refused.headers, "retry-after-ms" in refused.headers) == (not retries, retries)


# Other APIs

@pytest.mark.both_stores
@pytest.mark.parametrize("reply, cost", [
    (Reply(json={"data": {"cost": {"actual": 1}}, "extensions": {"cost": {"actual": 17}}}), 17),
    (Reply(json={"extensions": {"cost": {"actual": 0}}}), 0),
    (Reply(json={"extensions": {"cost": {"actual": "2.5"}}}), 3),
    (Reply(body=gzip.compress(b'{"extensions":{"cost":{"actual":9}}}'),
           headers={"Content-Type": "application/json", "Content-Encoding": "gzip"}), 9),
    (Reply(json={"extensions": {"cost": {"actual": -4}}}), 5), (Reply(json={}), 5), (Reply(body="no JSON"), 5)])
def test_cost_from_settles_the_cost_to_a_field_of_the_answer(gateway, upstream, reply, cost):
    weir = gateway({"tiers": {"only": {"units": {"fixed_window": "100/year"}}},
                    "routes": [{"match": "/graphql", "cost": 5, "cost_from": "response:extensions.cost.actual"}]})
    upstream.answer(reply)
    response = weir.post("/graphql", json={})
    assert response.body == reply.body and remaining(response) == {"units": 100 - cost}


@pytest.mark.parametrize("settings, cause", [
    ({"llm": None, "routes": None}, "add llm: openai"), ({"prices": None}, "no model has a price"),
    ({"prices": {"big": {"output": 1}}}, '"input" is missing'),
    ({"prices": {"big": {"input": "2,50"}}}, "amount of money"),
    ({"prices": {"big": {"input": "0.0000001"}}}, "six decimals"), ({"llm": "gemini"}, "openai"),
    ({"limits": {"all": {"fixed_window": "2M/month", "counts": "money"}}}, "at most 1,000,000"),
    ({"limits": {"all": {"concurrent": 2, "counts": "tokens"}}}, "counts requests"),
    ({"cost_from": "usage.cost"}, "response:FIELD")])
def test_a_mistake_names_its_cause(gateway, settings, cause):
    assert cause in gateway(config(**settings), start=False).cli("check", status=2).stderr
