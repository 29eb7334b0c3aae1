"""A gateway's own access log, simulated under its own configuration, gives its verdicts again."""

import json
import random
import time

from harness import Client, Reply, free_port, in_parallel
from harness.budgets import hourly, one_tier
from harness.models import Model
from harness.tokens import Issuer


def replay(gw):
    """Stops the gateway, compares every verdict, and returns the limits that refused."""
    gw.stop()
    logged = [json.loads(line) for line in (gw.folder / "access.log").read_text().splitlines()]
    result = gw.cli_json("simulate", "--verdicts", "verdicts", "access.log")
    verdicts = [json.loads(line) for line in (gw.folder / "verdicts").read_text().splitlines()]
    verdicts.sort(key=lambda verdict: verdict["line"])
    assert [(each["event"], each["caller"], each["limit"]) for each in verdicts] == [
        (each["event"], each["caller"], each["limit"] if each["event"] == "refused" else None) for each in logged]
    assert (result["changed"], result["skipped"]) == (0, 0)
    return {limit["name"] for limit in result["limits"] if limit["refused"]}


def test_a_mixed_load_with_short_periods_refunds_and_slots(gateway, upstream):
    def answer(request):
        time.sleep(int(request.headers["X-Delay"]) / 1000)
        return Reply(status=int(request.headers["X-Status"]), headers={"X-Cost": request.headers["X-Delay"]})

    upstream.handler = answer
    gw = gateway({
        "access_log": "access.log", "workers": 1, "default_tier": "small",
        "tiers": {"small": {"quick": {"token_bucket": "5/s", "burst": 6, "refund": ["5xx"]}},
                  "large": {"team": {"sliding_window": "40/s", "per": "account", "refund": ["5xx"]}}},
        "routes": [{"match": "/health", "exempt": True}, {"match": "/closed", "deny": True},
                   {"match": "/priced", "cost_header": "X-Cost"}, {"match": "/admin", "scope": "admin"},
                   {"match": "/slow", "limits": {"running": {"concurrent": 1, "per": "global"}}},
                   {"match": "/users/{id}:mail", "limits": {"mail": hourly(2, per="param:id")}},
                   {"match": "/login", "limits": {"login": hourly(2, per="body:email")}},
                   {"match": "/search", "when": {"header:X-Deep": "yes"}, "limits": {"deep": hourly(1)}}]})
    keys = [gw.issue_key(), gw.create_key(limit="quick=1/s,burst=2", scope="admin"), None,
            gw.issue_key(tier="large", account="acme"), gw.issue_key(tier="large", account="acme")]

    def call(seed):
        chance = random.Random(seed)
        user = f"secret-{chance.randrange(3):032}"
        target = chance.choice(["/", "/health", "/closed", "/priced", "/admin", "/slow", "/slow", "/login", "/search",
                                f"/users/{user}:mail"])
        headers = {"X-Delay": chance.randrange(20), "X-Status": chance.choice([200, 200, 500]),
                   "X-Deep": chance.choice(["yes", "no"]), "Idempotency-Key": f"k{seed % 200}"}
        gw.post(target, key=chance.choice(keys), headers=headers, json={"email": user})

    in_parallel(500, call, threads=8)
    assert replay(gw) >= {"quick", "running", "mail", "login", "deep"}
    logged = (gw.folder / "access.log").read_text()
    assert "secret-" not in logged and not any(key and key in logged for key in keys)


def test_failures_bans_preflights_repeats_users_and_questions(gateway, cleanup):
    issuer, port = cleanup.enter_context(Issuer()), free_port()
    gw = gateway(one_tier({"access_log": "access.log", "auth": "required", "jwt": issuer.setting(),
                           "decisions": f"127.0.0.1:{port}", "failed_auth": "2/h", "preflight": "1/h",
                           "routes": [{"match": "POST /orders", "cost": 4}]}, hour=hourly(6)))
    gw.wait_for_port(port)
    key, banned = gw.issue_key(), gw.issue_key()
    assert gw.statuses(4, "/orders", "POST", key=key, headers={"Idempotency-Key": "k"}) == [200, 200, 200, 429]
    assert gw.statuses(7, key=issuer.token())[-1] == 429
    assert gw.statuses(2, "/", "OPTIONS", headers={"Origin": "null", "Access-Control-Request-Method": "PUT"})[1] == 429
    assert gw.admin.post("/v1/bans", json={"subject": f"key:{banned.id}", "for": "1h"}).status < 300
    assert gw.get(key=banned).status == 429
    for cost in (4, 4, 2):
        Client(port).post("/v1/decide", json={"subject": "job", "cost": cost})
    assert gw.statuses(1) + gw.statuses(2, key="wrong") == [401, 401, 429]
    fetches = issuer.fetches
    assert replay(gw) == {"hour", "preflight", "manual-ban", "failed-auth"}
    assert issuer.fetches == fetches


def test_credentials_of_the_upstream(gateway, upstream):
    upstream.handler = lambda request: Reply(status=401 if "bad" in request.headers["Authorization"] else 200)
    gw = gateway(one_tier({"access_log": "access.log", "auth": "upstream", "failed_auth": "2/h"}, hour=hourly(3)))
    statuses = [gw.get(key=key).status for key in ["good", "bad1", "bad2", "bad3", "new", "good", "good", "good"]]
    assert statuses == [200, 401, 401, 429, 429, 200, 200, 429]
    assert replay(gw) == {"hour", "failed-auth"}


def test_tokens_and_money_are_reserved_and_settled_again(gateway, upstream):
    upstream.handler = Model()
    gw = gateway(one_tier(
        {"access_log": "access.log", "workers": 1, "llm": "openai",
         "prices": {"big": {"input": 100, "cached_input": 10, "output": 400}, "small": {"input": 1, "output": 2}}},
        tokens=hourly(9000, counts="tokens", per=["key", "body:model"]),
        spend={"sliding_window": "0.50/h", "counts": "money", "per": "body:model"}))
    key = gw.issue_key()

    def ask(seed):
        chance = random.Random(seed)
        body = {"model": chance.choice(["big", "small"]), "messages": [{"role": "user", "content": "hi " * seed}]}
        headers = {"X-Input": chance.randrange(100, 900), "X-Cached": 50, "X-Output": chance.randrange(1, 40)}
        gw.post("/v1/chat/completions", key=key, headers=headers,
                json=body | chance.choice([{}, {"max_tokens": 10}, {"max_tokens": 2000}]))

    in_parallel(80, ask, threads=3)
    assert replay(gw) == {"tokens", "spend"}
