"""Tokens, accounts, bans and conditions, where one meets another."""

import base64
from urllib.parse import quote

import pytest

from harness import ROOT, free_port, wait_until
from harness.budgets import budget, hourly
from harness.described import described, wait_until_counted
from harness.fleet import shared
from harness.models import Model
from harness.tokens import Issuer

TIERS = {"tiers": {"free": {"hour": hourly(1000)}, "enterprise": {"hour": hourly(5000)}}, "default_tier": "free"}


@pytest.fixture
def issuer(cleanup):
    return cleanup.enter_context(Issuer())


@pytest.fixture
def signed_in(issuer):
    return TIERS | {"jwt": issuer.setting(account="org", tier="plan")}


@pytest.mark.threads
def test_no_claim_exempts_a_suspended_or_banned_caller_anywhere_in_a_fleet(gateway, redis, issuer, signed_in):
    config = signed_in | shared(redis) | {"routes": [
        {"match": "/*", "when": {"claim:staff": True}, "exempt": True},
        {"match": "/reports", "unless": {"tier": "enterprise"}, "deny": True}]}
    first, second = gateway(config), gateway(config)

    def status(path="/"):
        return second.get(path, key=issuer.token(org="acme", staff=True, plan="enterprise")).status
    assert status("/reports") == 200
    for command, undo, path, refusal in [
            (["account", "update", "acme", "--tier", "free"], ["account", "update", "acme", "--tier", "default"],
             "/reports", 403),
            (["account", "suspend", "acme"], ["account", "resume", "acme"], "/", 403),
            (["ban", "add", "account:acme"], ["ban", "lift", "account:acme"], "/", 429),
            (["ban", "add", issuer.user("ada")], ["ban", "lift", issuer.user("ada")], "/", 429)]:
        first.cli(*command)
        wait_until(lambda: status(path) == refusal)
        second.reload()
        assert status(path) == refusal
        first.cli(*undo)
        wait_until(lambda: status(path) == 200)


def test_a_saved_reply_is_not_given_to_a_caller_who_has_lost_access(gateway, issuer, signed_in, upstream):
    gw = gateway(signed_in | {"routes": [{"match": "/orders", "scope": "orders"}]})

    def order(scope="orders"):
        return gw.post("/orders", key=issuer.token(org="acme", scope=scope), json={},
                       headers={"Idempotency-Key": "order-1"}).status
    assert [order(), order(), order("read")] == [200, 200, 403]
    gw.cli("account", "suspend", "acme")
    assert order() == 403 and len(upstream.requests) == 1


def test_a_model_is_found_after_a_large_prompt(gateway, issuer, signed_in, upstream):
    upstream.handler = Model()
    gw = gateway(signed_in | {"routes": [
        {"match": "POST /v1/*", "when": {"body:model": "secret"}, "unless": {"claim:staff": True}, "deny": True},
        {"match": "POST /v1/*", "when": {"body:model": "big*"}, "unless": {"tier": "enterprise"}, "cost": 10},
        {"match": "/v1/chat/completions", "llm": "openai"}]})

    def ask(user, model, **claims):
        return gw.post("/v1/chat/completions", key=issuer.token(user, **claims), json={
            "messages": [{"role": "user", "content": "word " * 400_000}], "max_tokens": 5, "model": model})
    assert [budget(ask("ada", "big-2"))[1], budget(ask("bob", "small"))[1],
            budget(ask("cy", "big", plan="enterprise"))[1]] == [990, 999, 4999]
    assert [ask("ada", "secret", staff=staff).status for staff in (False, True)] == [403, 200]


def test_nginx_asks_about_hosts_and_users(gateway, issuer, signed_in, upstream, nginx):
    port = free_port()
    gw = gateway(signed_in | {"decisions": f"127.0.0.1:{port}", "routes": [
        {"match": "/*", "when": {"host": "old.example.com"}, "deny": True}, {"match": "/admin", "scope": "admin"}]})
    gw.wait_for_port(port)
    front = nginx((ROOT / "examples/nginx-auth-request.conf").read_text()
                  .replace("127.0.0.1:8082", f"127.0.0.1:{port}").replace("127.0.0.1:3000", upstream.address))
    assert front.get(headers={"Host": "OLD.example.com.:80", "X-Forwarded-Host": "new.example.com"}).status == 403
    assert [front.get("/admin", key=issuer.token(**claims), headers={"X-Weir-Subject": "eve"}).status
            for claims in ({}, {"exp": 1}, {"scope": "admin"})] == [403, 401, 200]
    assert [request.headers["X-Weir-Subject"] for request in upstream.requests] == ["ada"]
    gw.cli("ban", "add", "127.0.0.0/8", "--for", "1h")
    wait_until(lambda: front.get().status == 429)


@pytest.mark.parametrize("key_from", ["bearer", "scheme:Token", "basic"])
def test_a_token_is_found_wherever_an_issued_key_is(gateway, issuer, signed_in, key_from):
    gw = gateway(signed_in | {"auth": "required", "key_from": [key_from]})
    for secret in gw.issue_key(), issuer.token():
        places = [{"Sec-WebSocket-Protocol": f"chat, {secret}"}, {"Sec-WebSocket-Protocol": f"bearer.{secret}"}]
        places += [{"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
                   for pair in (f"ada:{secret}", f"{secret}:")]
        if key_from != "basic":
            places += [{"Authorization": f"Bearer {secret}"}, {"Authorization": f'Key realm="a", token="{secret}"'}]
        assert [gw.get(headers=headers).headers.get("X-RateLimit-Remaining") for headers in places] == [
            str(999 - sent) for sent in range(len(places))], secret[:5]


@pytest.mark.both_stores
def test_the_operator_sees_what_a_users_account_does_to_them(gateway, issuer, signed_in):
    gw = gateway(signed_in | {"limits": {"org": hourly(100) | {"per": "account"}}})
    gw.cli("account", "update", "acme", "--limit", "org=3/h")

    def verdict():
        return described(gw.admin, f"/v1/callers/{quote(issuer.user('ada'), safe='')}/usage")["verdict"]
    assert [gw.get(key=issuer.token(user, org="acme")).status for user in ("ada", "bob", "bob")] == [200] * 3
    wait_until_counted(gw, 3)
    assert verdict()["state"] == "refused"
    assert [(it["name"], it["remaining"]) for it in verdict()["limits"]] == [("org", 0), ("hour", 999)]
    gw.cli("account", "update", "acme", "--limit", "org=30/h", "--tier", "enterprise")
    wait_until(lambda: {it["name"]: it["remaining"] for it in verdict()["limits"]} == {"org": 27, "hour": 4999})
    gw.cli("account", "suspend", "acme")
    wait_until(lambda: verdict().get("suspended_account") == "acme")
    gw.cli("ban", "add", "account:acme")
    wait_until(lambda: verdict()["state"] == "banned")


def test_an_accounts_budgets_are_shown_beside_a_condition_on_the_tier(gateway):
    gw = gateway(TIERS | {"limits": {"org": hourly(100) | {"per": "account"}},
                          "routes": [{"match": "/chat", "unless": {"tier": "enterprise"}, "cost": 10}]})
    gw.get("/chat", key=gw.issue_key(account="acme"))
    assert [it["remaining"] for it in described(gw.admin, "/v1/accounts/acme/usage")["budgets"]] == [90]
