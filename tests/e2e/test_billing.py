"""Billing days, time zones and overage."""

import calendar
import itertools
import json
import random
import re
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from harness import Reply, free_port, in_parallel, run_weir, wait_until
from harness.described import described, issue
from harness.fleet import metric, shared, wait_for_health, wait_for_key
from test_webhooks import SECRET


def plan(limit, **more):
    return {"tiers": {"team": {"month": {"per": "account", **limit}}}, **more}


def cycle_end(now, day, zone):
    local = datetime.fromtimestamp(now, ZoneInfo(zone))
    for months in itertools.count(local.year * 12 + local.month - 1):
        year, month = months // 12, months % 12 + 1
        end = datetime(year, month, min(day, calendar.monthrange(year, month)[1]), tzinfo=local.tzinfo).timestamp()
        if end > now:
            return int(end)


def reset(response):
    return int(response.headers["X-RateLimit-Reset"])


def budget(response):
    return response.status, int(response.headers["X-RateLimit-Limit"]), int(response.headers["X-RateLimit-Remaining"])


def update(gw, account, **fields):
    described(gw.admin, f"/v1/accounts/{account}", "PATCH", json=fields)


def overage(gw, field="overage"):
    return sum(line[field] for line in gw.admin.get("/v1/statements?by=account&cycle=current&account=acme").json())


def send_in_order(gw, keys):
    """A request ends a moment after its answer, so on another worker the next could end before it."""
    def ended():
        return sum(map(int, re.findall(r"^weir_requests_total\S* (\d+)$", gw.admin.get("/metrics").text, re.MULTILINE)))
    for count, key in enumerate(keys, ended() + 1):
        assert gw.get(key=key).status == 200
        wait_until(lambda count=count: ended() >= count, "the request to end")


def statement(gw, by="account"):
    return gw.cli_json("usage", "export", "--by", by, "--from", "2000-01-01")


@pytest.mark.both_stores(always=True)
def test_months_follow_the_account_and_days_its_zone(gateway):
    gw = gateway(plan({"fixed_window": "9/month"}, time_zone="Asia/Kathmandu", routes=[
        {"match": "/day", "limits": {"day": {"fixed_window": "2/day"}}},
        {"match": "/all", "limits": {"all": {"fixed_window": "2/month", "per": "global"}}}]))
    zones = random.Random(18).sample(["Europe/Kyiv", "America/Havana", "Pacific/Kiritimati", "America/Santiago",
                                      "Australia/Lord_Howe", None], 6)
    ends = {}
    for day, zone in zip([28, 29, 30, 31, 15, None], zones):
        key = issue(gw, account=f"a{day}")
        update(gw, f"a{day}", billing_day=day, time_zone=zone)
        zone = zone or "Asia/Kathmandu"
        ends[key] = reset(gw.get(key=key))
        assert abs(ends[key] - cycle_end(time.time(), day or 1, zone)) <= 1
        midnight = datetime.now(ZoneInfo(zone)).replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
        assert abs(reset(gw.get("/day", key=key)) - midnight.timestamp()) <= 1
        assert abs(described(gw.admin, f"/v1/keys/{key.id}/usage")["budgets"][0]["reset"] - ends[key]) <= 1
    assert abs(reset(gw.get("/all", key=key)) - cycle_end(time.time(), 1, "Asia/Kathmandu")) <= 1
    gw.restart()
    for key, end in ends.items():
        response = gw.get(key=key)
        assert abs(reset(response) - end) <= 1 and budget(response)[2] <= 6


@pytest.mark.both_stores
def test_a_new_day_or_zone_refills_nothing(gateway):
    gw = gateway(plan({"fixed_window": "2/month"}))
    key = issue(gw, account="acme")
    assert gw.statuses(2, key=key) == [200, 200]
    end = reset(gw.get(key=key))
    for fields in [{"time_zone": "America/New_York"}, {"billing_day": 5}, {"billing_day": 25},
                   {"time_zone": "Asia/Tokyo"}]:
        update(gw, "acme", **fields)
        response = gw.get(key=key)
        assert response.status == 429 and reset(response) >= end - 1
        end = reset(response)
    assert abs(reset(gw.restart().get(key=key)) - end) <= 1


