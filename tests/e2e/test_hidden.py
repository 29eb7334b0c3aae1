"""Callers learn nothing of other people's budgets, or of routes that are none of their business."""

import pytest
import yaml

from harness import ROOT
from harness.budgets import problem, remaining
from harness.described import described, issue


def test_a_stranger_cannot_see_that_a_reset_was_asked_for(gateway, upstream):
    gw = gateway(yaml.safe_load((ROOT / "examples/login.yaml").read_text()) | {"upstream": upstream.url})
    answers = [gw.post("/v1/password-reset", json={"email": "ann@example.com"}, source=f"127.0.1.{number}")
               for number in range(1, 5)]
    for answer in answers[:3]:
        assert set(remaining(answer)) == {"second", "senders"}
        assert answer.headers["X-RateLimit-Limit"] == "20" and "mailbox" not in answer.headers["RateLimit-Policy"]
    assert problem(answers[3], 429)["violated-policies"] == ["mailbox"]
    assert remaining(answers[3])["mailbox"] == 0 and answers[3].headers["X-RateLimit-Limit"] == "3"


def test_which_limits_are_hidden(gateway):
    shown = {"key": {}, "ip": {"per": "ip"}, "account": {"per": "account"}, "all": {"per": "global"},
             "pair": {"per": ["ip", "param:user"]}, "secret": {"per": "header:X-API-Key"},
             "told": {"per": "param:user", "hidden": False}}
    hidden = {"tenant": {"per": "header:X-Tenant"}, "user": {"per": "param:user"},
              "both": {"per": ["param:user", "body:email"]}, "quiet": {"hidden": True}}
    gw = gateway({"tiers": {"only": {}},
                  "limits": {name: {"sliding_window": "9/h"} | more for name, more in (shown | hidden).items()}})
    key = issue(gw, account="acme")
    assert set(remaining(gw.get("/?user=ann", key=key, headers={"X-Tenant": "a"}))) == set(shown)
    own = described(gw, "/_weir/usage?range=1h", key=key)
    assert {limit["name"] for limit in own["limits"] + own["budgets"]} == set(shown)
    assert "quiet" in [budget["name"] for budget in described(gw.admin, f"/v1/keys/{key.id}/usage")["budgets"]]


@pytest.mark.parametrize("name", ["RateLimit", "RateLimit-Policy", "X-RateLimit-Limit"])
def test_a_hidden_limit_alone_sends_no_budget_until_it_refuses(gateway, name):
    gw = gateway({"tiers": {"only": {"quiet": {"sliding_window": "1/h", "hidden": True}}}})
    assert [name in gw.get().headers for _ in range(2)] == [False, True]


def test_a_holder_is_shown_only_routes_that_limit_or_cost_them(gateway):
    gw = gateway("""
        tiers: {only: {}}
        routes:
          - {match: /internal/debug, exempt: true}
          - {match: /internal/free, cost: 0}
          - {match: /internal/trial, limits: {trial: {sliding_window: 5/h, shadow: true}}}
          - {match: /internal/quiet, limits: {quiet: {sliding_window: 5/h, hidden: true}}}
          - {match: /internal/beta, hidden: true, cost: 2, limits: {beta: {sliding_window: 2/h}}}
          - {match: /search, cost: 3}
          - {match: /mail, limits: {mail: {sliding_window: 5/h}, inbox: {sliding_window: 5/h, per: "param:to"}}}
    """)
    key = issue(gw)
    own = described(gw, "/_weir/usage", key=key)
    assert [(route["match"], [limit["name"] for limit in route["limits"]]) for route in own["routes"]] == [
        (["/search"], []), (["/mail"], ["mail"])]
    assert [budget["name"] for budget in own["budgets"]] == ["mail"]
    assert gw.statuses(2, "/internal/beta", key=key) == [200, 429]
    assert len(described(gw.admin, "/v1/status")["routes"]) == 7
