"""A caller's verdict: where it is known, whom it names, and what it keeps to itself."""

import json

import pytest

from harness import Client, free_port, wait_until
from harness.budgets import hourly, one_tier
from harness.described import described, issue, wait_until_counted
from harness.fleet import shared, wait_for_key

pytestmark = pytest.mark.both_stores

BAN = {"after": 2, "within": "1min", "for": "2h"}
BY_VALUE = {"routes": [{"match": "/search", "limits": {"search": hourly(2, per=["key", "param:x"])}}]}


def verdict(gw, key):
    return described(gw.admin, f"/v1/keys/{key.id}/usage")["verdict"]


def own_verdict(gw, key):
    return described(gw, "/_weir/usage", key=key)["verdict"]


def lead(found):
    return found["state"], found["limits"][0]["name"]


def test_a_budget_by_value_is_found_after_a_restart_and_the_value_is_kept_nowhere(gateway):
    gw = gateway(BY_VALUE)
    key = issue(gw)
    assert gw.statuses(3, "/search?x=ann-smith", key=key)[-1] == 429
    gw.restart()
    found = own_verdict(gw, key)
    assert lead(found) == ("refused", "search") and found["limits"][0]["remedies"] == ["raise", "reset", "wait"]
    stored = b"".join(path.read_bytes() for path in gw.data_dir.rglob("*") if path.is_file())
    assert b"ann-smith" not in stored + json.dumps(found).encode()
    described(gw.admin, f"/v1/keys/{key.id}/reset", "POST")
    assert verdict(gw, key)["state"] == "ok" and gw.get("/search?x=ann-smith", key=key).status == 200


@pytest.mark.embedded_only
def test_any_gateway_of_a_fleet_has_the_verdict(gateway, redis):
    first, second = (gateway(BY_VALUE | shared(redis)) for _ in range(2))
    key = issue(first)
    wait_for_key([first, second], key)
    assert first.statuses(3, "/search?x=1", key=key)[-1] == 429
    wait_until(lambda: verdict(second, key)["refusals"], "the first gateway to save")
    assert lead(verdict(second, key)) == lead(own_verdict(second, key)) == ("refused", "search")
    assert described(second.admin, "/v1/ranking")["callers"][0]["verdict"]["state"] == "refused"


def test_the_operator_is_told_who_spent_a_shared_budget_and_a_holder_is_not(gateway):
    gw = gateway({"limits": {"team": hourly(10, per="account")}})
    mine, other = issue(gw, account="acme"), issue(gw, account="acme")
    gw.statuses(9, "/rival-path", key=other, headers={"X-Call-Site": "rival.py:1"})
    assert gw.statuses(2, "/orders", key=mine) == [200, 429]
    wait_until_counted(gw, 11)
    gauge = verdict(gw, mine)["limits"][0]
    assert gauge["remedies"] == ["configure", "wait"]
    assert [gauge["spenders"][names][0] for names in ("callers", "call_sites")] == [
        {"name": other.id, "units": 9}, {"name": "rival.py:1", "units": 9}]
    own = own_verdict(gw, mine)
    assert (own["limits"][0]["spenders"]["units"], own["limits"][0]["spenders"]["own_units"]) == (10, 1)
    assert "rival" not in json.dumps(own) and other.id not in json.dumps(own)


def test_a_routes_limit_blames_only_what_spent_it(gateway):
    gw = gateway({"routes": [{"match": "/search", "limits": {"search": {"sliding_window": "2/30day"}}}]})
    key = issue(gw)
    gw.statuses(20, "/orders", key=key, headers={"X-Call-Site": "orders.py:1"})
    gw.statuses(3, "/search", key=key, headers={"X-Call-Site": "search.py:1"})
    wait_until_counted(gw, 23)
    spenders = verdict(gw, key)["limits"][0]["spenders"]
    assert spenders["call_sites"] == [{"name": "search.py:1", "units": 2}]
    assert (spenders["period"], spenders["partial"]) == (7 * 86400, True)