@pytest.mark.both_stores
def test_overage_follows_a_billing_day_that_is_set_while_nothing_is_spent(gateway, upstream):
    """Whatever today is, one of the two days ends its month before the other does."""
    upstream.handler = lambda request: Reply(500 if request.target == "/bad" else 200)
    gw = gateway(plan({"fixed_window": "2/month", "over": "allow", "refund": ["5xx"], "notify": ["100%"]},
                      webhook={"url": f"{upstream.url}/hook", "secret": SECRET}))
    ends = {}
    for account, before, after in ("a", 1, 15), ("b", 15, 1):
        key = issue(gw, account=account)
        update(gw, account, billing_day=before)
        assert gw.get("/bad", key=key).status == 500
        wait_until(lambda key=key: gw.get("/_weir/usage", key=key).json()["budgets"][0]["remaining"] == 2, "the refund")
        update(gw, account, billing_day=after)
        gw.get(key=key)
        ends[account] = reset(gw.get(key=key))
    upstream.wait_for_requests(8)
    events = [json.loads(request.body)["data"] for request in upstream.requests if request.target == "/hook"]
    assert {event["account"] for event in events} == set(ends)
    for event in events:
        assert abs(datetime.fromisoformat(event["resets_at"]).timestamp() - ends[event["account"]]) <= 1


@pytest.mark.both_stores(always=True)
def test_over_goes_on_past_the_count_and_the_headers_tell_of_the_count(gateway, upstream):
    gw = gateway(plan({"fixed_window": "10/month", "over": "20%", "refund": ["5xx"]}))
    key = issue(gw, account="acme")
    assert [budget(gw.get(key=key)) for _ in range(11)] == [(200, 10, max(left, 0)) for left in range(9, -2, -1)]
    upstream.answer(Reply(500), Reply(200))
    assert budget(gw.get(key=key)) == (500, 10, 0)
    last = gw.get(key=key)
    assert budget(last) == (200, 10, 0) and "Retry-After" not in last.headers
    assert last.headers["RateLimit-Policy"].startswith('"month";q=10;')
    assert budget(gw.get(key=key)) == (429, 10, 0)
    wait_until(lambda: overage(gw) == 2, "the overage")
    [shown] = described(gw.admin, f"/v1/keys/{key.id}/usage")["budgets"]
    assert (shown["limit"], shown["remaining"], shown["over"], shown["overage"]) == (10, 0, "20%", 2)
    assert metric(gw, "overage_total") == 2
    assert "allows 20% more" in gw.cli("check").stdout


@pytest.mark.both_stores
def test_over_that_is_turned_on_in_mid_cycle_counts_what_was_spent(gateway):
    gw = gateway(plan({"fixed_window": "3/month"}))
    key = issue(gw, account="acme")
    assert gw.statuses(4, key=key) == [200, 200, 200, 429]
    gw.reload(plan({"fixed_window": "3/month", "over": "allow"}))
    assert gw.statuses(2, key=key) + gw.restart().statuses(2, key=key) == [200] * 4
    wait_until(lambda: overage(gw) == 4, "the overage")
    assert "Past the limit month" in gw.cli("top", "--once", key.id).stdout


@pytest.mark.both_stores(always=True)
@pytest.mark.parametrize("between, change", [({}, "reload"), ({}, "restart")])
def test_over_that_is_turned_off_and_on_again_counts_what_was_spent_between(gateway, between, change):
    month = {"fixed_window": "5/month"}
    gw = gateway(plan(month | {"over": "allow"}))
    key = issue(gw, account="acme")
    assert gw.get(key=key).status == 200
    for limit, statuses in (between, [200] * 4 + [429]), ({"over": "allow"}, [200] * 2):
        gw.configure(plan(month | limit))
        getattr(gw, change)()
        assert gw.statuses(len(statuses), key=key) == statuses
    wait_until(lambda: overage(gw) == 2, "the overage")


@pytest.mark.threads
@pytest.mark.both_stores(always=True)
def test_each_request_is_judged_by_the_plan_that_admitted_it(gateway):
    """The requests reach both workers, and in a fleet some wait for the store together."""
    gw = gateway({"default_tier": "small", "tiers": {
        name: {"month": {"fixed_window": f"{count}/month", "per": "account", "over": "allow"}}
        for name, count in [("small", 2), ("large", 1000)]}})
    expected = {}
    for number in range(3):
        small, large = (issue(gw, account=f"a{number}", tier=tier) for tier in ("small", "large"))
        send_in_order(gw, [small, large, small, large, large, small, large])
        expected |= {small.id: 2, large.id: 0}
    gw.stop()
    assert {line["key"]: line["overage"] for line in statement(gw, "key")} == expected


