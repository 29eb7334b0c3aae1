"""Events, as a receiver on loopback gets them and npm's standardwebhooks verifies them."""

import base64
import json
import sqlite3
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import pytest

from harness import Reply, free_port, in_parallel, wait_until
from harness.clock import DAY
from harness.described import described, issue
from harness.fleet import metric, shared, wait_for_key
from test_llm import ask, gate, model, open_stream, pause_after

__all__ = ["gate", "model"]

SECRET = "whsec_" + base64.b64encode(b"thirty-two bytes for these tests").decode()
MONTH = {"fixed_window": "10/month", "per": "account", "over": "allow", "notify": ["80%", "100%"]}


def config(url, **limits):
    return {"webhook": {"url": f"{url}/hook?token=in-the-url", "secret": SECRET},
            "tiers": {"team": limits or {"month": MONTH}}}


def verified(requests):
    deliveries = [{"headers": dict(request.headers.fields), "body": request.body.decode()} for request in requests]
    return json.loads(subprocess.run(["node", Path(__file__).parent / "node/verify_webhooks.mjs"], check=True,
                                     input=json.dumps({"secret": SECRET, "deliveries": deliveries}).encode(),
                                     stdout=subprocess.PIPE).stdout)


def delivered(nodes, receiver, count):
    """The events, once these gateways have stopped. A ban by hand, made after them, shows that no more follow."""
    receiver.wait_for_requests(count)
    nodes[0].cli("ban", "add", "192.0.2.99", "--for", "1h")
    wait_until(lambda: any(b"192.0.2.99" in request.body for request in receiver.requests), "the last event")
    wait_until(lambda: metric(nodes[0], "webhook_events_waiting") == 0, "an empty outbox")
    return [event for event in verified(receiver.requests) if "192.0.2.99" not in str(event)]


@pytest.mark.both_stores
def test_each_kind_of_event_is_signed_and_holds_no_secret(gateway, make_upstream):
    receiver = make_upstream()
    guard = {"sliding_window": "10/h", "ban": {"after": 1, "for": "1h"}}
    gw = gateway(config(receiver.url, month=MONTH, guard=guard))
    key = issue(gw, account='Zoë "Z"')
    soon, _ = gw.create_key(name="ci", expires="2d"), gw.create_key(expires="30d")
    assert gw.statuses(12, key=key) == [200] * 10 + [429] * 2
    gw.cli("ban", "add", "198.51.100.0/24", "--for", "7d")

    events = sorted(delivered([gw], receiver, 5), key=lambda event: (event["type"], str(event["data"].get("limit")),
                                                                     event["data"].get("threshold")))
    assert [event["type"] for event in events] == 2 * ["ban.started"] + 2 * ["budget.threshold"] + ["key.expiring"]
    by_hand, by_limit, near, spent, expiring = (event["data"] for event in events)
    assert (by_hand["limit"], by_hand["subject"]) == (None, "ip:198.51.100.0/24")
    assert (by_limit["limit"], by_limit["key_id"]) == ("guard", key.id) and by_limit["until"] < by_hand["until"]
    assert (near["threshold"], spent["threshold"], spent["used"], spent["count"]) == (80, 100, 10, 10)
    assert (near["limit"], near["account"]) == ("month", 'Zoë "Z"')
    assert (expiring["key_id"], expiring["name"]) == (soon.id, "ci")

    status = described(gw.admin, "/v1/status")
    assert status["webhook"]["host"] == receiver.url.removeprefix("http://")
    shown = gw.cli("check").stdout + gw.log() + json.dumps(status) + json.dumps(events)
    assert not any(secret in shown for secret in [SECRET[6:], "in-the-url", key, soon])


