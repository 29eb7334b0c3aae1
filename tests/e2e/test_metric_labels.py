"""Metrics by route, tier and upstream; and the account, tier and trace id in the logs."""

import json
import subprocess

from harness import Reply, wait_until

TIERS = {"tiers": {"free": {"hour": {"sliding_window": "2/h"}}, "paid": {"hour": {"sliding_window": "99/h"}}},
         "default_tier": "free"}
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACEPARENT = f"00-{TRACE_ID}-00f067aa0ba902b7-01"


def samples(gw, requests):
    """By name and labels, once that many requests have been counted."""
    def scrape():
        lines = [line.rsplit(" ", 1) for line in gw.admin.get("/metrics").text.splitlines() if line[0] != "#"]
        found = {name.removeprefix("weir_"): float(value) for name, value in lines}
        assert len(found) == len(lines)
        return sum(found[name] for name in found if name.startswith("requests_total{")) == requests and found
    return wait_until(scrape, f"{requests} requests in the metrics")


def test_requests_are_counted_by_route_tier_and_upstream_across_a_reload(gateway, make_upstream):
    files = make_upstream(lambda request: Reply(status=503))
    routes = [{"match": "GET /users/{id}", "cost": 2}, {"match": "/files/*", "upstream": f"{files.url}/hush"}]
    gw = gateway(TIERS | {"routes": routes})
    paid = gw.issue_key(tier="paid")
    assert samples(gw, 0)['route_requests_total{route="GET /users/{id}",outcome="refused"}'] == 0
    assert gw.statuses(2, "/users/1") == [200, 429]
    assert gw.get("/files/a", key=paid).status == 503
    gw.reload(TIERS | {"routes": [{"match": "/new", "exempt": True}, *routes[::-1]]})
    assert [gw.get(path, key=paid).status for path in ("/users/2", "/elsewhere", "/new")] == [200] * 3

    found = samples(gw, 6)
    expected = {
        'requests_total{outcome="admitted"}': 4,
        'responses_total{class="2xx"}': 4,
        'request_duration_seconds_bucket{le="+Inf"}': 4,
        "cost_spent_total": 6,
        'route_requests_total{route="GET /users/{id}",outcome="admitted"}': 2,
        'route_requests_total{route="GET /users/{id}",outcome="refused"}': 1,
        'route_requests_total{route="/new",outcome="exempt"}': 1,
        'route_requests_total{route="(none)",outcome="admitted"}': 1,
        'route_responses_total{route="/files/*",class="5xx"}': 1,
        'route_request_duration_seconds_count{route="GET /users/{id}"}': 2,
        'tier_requests_total{tier="free",outcome="refused"}': 1,
        'tier_cost_spent_total{tier="paid"}': 4,
        'upstream_responses_total{upstream="default",class="2xx"}': 4,
        f'upstream_responses_total{{upstream="{files.url.removeprefix("http://")}",class="5xx"}}': 1,
    }
    assert {name: found[name] for name in expected} == expected
    text = gw.admin.get("/metrics").text
    assert "hush" not in text and "elsewhere" not in text
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_a_label_has_a_bounded_number_of_values(gateway):
    gw = gateway({"routes": [{"match": f"/r{n}", "cost": 1} for n in range(300)]})
    assert [gw.get(f"/r{n}").status for n in (249, 250, 299)] == [200] * 3
    costs = {name: value for name, value in samples(gw, 3).items() if name.startswith("route_cost")}
    assert len(costs) == 251
    assert {name: value for name, value in costs.items() if value} == {
        'route_cost_spent_total{route="/r249"}': 1, 'route_cost_spent_total{route="(other)"}': 2}


def test_a_refusals_line_has_the_account_tier_and_trace_id(gateway, upstream):
    gw = gateway(TIERS)
    key = gw.issue_key(account="acme")
    assert gw.statuses(2, key=key, headers={"traceparent": TRACEPARENT}) == [200, 200]
    assert upstream.requests[0].headers["traceparent"] == TRACEPARENT
    assert [gw.get(key=key, headers=headers).status for headers in ({}, {"Traceparent": TRACEPARENT})] == [429, 429]
    wait_until(lambda: len(gw.records(event="refused")) == 2)
    assert {(it["account"], it["tier"], it["trace_id"]) for it in gw.records(event="refused")} == {
        ("acme", "free", None), ("acme", "free", TRACE_ID)}


def test_the_access_log_has_the_trace_id_of_a_valid_traceparent_alone(gateway):
    secret = "0123456789abcdef0123456789abcdef"
    cases = {
        TRACEPARENT: TRACE_ID,
        f"01{TRACEPARENT[2:]}-more-fields": TRACE_ID,
        f"01{TRACEPARENT[2:]}0": None,
        f"{TRACEPARENT}-more": None,
        f"ff{TRACEPARENT[2:]}": None,
        TRACEPARENT.upper(): None,
        TRACEPARENT[:-1]: None,
        TRACEPARENT.replace(TRACE_ID, "0" * 32): None,
        TRACEPARENT.replace("00f067aa0ba902b7", "0" * 16): None,
        TRACEPARENT.replace(TRACE_ID, '"' * 32): None,
        TRACEPARENT.replace(TRACE_ID, secret): None,
    }
    gw = gateway(TIERS | {"access_log": "access.log"})
    gw.cli("key", "import", "-", input=f"key,tier,account\n{secret},paid,acme\n")
    for number, header in enumerate(cases):
        assert gw.get(f"/{number}", key=secret, headers={"traceparent": header}).status == 200
    gw.stop()
    lines = {line["path"]: line for line in map(json.loads, (gw.folder / "access.log").read_text().splitlines())}
    assert [lines[f"/{number}"]["trace_id"] for number in range(len(cases))] == list(cases.values())
    assert {(line["account"], line["tier"]) for line in lines.values()} == {("acme", "paid")}