@pytest.mark.both_stores(always=True)
def test_a_request_that_is_past_two_limits_is_billed_once(gateway):
    gw = gateway({"tiers": {"team": {"month": {"fixed_window": "5/month", "per": "account", "over": "allow"},
                                     "own": {"fixed_window": "2/month", "over": "allow"}}}})
    first, second = issue(gw, account="acme"), issue(gw, account="acme")
    send_in_order(gw, [first] * 4 + [second] * 4)
    gw.stop()
    assert {line["key"]: line["overage"] for line in statement(gw, "key")} == {first.id: 2, second.id: 3}


@pytest.mark.both_stores(always=True)
def test_requests_that_were_never_served_push_no_others_into_overage(gateway, upstream):
    gw = gateway(plan({"fixed_window": "5/month", "over": "allow"},
                      routes=[{"match": "/down", "upstream": f"http://127.0.0.1:{free_port()}"}]))
    key = issue(gw, account="acme")
    assert gw.statuses(3, "/down", key=key) == [502] * 3
    assert [gw.post("/", key=key, headers={"Idempotency-Key": "once"}).status for _ in range(3)] == [200] * 3
    assert gw.statuses(5, key=key) == [200] * 5
    gw.restart()
    assert overage(gw, "units") == len(upstream.requests) == 6 and overage(gw) == 1


@pytest.mark.both_stores
def test_a_total_is_never_shown_and_follows_a_backup_a_reload_and_a_reset(gateway, store, tmp_path):
    """The requests that fail spend the budget and not its total, so a total that was opened afresh is too high."""
    config = plan({"fixed_window": "5/month", "over": "allow"},
                  routes=[{"match": "/down", "upstream": f"http://127.0.0.1:{free_port()}"}])
    old = gateway(config)
    key = issue(old, account="acme")
    assert old.statuses(3, "/down", key=key) + old.statuses(2, key=key) == [502] * 3 + [200] * 2
    old.stop()
    old.cli("backup", tmp_path / "weir.backup")
    gw = gateway(config, start=False)
    gw.cli("restore", "--replace", tmp_path / "weir.backup")
    wait_for_key([gw.start()], key)
    gw.reload(config | {"cost": 1})
    assert gw.statuses(3, key=key) == [200] * 3
    paths = f"/v1/keys/{key.id}/usage", "/v1/accounts/acme/usage", "/v1/status", "/v1/usage", "/metrics"
    shown = [str(gw.get(key=key).headers.fields), gw.get("/_weir/usage", key=key).text,
             gw.cli("top", "--once", key.id).stdout, *(gw.admin.get(path).text for path in paths)]
    assert all("month" in text for text in shown[:4]) and not re.search("@total|@first", "".join(shown))
    gw.stop()
    gw.cli("account", "reset", "acme")
    gw.start()
    wait_until(lambda: gw.get("/_weir/usage", key=key).json()["budgets"][0]["remaining"] == 5, "the reset")
    assert gw.statuses(7, key=key) == [200] * 7
    gw.stop()
    assert [(line["units"], line["overage"]) for line in statement(gw)] == [(13, 1 + 2)]


@pytest.mark.both_stores
@pytest.mark.parametrize("counts, count, field, expected", [("tokens", 1000, "overage", 200),
                                                            ("money", 0.001, "overage_money", 0.0002)])
def test_reservations_are_no_overage(gateway, upstream, held, counts, count, field, expected):
    usage = {"prompt_tokens": 50, "completion_tokens": 100}
    upstream.handler = lambda request: held.wait() and Reply(json={"usage": usage})
    gw = gateway(plan({"fixed_window": f"{count}/month", "counts": counts, "over": "allow"}, llm="openai",
                      prices={"big": {"input": 1, "output": 1}}))
    key = issue(gw, account="acme")

    def ask(number):
        if number == 8:
            return upstream.wait_for_requests(8) and held.set()
        body = {"model": "big", "messages": [], "max_tokens": 5000}
        assert gw.post("/v1/chat/completions", key=key, json=body).status == 200
    in_parallel(9, ask)
    wait_until(lambda: overage(gw, field) == expected, "the overage")