def test_a_hidden_budget_reaches_a_holder_only_once_it_has_refused_them(gateway):
    gw = gateway({"routes": [{"match": "/reset", "limits": {"mails": hourly(2, per="param:email")}}]})
    curious, other = issue(gw), issue(gw)
    assert [gw.get("/reset?email=ann", key=key).status for key in (curious, other)] == [200, 200]
    wait_until_counted(gw, 2)
    assert lead(verdict(gw, curious)) == ("refused", "mails")
    assert "mails" not in gw.get("/_weir/usage", key=curious).text and own_verdict(gw, curious)["state"] == "ok"
    gw.get("/reset?email=ann", key=curious)
    wait_until_counted(gw, 3)
    assert lead(own_verdict(gw, curious)) == ("refused", "mails")


def test_looking_earns_no_ban_and_a_ban_tells_what_lifting_it_leaves(gateway):
    gw = gateway(one_tier({"routes": [{"match": "/big", "cost": 10}]}, hour=hourly(15, ban=BAN)))
    key = issue(gw)
    assert gw.statuses(2, "/big", key=key) == [200, 429]
    wait_until_counted(gw, 2)
    assert [verdict(gw, key)["state"] for _ in range(3)] == ["refused"] * 3
    gw.get("/big", key=key)
    gauge = verdict(gw, key)["limits"][0]
    assert (gauge["state"], gauge["remedies"]) == ("banned", ["lift", "reset", "wait"])
    assert 3000 < gauge["retry_after_lift"] <= 3601 < gauge["retry_after"]


def test_waiting_does_not_help_a_cost_above_the_whole_limit(gateway):
    gw = gateway(one_tier({"routes": [{"match": "/big", "cost": 10}]}, hour=hourly(100)))
    key = issue(gw, limits={"hour": "5/h"})
    refusal = gw.get("/big", key=key)
    wait_until_counted(gw, 1)
    found = verdict(gw, key)
    assert (found["retry_after"], found["limits"][0]["remedies"]) == (int(refusal.headers["Retry-After"]), ["raise"])


def test_a_key_that_leaves_an_account_leaves_its_budgets(gateway):
    gw = gateway({"limits": {"office": hourly(1, per=["account", "ip"])}})
    key = issue(gw, account="acme")
    gw.statuses(2, key=key)
    wait_until_counted(gw, 2)
    assert lead(verdict(gw, key)) == ("refused", "office")
    described(gw.admin, f"/v1/keys/{key.id}", "PATCH", json={"account": "other"})
    assert verdict(gw, key)["state"] == "ok" and gw.get(key=key).status == 200


def test_an_address_that_fails_to_authenticate_has_a_verdict(gateway):
    gw = gateway({"auth": "required", "failed_auth": "2/h"})
    assert gw.statuses(3, key="wrong") == [401, 401, 429]
    wait_until_counted(gw, 3)
    assert lead(described(gw.admin, "/v1/callers/ip:127.0.0.1/usage")["verdict"]) == ("refused", "failed-auth")
    assert "Refused by the limit failed-auth" in gw.cli("top", "127.0.0.1").stdout
    assert "ip:192.0.2.1" in described(gw.admin, "/v1/callers/nobody/usage", status=400)["detail"]


def test_a_decisions_subject_is_judged_in_its_latest_tier(gateway):
    port = free_port()
    gw = gateway({"decisions": port, "default_tier": "free",
                  "tiers": {"free": {"hour": hourly(2)}, "pro": {"hour": hourly(100)}}})
    gw.wait_for_port(port)

    def state_after(total, times, tier):
        for _ in range(times):
            Client(port).post("/v1/decide", json={"subject": "ann", "tier": tier})
        wait_until_counted(gw, total)
        return described(gw.admin, "/v1/callers/subject:ann/usage")["verdict"]["state"]
    assert [state_after(3, 3, "free"), state_after(4, 1, "pro")] == ["refused", "ok"]