@pytest.mark.both_stores
def test_a_budget_that_refuses_its_last_units_counts_as_spent(gateway, make_upstream, model, connect, gate):
    receiver = make_upstream()
    routes = [{"match": "/large", "cost": 80}, {"match": "/last", "cost": 7}]
    month = {"fixed_window": "100/month", "notify": "100%"}
    routes += [{"match": "/v1/*", "llm": "openai", "cost": 0, "limits": {"tokens": month | {"counts": "tokens"}}}]
    gw = gateway(config(receiver.url, month=month) | {"cost": 31, "routes": routes})
    key = issue(gw)
    assert [gw.get(path, key=key).status for path in ("/", "/large", "/", "/", "/")] == [200, 429, 200, 200, 429]
    assert receiver.wait_for_requests(1) and gw.get("/last", key=key).status == 200

    # What is only reserved is not spent, so only the last of these refusals is announced.
    assert ask(gw, key, headers={"X-Input": 81}).status == 200
    model.deliver = pause_after(1, gate)
    with open_stream(gw, connect, bool, headers={"Authorization": f"Bearer {key}", "X-Input": 2, "X-Output": 2},
                     messages=[], max_tokens=7) as stream:
        assert ask(gw, key, messages=[], max_tokens=7).headers["Retry-After"] == "1"
        gate.set()
        while not stream.socket.recv(1 << 20).endswith(b"0\r\n\r\n"):
            pass
    assert ask(gw, key, messages=[], max_tokens=7).headers["x-should-retry"] == "false"
    assert [event["data"]["used"] for event in delivered([gw], receiver, 2)] == [93, 95]


@pytest.mark.both_stores(always=True)
def test_a_new_zone_or_billing_day_sends_no_threshold_again(gateway, make_upstream):
    receiver = make_upstream()
    gw = gateway(config(receiver.url))
    key = issue(gw, account="acme")
    gw.statuses(8, key=key)
    ends = set()
    for fields in {"time_zone": "America/New_York"}, {"billing_day": 5}:
        described(gw.admin, "/v1/accounts/acme", "PATCH", json=fields)
        ends.add(gw.get(key=key).headers["X-RateLimit-Reset"])
    gw.restart().get(key=key)
    assert len(ends) == 2
    assert sorted(event["data"]["threshold"] for event in delivered([gw.restart()], receiver, 2)) == [80, 100]


@pytest.mark.slow
@pytest.mark.both_stores(always=True)
def test_a_full_outbox_keeps_new_events_in_the_gateway_until_there_is_room(gateway, make_upstream, store):
    """The events that fill it are not due during the test."""
    def fill(count):
        if store is None:
            with closing(sqlite3.connect(gw.data_dir / "webhooks.db", timeout=30)) as outbox, outbox:
                outbox.execute("DELETE FROM events")
                outbox.executemany("INSERT INTO events VALUES (?, '', 0, (unixepoch() + 300) * 1000, 0)",
                                   ([it] for it in range(count)))
        else:
            store.call(
                "EVAL", "redis.call('DEL', KEYS[1]) for i = 1, ARGV[1] do redis.call('HSET', KEYS[1], i, '') end",
                1, gw.folder.name + ":{webhooks}:1:events", count)
        wait_until(lambda: metric(gw, "webhook_events_waiting") >= count, "the outbox to fill")
    receiver = make_upstream()
    gw = gateway(config(receiver.url))
    key = issue(gw, account="acme")
    gw.statuses(8, key=key)
    wait_until(lambda: metric(gw, "webhook_deliveries_total") and not metric(gw, "webhook_events_waiting"), "one")
    fill(100_000)
    assert gw.statuses(2, key=key) == [200] * 2
    gw.wait_for_log("it is full, with 100000 events")
    assert len(receiver.requests) == 1
    fill(99_999)
    assert [event["data"]["threshold"] for event in verified(receiver.wait_for_requests(2))] == [80, 100]
    assert metric(gw, "webhook_events_dropped_total") == 0


def test_three_gateways_send_a_threshold_once(gateway, make_upstream, redis):
    receiver = make_upstream()
    nodes = [gateway(config(receiver.url) | shared(redis)) for _ in range(3)]
    key = issue(nodes[0], account="acme")
    wait_for_key(nodes, key)
    in_parallel(3, lambda at: nodes[at].statuses(10, key=key))
    wait_until(lambda: sum(metric(gw, "webhook_deliveries_total") for gw in nodes) == 2, "both deliveries")
    for gw in nodes:
        gw.restart().statuses(2, key=key)
    assert sorted(event["data"]["threshold"] for event in delivered(nodes, receiver, 2)) == [80, 100]


@pytest.mark.both_stores
def test_an_event_outlasts_a_receiver_that_is_down_then_fails_and_a_restart(gateway, make_upstream):
    port = free_port()
    gw = gateway(config(f"http://127.0.0.1:{port}"))
    gw.statuses(8, key=issue(gw, account="acme"))
    wait_until(lambda: metric(gw, "webhook_failures_total"), "a try to fail")
    assert described(gw.admin, "/v1/status")["webhook"]["failing"]
    gw.stop()
    receiver = make_upstream(port=port)
    receiver.answer(Reply(500), Reply(200, "thanks"))
    first, second = delivered([gw.start()], receiver, 2)
    assert first == second and len({request.headers["webhook-id"] for request in receiver.requests[:2]}) == 1