@pytest.mark.slow
def test_overage_is_exact_in_a_busy_fleet_with_refunds_and_an_outage(gateway, upstream, redis, make_relay):
    upstream.handler = lambda request: Reply(500 if request.target == "/bad" else 200)
    relay = make_relay(redis)
    config = plan({"fixed_window": "3000/month", "over": "allow", "refund": ["5xx"]}, cost=10)
    nodes = [gateway(config | shared(relay, timeout="1s")) for _ in range(3)]
    key = issue(nodes[0], account="acme")
    wait_for_key(nodes, key)
    in_parallel(12, lambda at: nodes[at % 3].statuses(60, "/bad" if at % 4 == 0 else "/", key=key))
    relay.cut = True
    nodes[0].statuses(5, key=key)
    relay.cut = False
    wait_for_health(nodes)
    nodes[1].statuses(5, key=key)
    nodes[1].stop()
    served = sum(request.target == "/" for request in upstream.requests)
    assert served > 500
    wait_until(lambda: overage(nodes[0]) == 10 * served - 3000, "the overage")


@pytest.mark.slow
@pytest.mark.both_stores(always=True)
def test_requests_that_outlast_their_window_count_in_it(gateway, upstream, held):
    upstream.handler = lambda request: held.wait() and Reply(headers={"X-Cost": 15})
    gw = gateway(plan({"fixed_window": "100/10s", "over": "allow"}, routes=[
        {"match": "/slow", "cost": 500, "cost_header": "X-Cost"}]))
    key = issue(gw, account="acme")
    wait_until(lambda: 0.5 < time.time() % 10 < 3, "a window to begin")
    window = time.time() // 10

    def ask(number):
        if number < 8:
            return gw.get("/slow", key=key)
        upstream.wait_for_requests(8)
        wait_until(lambda: time.time() - 0.5 > 10 * (window + 1), "the next window")
        upstream.handler = lambda request: Reply()
        gw.statuses(3, key=key)
        return held.set()
    in_parallel(9, ask)
    gw.stop()
    assert [(line["units"], line["overage"]) for line in statement(gw)] == [(8 * 15 + 3, 8 * 15 - 100)]


@pytest.mark.slow
@pytest.mark.threads
def test_a_fleet_adds_up_requests_that_outlast_their_window(gateway, upstream, held, redis):
    upstream.handler = lambda request: Reply() if request.target == "/" or held.wait() else None
    nodes = [gateway(plan({"fixed_window": "10/10s", "over": "allow"}) | shared(redis)) for _ in range(2)]
    key = issue(nodes[0], account="acme")
    wait_for_key(nodes, key)
    wait_until(lambda: 0.5 < time.time() % 10 < 3, "a window to begin")
    window = time.time() // 10

    def ask(number):
        if number < 8:
            return nodes[number % 2].get("/slow", key=key)
        upstream.wait_for_requests(8)
        nodes[0].statuses(5, key=key)
        wait_until(lambda: time.time() - 0.5 > 10 * (window + 1), "the next window")
        nodes[1].statuses(3, key=key)
        return held.set()
    in_parallel(9, ask)
    for gw in nodes:
        gw.stop()
    assert [(line["units"], line["overage"]) for line in statement(gw)] == [(len(upstream.requests), 8 + 5 - 10)]


@pytest.mark.slow
@pytest.mark.parametrize("under_way", ["nothing", "an answer", "a charge"])
def test_a_gateway_that_stops_in_an_outage_bills_the_rest_after_it(gateway, upstream, held, redis, make_relay,
                                                                   under_way):
    relay, config = make_relay(redis), plan({"fixed_window": "5/month", "over": "allow"})
    cut_off, other = gateway(config | shared(relay, timeout="1s")), gateway(config | shared(redis))
    key = issue(other, account="acme")
    wait_for_key([cut_off], key)

    def ask(number):
        if number == 0:
            return cut_off.get(key=key)
        upstream.wait_for_requests(1)
        relay.cut = under_way == "a charge"
        if under_way == "an answer":
            relay.mute_from(b"@total")
        return held.set()
    in_parallel(2, ask)
    if under_way == "nothing":
        overage(cut_off)
    wait_until(lambda: relay.muted or under_way != "an answer", "the charge to be sent")
    relay.cut = True
    wait_for_health([cut_off], failing=True)
    assert cut_off.statuses(7, key=key) + other.statuses(4, key=key) == [200] * 11
    cut_off.restart().stop()
    relay.cut = False
    wait_for_health([cut_off.start()])
    other.statuses(2, key=key)
    for gw in cut_off.restart(), other:
        gw.stop()
    assert [(line["units"], line["overage"]) for line in statement(other)] == [(len(upstream.requests), 14 - 5)]


