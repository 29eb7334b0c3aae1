"""Verdicts without proxying: /v1/decide, /forward-auth, and the examples for other proxies."""

import time

import pytest

from harness import free_port
from harness.budgets import budget, hourly, problem, remaining
from harness.fronts import FRONTS, settings_for, start_front

pytestmark = pytest.mark.both_stores

SETTINGS = {
    "tiers": {"free": {"hour": hourly(3)}, "paid": {"hour": hourly(2000)}},
    "default_tier": "free",
    "limits": {"account": hourly(5000, per="account")},
    "routes": [{"match": "POST /reports", "cost": 2}, {"match": "/health", "exempt": True},
               {"match": "/private", "auth": "required"}],
}


@pytest.fixture
def decider(gateway):
    """decider(settings) is a gateway, not yet started, that only gives verdicts."""
    def make(settings=None):
        port = free_port()
        own = {"upstream": None, "listen": None, "decisions": f"127.0.0.1:{port}"}
        return gateway(SETTINGS | own | (settings or {}), port=port, start=False)
    return make


def decide(gw, question, **options):
    response = gw.post("/v1/decide", json=question, **options)
    assert response.status == 200 and response.headers["Content-Type"] == "application/json"
    return response.json()


def test_a_question_spends_and_cost_0_reads(decider):
    gw = decider().start()
    first = decide(gw, {"subject": "user-7", "tier": "free", "cost": 2})
    assert 3500 < first.pop("reset") - time.time() <= 3601
    assert first == {"allowed": True, "limit": 3, "remaining": 1, "window": 3600, "retry_after": 0}
    assert [decide(gw, {"subject": "user-7", "cost": 0})["remaining"] for _ in range(2)] == [1, 1]
    refused = decide(gw, {"subject": "user-7", "cost": 2})
    assert (refused["allowed"], refused["remaining"], refused["refused_by"]) == (False, 1, "hour")
    assert 3500 < refused["retry_after"] <= 3600
    assert gw.post("/v1/decide", body=r'{"subject": "user-\u0037"}').json()["remaining"] == 0
    assert decide(gw, {"subject": "user-7", "tier": "paid"})["remaining"] == 1996
    assert decide(gw, {"subject": 8, "cost": 4})["retry_after"] is None


def test_an_array_is_decided_in_order(decider):
    gw = decider().start()
    verdicts = decide(gw, [{"subject": "a", "cost": cost} for cost in (2, 2, 1, 1)] + [{"subject": "b"}])
    assert [(verdict["allowed"], verdict["remaining"]) for verdict in verdicts] == [
        (True, 1), (False, 1), (True, 0), (False, 0), (True, 2)]
    assert decide(gw, []) == []
    crowd = decide(gw, [{"subject": n, "tier": "paid", "account": "acme", "cost": 10} for n in range(1000)])
    assert [verdict["allowed"] for verdict in crowd] == [True] * 500 + [False] * 500


def test_a_mistake_is_named_and_nothing_is_charged(decider):
    gw = decider().start()
    for second, word in [('{"subject": "a", "tier": "gold"}', "tier"), ('{"subject": "a", "cost": -1}', "cost"),
                         ('{"subject": "a", "cost": 1.5}', "cost"), ('{"subject": "a", "cost": "1"}', "cost"),
                         ('{"subject": ""}', "subject"), ('{"subject": "%s"}' % ("x" * 256), "255"),
                         ('{"cost": 1}', "subject"), ('{"subject": "a", "costs": 5}', "members"),
                         ('{"subject": "a", "subject": "b"}', "repeated"), ("7", "object"),
                         ('{"subject": "a",}', "JSON"), (",".join(['{"subject": "a"}'] * 1000), "1000")]:
        assert word in problem(gw.post("/v1/decide", body=f'[{{"subject": "a"}}, {second}]'), 400)["detail"]
    problem(gw.post("/v1/decide"), 400)
    problem(gw.post("/v1/decide", body=" " * 300_000), 413)
    problem(gw.get("/v1/decide"), 405)
    problem(gw.get("/elsewhere"), 404)
    assert decide(gw, {"subject": "a"})["remaining"] == 2