def test_a_slow_receiver_holds_up_no_request_and_a_kill_loses_no_event(gateway, make_upstream, cleanup):
    answers = threading.Event()
    receiver = make_upstream(lambda request: answers.wait() and Reply(204))
    cleanup.callback(answers.set)
    gw = gateway(config(receiver.url))
    key = issue(gw, account="acme")
    gw.statuses(8, key=key)
    receiver.wait_for_requests(1)
    assert gw.statuses(20, key=key) == [200] * 20
    receiver.wait_for_requests(2)
    gw.kill()
    gw.start()
    ids = [request.headers["webhook-id"] for request in receiver.wait_for_requests(4)]
    assert sorted(ids[:2]) == sorted(ids[2:])


@pytest.mark.slow
def test_an_event_is_given_up_after_a_day(gateway):
    gw = gateway(config(f"http://127.0.0.1:{free_port()}"))
    gw.statuses(8, key=issue(gw, account="acme"))
    wait_until(lambda: metric(gw, "webhook_failures_total"), "a try to fail")
    for hours, counter in (23, "webhook_failures_total"), (1, "webhook_events_dropped_total"):
        assert metric(gw, "webhook_events_dropped_total") == 0
        gw.stop()
        with sqlite3.connect(gw.data_dir / "webhooks.db") as outbox:
            outbox.execute("UPDATE events SET stored_ms = stored_ms - ?, tries = 10", [hours * 3600_000])
        outbox.close()
        gw.start()
        wait_until(lambda counter=counter: metric(gw, counter), counter)


@pytest.mark.slow
def test_an_event_outlasts_an_outage_of_the_store_and_a_restart_in_it(gateway, make_upstream, redis, make_relay):
    receiver, relay = make_upstream(), make_relay(redis)
    guard = {"sliding_window": "1/h", "ban": {"after": 1, "for": "1h"}}
    gw = gateway(config(receiver.url, guard=guard) | shared(relay, timeout="1s"))
    assert gw.get().status == 200
    relay.cut = True
    assert gw.get().status == 429
    gw.stop()
    relay.cut = False
    assert [event["type"] for event in delivered([gw.start()], receiver, 1)] == ["ban.started"]


def test_a_reload_adds_a_webhook_and_without_one_nothing_is_stored(gateway, make_upstream):
    receiver = make_upstream()
    gw = gateway({"tiers": {"team": {"month": MONTH}}})
    key = issue(gw, account="acme")
    gw.statuses(8, key=key)
    assert not (gw.data_dir / "webhooks.db").exists()
    gw.reload(config(receiver.url))
    gw.get(key=key)
    assert [event["data"]["used"] for event in delivered([gw], receiver, 1)] == [9]


@pytest.mark.slow
@pytest.mark.xdist_group("browser")
def test_the_dashboard_shows_overage_and_a_failing_webhook(page, gateway):
    gw = gateway(config(f"http://127.0.0.1:{free_port()}"))
    key = issue(gw, account="acme")
    gw.statuses(13, key=key)
    wait_until(lambda: metric(gw, "webhook_failures_total"), "a try to fail")
    page.sign_in(gw, "/limits")
    page.see("tbody", "failing, and retrying")
    page.see("main", "notifies at 80%, 100%")
    page.sign_in(gw, "/accounts/acme")
    page.see(".gauge", "3 over, counted as overage")
    page.sign_in_as_holder(gw.url, key)
    page.see("main", "Past the “month” limit")


def test_steps_of_the_stores_clock_neither_drop_nor_delay_an_event(gateway, make_upstream, make_redis, make_clock):
    clock = make_clock()
    redis = make_redis(env=clock.env)

    def due():
        return redis.call("ZRANGE", "weir:{webhooks}:1:due", 0, -1, "WITHSCORES")

    def answer(_request):
        tries = len(receiver.requests)
        if tries == 1:
            clock.set(40 * DAY)
        return Reply(200 if tries > 2 else 500)
    receiver = make_upstream(answer)
    gw = gateway(config(receiver.url) | shared(redis))
    gw.cli("ban", "add", "192.0.2.1")
    wait_until(lambda: metric(gw, "webhook_failures_total") == 2, "a try at which the event looks old")
    assert due()
    clock.set(0)
    receiver.wait_for_requests(3)
    wait_until(lambda: not due(), "an empty outbox")