def test_the_upstreams_credential_beside_a_key_can_be_what_refuses(gateway):
    gw = gateway({"auth": "upstream", "default_tier": "free",
                  "tiers": {"free": {"small": hourly(2)}, "pro": {"large": hourly(100)}}})
    key = issue(gw, tier="pro")
    assert gw.statuses(3, key="upstream-token", headers={"X-API-Key": key})[-1] == 429
    wait_until_counted(gw, 3)
    found = verdict(gw, key)
    assert lead(found) == ("refused", "small") and "raise" not in found["limits"][0]["remedies"]


def test_requests_in_flight_refuse_until_they_end(gateway, upstream, held, connect):
    gw = gateway(one_tier(running={"concurrent": 1}))
    key = issue(gw)
    slow = connect(gw).send(gw.encode(key=key))
    wait_until(lambda: upstream.requests, "the request to be under way")
    found = verdict(gw, key)
    assert (found["retry_after"], found["limits"][0]["remedies"]) == (1, ["raise", "wait"])
    held.set()
    slow.read_response()
    wait_until(lambda: verdict(gw, key)["state"] == "ok", "the slot to be free")


@pytest.mark.parametrize("own, other, helps", [
    ({"shared": hourly(1, per="account")}, {"shared": hourly(9, per="account")}, True),
    ({"shared": hourly(1, per="account")}, {"hour": hourly(9)}, True),
    ({"shared": hourly(1, per="account")}, {"shared": {"sliding_window": "1/day", "per": "account"}}, False),
], ids=["higher", "absent", "lower"])
def test_another_tier_is_a_remedy_only_if_it_allows_more(gateway, own, other, helps):
    gw = gateway({"default_tier": "own", "tiers": {"own": own, "other": other}})
    key = issue(gw, account="acme")
    assert gw.statuses(2, key=key) == [200, 429]
    wait_until_counted(gw, 2)
    assert ("tier" in verdict(gw, key)["limits"][0]["remedies"]) == helps


def test_a_budget_that_a_reset_left_full_is_not_running_out(gateway):
    gw = gateway(one_tier(hour=hourly(30)))
    key = issue(gw)
    gw.statuses(30, key=key)
    wait_until_counted(gw, 30)
    described(gw.admin, f"/v1/keys/{key.id}/reset", "POST")
    wait_until(lambda: verdict(gw, key)["limits"][0]["remaining"] == 30, "the reset")
    assert verdict(gw, key)["state"] == "ok"


def test_a_revoked_key_is_refused_by_no_limit(gateway):
    gw = gateway(one_tier(hour=hourly(2)))
    runaway, other = issue(gw), issue(gw)
    assert gw.statuses(3, key=runaway) + gw.statuses(1, key=other) == [200, 200, 429, 200]
    wait_until_counted(gw, 4)
    described(gw.admin, f"/v1/keys/{runaway.id}/revoke", "POST")
    assert (verdict(gw, runaway)["retry_after"], gw.get(key=runaway).status) == (0, 401)
    ranked = [standing["caller"] for standing in described(gw.admin, "/v1/ranking")["callers"]]
    assert ranked.index(other.id) < ranked.index(runaway.id)
    assert "retry in" not in gw.cli("top", runaway.id).stdout


@pytest.mark.parametrize("hidden", [True, False])
def test_a_holder_learns_of_a_limit_in_shadow_unless_it_is_hidden(gateway, hidden):
    gw = gateway(one_tier(trial=hourly(1, shadow=True, hidden=hidden), hour=hourly(9)))
    key = issue(gw)
    assert gw.statuses(2, key=key) == [200, 200]
    wait_until_counted(gw, 2)
    own = described(gw, "/_weir/usage", key=key)
    assert [hit["limit"] for hit in own["usage"]["shadow"]] == ([] if hidden else ["trial"])
    assert ("trial" in json.dumps(own)) != hidden