def test_a_queue_gives_a_delay_and_no_slot_is_held(decider):
    gw = decider({"limits": {"mail": {"leaky_bucket": "1/h", "queue": 1}, "running": {"concurrent": 1}}}).start()
    first, second, third = decide(gw, [{"subject": "a"}] * 3)
    assert "delay_ms" not in first and 3_500_000 < second["delay_ms"] <= 3_600_000 and third["refused_by"] == "mail"


def test_forward_auth_judges_the_described_request(decider):
    gw = decider().start()

    def ask(method, uri, client="192.0.2.1"):
        return gw.get("/forward-auth",
                      headers={"X-Forwarded-Method": method, "X-Forwarded-Uri": uri, "X-Forwarded-For": client})

    assert budget(ask("POST", "//Reports?page=2")) == (3, 1, 3600)
    assert problem(ask("POST", "/reports"), 429)["violated-policies"] == ["hour"]
    assert remaining(ask("GET", "/reports"))["hour"] == 0
    assert budget(ask("GET", "/", "192.0.2.1, 192.0.2.2"))[1] == 2
    assert ask("GET", "/health").status == 200
    problem(ask("GET", "/private"), 401)
    problem(ask("GET", "reports"), 400)
    problem(gw.get("/forward-auth", headers=[("X-Forwarded-Uri", "/health"), ("X-Forwarded-Uri", "/")]), 400)
    problem(gw.get("/forward-auth"), 400)
    gw.wait_for_log("without X-Forwarded-Uri")


def test_the_token(decider):
    token = "a-long-and-secret-token-for-tests"
    gw = decider({"decisions_token": token, "auth": "upstream"}).start()
    for headers in [{}, {"X-Weir-Token": token[:-1]}, {"Authorization": "Bearer wrong"}]:
        problem(gw.post("/v1/decide", json={"subject": "a"}, headers=headers), 401)
        problem(gw.get("/forward-auth", headers=headers), 401)
    root = {"X-Forwarded-Uri": "/"}
    assert decide(gw, {"subject": "a"}, key=token)["remaining"] == 2
    assert [budget(gw.get("/forward-auth", key=key, headers=headers | root))[1] for key, headers in [
        ("one", {"X-Weir-Token": token}), (token, {"X-API-Key": "one"}), (token, {"X-API-Key": "two"})]] == [2, 1, 2]
    assert gw.get("/_weir/healthz").status == 200


def test_off_loopback_a_token_is_required(decider):
    refusal = decider({"decisions": "0.0.0.0:8082"}).cli("check", status=2)
    assert "decisions_token" in refusal.stderr


@pytest.mark.parametrize("example", FRONTS)
def test_the_example_limits_and_passes_the_headers_on(example, decider, upstream, supervise, new_folder):
    gw = decider(settings_for(example))
    key = gw.create_key(tier="free")
    front = start_front(example, new_folder("front"), supervise, gw.start().port, upstream)

    forged = {"X-Weir-Account": "bank", "X-Weir-Tier": "paid", "X-Forwarded-Uri": "/health"}
    passed = front.post("/reports?page=1", key=key, headers=forged, body="hello")
    assert (passed.status, passed.text, budget(passed)) == (200, "ok", (3, 1, 3600))
    assert remaining(passed)["hour"] == 1
    (seen,) = upstream.requests
    assert (seen.method, seen.target, seen.text) == ("POST", "/reports?page=1", "hello")
    assert [seen.headers.get(f"X-Weir-{name}") for name in ["Key-Id", "Account", "Tier"]] == [key.id, None, "free"]

    refused = front.post("/reports", key=key, body="hello")
    assert (refused.status, budget(refused)) == (429, (3, 1, 3600))
    assert refused.json()["status"] == 429 and 3500 < int(refused.headers["Retry-After"]) <= 3600
    assert [budget(front.get(headers={"X-Forwarded-For": f"192.0.2.{n}"}))[1] for n in (1, 2)] == [2, 1]
    assert budget(front.get(source="127.0.0.2"))[1] == 2
    assert "X-RateLimit-Limit" not in front.get("/health").headers
    assert front.get("/private").status == 401
    assert len(upstream.requests) == 5