@pytest.mark.slow
def test_a_window_that_opens_in_an_outage_is_billed_exactly(gateway, upstream, redis, make_relay):
    relay = make_relay(redis)
    nodes = [gateway(plan({"fixed_window": "5/month", "over": "allow"}) | shared(relay, timeout="1s"))
             for _ in range(2)]
    key, probe = issue(nodes[0], account="acme"), issue(nodes[0], account="other")
    wait_for_key(nodes, probe)
    relay.cut = True
    wait_for_health(nodes, failing=True)
    assert [gw.statuses(4, key=key) for gw in nodes] == [[200] * 4] * 2
    relay.cut = False
    wait_for_health(nodes)
    for gw in nodes:
        gw.statuses(2, key=key)
        gw.stop()
    assert [(line["units"], line["overage"]) for line in statement(gw)] == [(len(upstream.requests), 12 - 5)]


@pytest.mark.slow
def test_a_gateway_that_stops_in_an_outage_bills_no_share_as_overage(gateway, redis, make_relay):
    relay, config = make_relay(redis), plan({"fixed_window": "20/month", "over": "allow"})
    cut_off, other = gateway(config | shared(relay, timeout="1s")), gateway(config | shared(redis))
    key = issue(other, account="acme")
    wait_for_key([cut_off], key)
    cut_off.statuses(4, key=key)
    cut_off.restart().get("/_weir/usage", key=key)
    relay.cut = True
    assert cut_off.statuses(19, key=key) == [200] * 19
    cut_off.stop()
    relay.cut = False
    cut_off.start()
    wait_until(lambda: overage(other, "units") == 23, "the statements")
    assert overage(other) == 3
    wait_until(lambda: described(other.admin, f"/v1/keys/{key.id}/usage")["budgets"][0]["overage"] >= 3, "the debt")
    other.statuses(2, key=key)
    wait_until(lambda: overage(other) == 5, "the overage")


@pytest.mark.slow
def test_a_charge_whose_answer_was_lost_counts_once(gateway, redis, make_relay):
    relay, config = make_relay(redis, delay_s=0.2), plan({"fixed_window": "5/month", "over": "allow"})
    cut_off, other = gateway(config | shared(relay, timeout="1s")), gateway(config | shared(redis))
    key = issue(other, account="acme")
    wait_for_key([cut_off], key)
    assert cut_off.get(key=key).status == 200
    relay.mute_from(b"@total")
    wait_until(lambda: relay.muted, "the charge to be sent")
    relay.cut = True
    wait_for_health([cut_off], failing=True)
    other.statuses(6, key=key)
    other.stop()
    relay.cut = False
    wait_for_health([cut_off])
    cut_off.stop()
    assert [(line["units"], line["overage"]) for line in statement(other)] == [(7, 2)]


@pytest.mark.parametrize("text, cause", [
    ("time_zone: Europe/Kiyv", 'no time zone "Europe/Kiyv"'),
    ("time_zone: ../../etc/passwd", "no time zone"),
    ("limits: {a: {token_bucket: 1/s, over: allow}}", "only a fixed_window"),
    ("limits: {a: {fixed_window: 1/day, over: 20}}", "such as 20%"),
    ("{llm: openai, tiers: {t: {a: {fixed_window: 2/day, counts: requests, over: allow},"
     " b: {fixed_window: 9/day, counts: tokens, over: allow}}}}", 'add tokens of the limit "b" to requests of "a"'),
    ("{llm: openai, limits: {a: {fixed_window: 9/day, counts: input_tokens, over: 10%}}, routes: [{match: /b,"
     " limits: {b: {fixed_window: 9/day, counts: output_tokens, over: allow}}}]}", "in one overage"),
    ("limits: {a: {fixed_window: 1/day, notify: [80]}}", "like [80%, 100%]"),
    ("limits: {a: {fixed_window: 1/day, over: 10%, notify: [120%]}}", "refuses at 110%"),
    ("webhook: {url: 'http://127.0.0.1:1/'}", '"secret" is missing'),
    ("webhook: {url: 'ftp://127.0.0.1/'}", "starts with https://"),
    ("webhook: {url: 'http://127.0.0.1:1/', secret: hunter2}", "in base64"),
])
def test_a_mistake_is_named(tmp_path, text, cause):
    (tmp_path / "weir.yaml").write_text(text)
    said = run_weir("check", "-c", tmp_path / "weir.yaml", status=2).stderr
    assert cause in said and "hunter2" not in said
