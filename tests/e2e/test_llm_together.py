"""Tokens and money are counted exactly over every transport, in a fleet, and beside the other features."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Reply, in_parallel, wait_until
from harness.http2 import Http2Client
from harness.tokens import Issuer
from test_llm import (CHAT, COUNTERS, LOTS, ask, config, gate, model, open_stream, owed, pause_after, remaining, spent,
                      tokens)
from test_llm_evasion import outlast_the_grace

__all__ = ["gate", "model"]


@pytest.mark.parametrize("size", [10, 2_000_000])
def test_over_every_transport(secure_gateway, upstream, model, size):
    weir = secure_gateway(config())
    asked = {"model": "big", "stream": True, "messages": [{"content": "x" * size}]}

    def curl(path, *flags):
        return subprocess.run(["curl", "-sSfk", *flags, weir.https_url + path], input=json.dumps(asked), text=True,
                              stdout=subprocess.PIPE, check=True, timeout=60).stdout
    for version in "--http1.1", "--http2":
        for upload in ["--data-binary", "@-"], ["-X", "POST", "-T", "-"]:
            for expect in "Expect:", "Expect: 100-continue":
                answer = curl(CHAT, version, *upload, "-H", expect)
                assert answer.endswith("[DONE]\n\n") and "usage" not in answer
                assert json.loads(upstream.requests[-1].body) == asked | {"stream_options": {"include_usage": True}}
    assert f'"money";r={LOTS - owed(model.served)["money"]};' in curl("/v1/models", "-i")


def test_a_busy_money_budget_in_a_fleet_is_exact(gateway, model, redis, connect, gate):
    fleet = [gateway(config(store={"url": redis.url, "timeout": "5s"})) for _ in range(2)]
    key = fleet[0].issue_key()
    statuses = in_parallel(200, lambda n: ask(fleet[n % 2], key, headers={"X-Output": 1 + n % 90}, stream=n % 3 == 0,
                                              max_tokens=... if n % 5 == 0 else 50).status, threads=8)
    assert set(statuses) == {200}
    wait_until(lambda: spent(fleet[0], key) == owed(model.served), "the leases to come back")

    # What one gateway has only reserved is not spent at another, and neither is what it has just given back.
    key, model.deliver, most = fleet[0].issue_key(), pause_after(1, gate), LOTS // 10 * 2 // 3
    with open_stream(fleet[0], connect, lambda seen: b"data:" in seen, headers={"Authorization": f"Bearer {key}"},
                     max_tokens=most):
        assert ask(fleet[1], key, max_tokens=most).headers["Retry-After"] == "1"
        gate.set()
    assert {ask(fleet[n % 2], key, max_tokens=most).headers.get("Retry-After") for n in range(8)} <= {None, "1"}
    key = fleet[0].create_key(limit="money=0.03/year")  # less than a request with no maximum would reserve
    assert {ask(fleet[n % 2], key, max_tokens=...).headers.get("Retry-After") for n in range(24)} <= {None, "1"}


@pytest.mark.parametrize("output", [10, 2000])
def test_a_stream_that_ends_while_the_store_is_silent_is_settled_later(gateway, model, redis, connect, gate, output):
    shared = config(store={"url": redis.url, "timeout": "1s"})
    weir, other, model.deliver = gateway(shared), gateway(shared), pause_after(2, gate)
    key = weir.issue_key()
    stream = open_stream(weir, connect, bool, headers={"Authorization": f"Bearer {key}", "X-Output": output})
    redis.pause()
    gate.set()
    while not stream.socket.recv(1 << 20).endswith(b"0\r\n\r\n"):
        pass
    assert ask(weir, key, max_tokens=...).status in (200, 503)
    redis.resume()
    wait_until(lambda: other.get("/v1/models", key=key).status == 200 and spent(other, key) == owed(model.served),
               "the charges to reach the store")


@pytest.mark.both_stores
def test_a_stream_is_settled_at_its_own_price_across_a_reload(gateway, model, connect, gate):
    weir, model.deliver = gateway(config()), pause_after(2, gate)
    open_stream(weir, connect, bool)
    weir.reload(config(prices={"big": {"input": 99}}))
    gate.set()
    wait_until(lambda: spent(weir) == owed(model.served), "the reservation to be settled")


@pytest.mark.both_stores
def test_a_request_that_capacity_turns_away_costs_nothing(gateway, model, connect, gate):
    weir, model.deliver = gateway(config(capacity={"requests": 1, "wait": "100ms"})), pause_after(2, gate)
    open_stream(weir, connect, bool)
    refused = ask(weir, path="/v1/messages")
    assert refused.json()["error"]["type"] == "overloaded_error" and "retry-after-ms" in refused.headers
    gate.set()
    wait_until(lambda: weir.get("/v1/models").status == 200 and spent(weir) == owed(model.served), "one charge")


@pytest.mark.both_stores
def test_repeats_that_race_are_charged_once(gateway, model):
    weir = gateway(config())
    key = weir.issue_key()
    in_parallel(12, lambda _: ask(weir, key, headers={"Idempotency-Key": "once"}, stream=True,
                                  messages=[{"content": "x" * 200_000}]))
    assert len(model.served) == 1
    wait_until(lambda: spent(weir, key) == owed(model.served), "one charge")


@pytest.mark.both_stores
def test_a_users_long_prompt_meets_a_condition_on_its_model(gateway, upstream, model, cleanup):
    issuer = cleanup.enter_context(Issuer())
    dear = {"match": "/*", "when": {"body:model": "big"},
            "limits": {"dear": {"fixed_window": "60000/year", "counts": "tokens", "per": ["key", "body:model"]}}}
    weir = gateway(config(jwt=issuer.setting(), routes=[dear],
                          upstream={"url": upstream.url, "set_headers": {"X-API-Key": "sk-the-providers"}}))
    token = issuer.token()
    long = {"messages": [{"content": "x" * 200_000}], "headers": {"X-Input": 50_000}, "stream": True}
    assert [ask(weir, token, model=name, **long).status for name in ("big", "big", "small-1")] == [200, 429, 200]
    assert "Authorization" not in upstream.requests[0].headers
    wait_until(lambda: spent(weir, token).items() >= owed(model.served).items(), "the charges")


def test_an_accounts_own_amount_is_shared_by_its_keys(gateway, model):
    weir = gateway(config({"spend": {"fixed_window": "20/year", "counts": "money", "per": "account"}}))
    keys = [weir.issue_key(account="lab") for _ in range(2)]
    weir.cli("account", "update", "lab", "--limit", "spend=0.50/year")
    wait_until(lambda: remaining(weir.get("/v1/models", key=keys[0]))["spend"] == 500_000, "the account's amount")
    assert [remaining(ask(weir, key))["spend"] for key in keys] == [500_000 - 150, 500_000 - 300]


@pytest.mark.parametrize("maximum", [50, ...])
def test_a_leaky_bucket_a_slot_and_a_shadow_beside_them(gateway, model, maximum):
    weir = gateway(config(COUNTERS | {"paced": {"leaky_bucket": "50/s", "queue": 20, "counts": "requests"},
                                      "running": {"concurrent": 8}, "trial": tokens(10, shadow=True)["tokens"]}))
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda _: ask(weir, max_tokens=maximum).status, range(18))) == {200}
    assert spent(weir).items() >= owed(model.served).items()


@pytest.mark.both_stores
def test_a_refund_gives_back_what_its_limit_was_charged_and_no_more(gateway, upstream, model):
    refunding = {name: COUNTERS[name] | {"refund": ["5xx"]} for name in ("tokens", "money")}
    weir = gateway(config(COUNTERS | refunding))
    ask(weir)
    upstream.answer(Reply(500, json={"usage": {"prompt_tokens": 7, "completion_tokens": 3}}))
    assert ask(weir).status == 500
    wait_until(lambda: spent(weir) == owed(model.served) | {"input_tokens": 20 + 7, "output_tokens": 10 + 3},
               "the refunds")


@pytest.mark.both_stores
def test_a_flood_of_refused_prompts_spends_nothing(gateway, upstream, model):
    weir = gateway(config(COUNTERS | {"few": tokens(100)["tokens"]}, workers=1))
    flood, other = weir.issue_key(), weir.issue_key()

    def is_deferred():
        assert weir.get("/v1/models", key=other).status == 200
        refused = ask(weir, flood, max_tokens=90, stream=True)
        assert (refused.status, refused.json()["error"]["code"]) == (429, "rate_limit_exceeded")
        return "weir_deferrals_total 0" not in weir.admin.get("/metrics").text
    assert ask(weir, flood).status == 200
    assert {ask(weir, flood, max_tokens=90).status for _ in range(40)} == {429}
    wait_until(is_deferred, "a refusal to be deferred")
    assert len(model.served) == 1
    wait_until(lambda: spent(weir, flood).items() >= owed(model.served).items(), "one charge")


def test_a_stream_that_is_read_on_keeps_its_seat_and_its_price(gateway, upstream, model, connect, gate):
    settings = config(capacity={"requests": 1, "wait": "400ms"})
    weir, model.deliver = gateway(settings), pause_after(2, gate)
    open_stream(weir, connect, bool, reasoning_effort="high").close()
    weir.reload(settings | {"prices": {"big": {"input": 99}}})
    assert ask(weir).status == 503 and len(upstream.requests) == 1
    gate.set()
    wait_until(lambda: weir.get("/v1/models").status == 200 and spent(weir) == owed(model.served), "one charge")


@pytest.mark.both_stores
def test_a_stream_that_was_left_is_replayed_whole_and_charged_once(gateway, model, connect, gate):
    weir, model.deliver = gateway(config()), pause_after(2, gate)
    key, once = weir.issue_key(), {"Idempotency-Key": "once"}
    open_stream(weir, connect, bool, headers=once | {"Authorization": f"Bearer {key}"}).close()
    outlast_the_grace(weir, connect, model, gate)
    gate.set()
    wait_until(lambda: spent(weir, key) == owed(model.served), "the whole charge")

    def replay():
        response = ask(weir, key, headers=once, messages=[{"content": "x" * 393}], max_tokens=1000, stream=True)
        return response.status != 409 and response
    again = wait_until(replay, "the reply to be saved")
    assert again.body.count(b'"content"') == 10 and b"usage" not in again.body
    assert spent(weir, key) == owed(model.served) and len(model.served) == 1


def test_http2_on_both_sides_with_a_stream_that_is_reset(gateway, model, connect, gate):
    provider = gateway({"limits": {"all": {"fixed_window": f"{LOTS}/year"}}, "tiers": {"only": {}}})
    weir = gateway(config(upstream={"url": f"h2c://{provider.address}", "set_headers": {"X-Key": "sk-the-providers"}}))
    key, client = weir.issue_key(), Http2Client(connect(weir))
    model.deliver = pause_after(2, gate)

    def start(**members):
        stream = client.start(CHAT, "POST", {"authorization": f"Bearer {key}"}, end=False)
        asked = {"model": "big", "stream": True, "messages": []} | members
        client.h2.send_data(stream, json.dumps(asked).encode(), end_stream=True)
        assert client.pump_until(lambda: stream in client.responses)
        return stream
    client.h2.reset_stream(start(reasoning_effort="high"))
    whole = start()
    gate.set()
    assert client.response(whole).body.endswith(b"[DONE]\n\n") and b"usage" not in client.response(whole).body
    wait_until(lambda: spent(weir, key) == owed(model.served), "both charges")
