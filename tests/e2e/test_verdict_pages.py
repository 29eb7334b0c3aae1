"""The pages say why a caller is refused, for how long, and who spent the budget."""

import re
import time
from datetime import datetime

import pytest

from harness import wait_until
from harness.budgets import hourly, one_tier
from harness.described import wait_until_counted

pytestmark = pytest.mark.xdist_group("browser")

BAN = {"after": 2, "within": "1min", "for": "2h"}
SECONDS = {"d": 86400, "h": 3600, "min": 60, "s": 1}


def card(title):
    return f'[aria-label="{title}"]'


def both_pages(page, gw, key):
    page.sign_in(gw, f"/keys/{key.id}")
    yield
    page.sign_in_as_holder(gw.url, key)
    yield


def let_minutes_pass(gw, clock, minutes):
    """Without its clock file, a gateway takes a gap of up to 10 minutes for time that it spent stopped."""
    for hop in [8] * (minutes // 8) + [minutes % 8] * (minutes % 8 > 0):
        gw.stop()
        (gw.data_dir / "clock").unlink(missing_ok=True)
        clock.set(clock.offset + 60 * hop)
        gw.start()
    ahead = datetime.fromisoformat(gw.admin.get("/v1/status").json()["time"]).timestamp() - time.time()
    assert abs(ahead - clock.offset) < 30


def assert_waits_as(banner, refusal):
    shown = re.search(r"Retry in ([^.]+)\.", banner)[1]
    seconds = sum(int(count) * SECONDS[unit] for count, unit in re.findall(r"(\d+) (\w+)", shown))
    assert abs(seconds - int(refusal.headers["Retry-After"])) <= 60


def test_each_limit_has_its_own_count_and_the_larger_comes_first(page, gateway):
    gw = gateway(one_tier({"routes": [{"match": "/search", "limits": {"search": hourly(1)}},
                                      {"match": "/orders", "limits": {"second": hourly(1)}}]}, hour=hourly(100)))
    key = gw.issue_key(name="shop")
    gw.statuses(41, "/orders", key=key)
    gw.statuses(2, "/search", key=key)
    wait_until_counted(gw, 43)
    page.sign_in(gw)
    page.see(".ranking li", "40 refused by “second”, 1 by “search”")
    page.press("Raise", within=".ranking")
    wait_until(lambda: page.switch_to.active_element.get_attribute("name") == "limit:second", "second to be offered")
    page.get("about:blank")
    for _ in both_pages(page, gw, key):
        page.see(".verdict", "40 refused by “second”, 1 by “search”")
    assert "40 by second, 1 by search" in gw.cli("top", key.id).stdout


def test_blame_covers_the_period_of_the_limit_that_refuses(page, gateway, make_clock):
    clock = make_clock()
    gw = gateway(one_tier({"cost": 5}, hour=hourly(1000)), env=clock.env)
    key = gw.issue_key()
    gw.statuses(190, key=key, headers={"X-Call-Site": "import.py:1"})
    wait_until_counted(gw, 190)
    let_minutes_pass(gw, clock, 16)
    assert gw.statuses(11, key=key, headers={"X-Call-Site": "shop.py:2"})[-2:] == [200, 429]
    wait_until_counted(gw, 201)
    for _ in both_pages(page, gw, key):
        assert "import.py:1" in page.see(".culprit", "Top call site · 95% of spending").text
    assert "95% of it in the last 1h: import.py:1" in gw.cli("top", key.id).stdout


@pytest.mark.parametrize("terms, title", [
    ({"per": "ip"}, "Refused by the “search” limit"),
    ({"per": ["key", "param:x"]}, "Refused by the “search” limit"),
    ({"per": "ip", "ban": BAN}, "Banned under the “search” limit"),
])
def test_a_budget_that_depends_on_the_request_is_shown_for_as_long_as_it_refuses(page, gateway, make_clock, terms,
                                                                                 title):
    clock = make_clock()
    gw = gateway({"routes": [{"match": "/search", "limits": {"search": hourly(2, **terms)}}]}, env=clock.env)
    key = gw.issue_key()
    gw.statuses(4, "/search?x=1", key=key)
    let_minutes_pass(gw, clock, 3)
    banners = []
    for _ in both_pages(page, gw, key):
        banners.append(page.see(".verdict.bad", title).text)
        assert "0 of 2 left" in page.see(".gauge.bad", "search").text
    refusal = gw.get("/search?x=1", key=key)
    for banner in banners:
        assert_waits_as(banner, refusal)


@pytest.mark.parametrize("limit, cost, lowered", [
    (hourly(15), 10, None),
    ({"token_bucket": "1/h", "burst": 2}, 1, None),
    (hourly(1, ban=BAN), 1, None),
    ({"token_bucket": "1/h", "burst": 50}, 1, "1/h,burst=1"),
], ids=["cost", "bucket", "ban", "lowered"])
def test_the_banner_gives_the_wait_of_retry_after_whatever_the_browsers_clock(page, gateway, make_clock, limit, cost,
                                                                              lowered):
    gw = gateway(one_tier({"routes": [{"match": "/work", "cost": cost}]}, quota=limit), env=make_clock(-3600).env)
    key = gw.issue_key()
    gw.statuses(3, "/work", key=key)
    if lowered:
        gw.admin.request("PATCH", f"/v1/keys/{key.id}", json={"limits": {"quota": lowered}})
    refusal = gw.get("/work", key=key)
    wait_until_counted(gw, 4)
    page.sign_in_as_holder(gw.url, key)
    assert_waits_as(page.see(".verdict.bad", "“quota”").text, refusal)
    assert " h ago" not in page.see(card("Recent refusals")).text


@pytest.mark.parametrize("change", [("PATCH", "", {"limits": {"hour": "100/h"}}), ("POST", "/reset", None)])
def test_a_key_that_is_raised_or_reset_passes_at_once(page, gateway, change):
    gw = gateway(one_tier(hour=hourly(2)))
    key = gw.issue_key()
    gw.statuses(3, key=key)
    wait_until_counted(gw, 3)
    page.sign_in(gw, f"/keys/{key.id}")
    page.see(".verdict.bad", "Raising the key's limit, or a reset, would help")
    method, path, body = change
    gw.admin.request(method, f"/v1/keys/{key.id}{path}", json=body)
    page.press("1h")
    page.see(".verdict.good", "Passes now")
    page.press("Overview", within="nav")
    page.see(".ranking li.good", "Passes now")


def test_refused_callers_come_first_and_the_total_leads_to_them(page, gateway):
    gw = gateway(one_tier({"routes": [{"match": "/bulk", "cost": 36},
                                      {"match": "/login", "limits": {"login": hourly(1, per="ip")}}]},
                          hour=hourly(100)))
    for _ in range(25):
        gw.get("/bulk", key=gw.issue_key(name="steady"))
    gw.statuses(11, "/login", key=gw.issue_key(name="locked-out"))
    wait_until_counted(gw, 36)
    page.sign_in(gw)
    assert "10 refused by “login”" in page.see(".ranking li:first-child", "locked-out").text
    page.press("10", within=".totals")
    page.see(f"{card('Refused callers')} tr", "locked-out")


def test_a_flood_of_addresses_hides_no_customer_and_a_cut_list_says_so(page, gateway, make_clock):
    clock = make_clock()
    gw = gateway(one_tier(hour=hourly(1)), env=clock.env)
    gw.statuses(2, key=gw.issue_key(name="customer"))
    for minute in 1, 2:
        let_minutes_pass(gw, clock, 1)
        for number in range(1, 91):
            gw.statuses(2, source=f"127.0.1.{number + 5 * minute}")
    wait_until_counted(gw, 362)
    page.sign_in(gw)
    page.see(".ranking li:first-child", "customer")
    page.press("Refusals", within="nav")
    page.see(f"{card('Refused callers')} tbody tr:first-child", "customer")
    page.see(card("Refused callers"), "cut short")
    page.press("more", within=card("Recent refusals"))
    listed = page.see(card("Recent refusals"), "customer").text
    assert "cut short" in listed and "≥" in listed


def test_limits_shows_every_term_in_force(page, gateway):
    gw = gateway({
        "tiers": {"free": {"spike": {"token_bucket": "10/s", "burst": 77}}, "pro": {"hour": hourly(900)},
                  "guest": {"line": {"leaky_bucket": "2/s", "queue": 33}}},
        "default_tier": "free", "anonymous_tier": "guest",
        "routes": [{"match": "/search", "cost": 3, "cost_header": "X-Cost", "limits": {"search": {
            "sliding_window": "10/min", "tiers": {"pro": "50/min"}, "ban": BAN, "refund": ["5xx"]}}}]})
    page.sign_in(gw, "/limits")
    route = page.see(f"{card('Costs')} tr", "/search").text
    terms = ["10/min", "50/min for pro", "sliding window", "2 refusals", "2 hours", "5xx", "3 units", "x-cost"]
    assert [term for term in terms if term not in route] == []
    assert "77" in page.see(card("Tier free"), "token bucket").text
    assert "33 waiting" in page.see(card("Tier guest"), "Anonymous callers").text
    page.see(card("Built in"), "failed-auth")


def test_a_selection_outlasts_time_a_new_range_and_a_click_on_a_caller(page, gateway, make_clock):
    clock = make_clock()
    gw = gateway(env=clock.env)
    key = gw.issue_key(name="spiky")
    gw.statuses(20, "/spike", key=key)
    wait_until_counted(gw, 20)
    page.sign_in(gw)
    page.press("Inspect the peak")
    page.see(".selection.active")
    link = page.current_url
    selected = re.search(r"from=\d+&to=\d+", link)[0]
    page.get("about:blank")
    let_minutes_pass(gw, clock, 16)
    gw.get("/later", key=key)
    wait_until_counted(gw, 21)

    def is_kept():
        page.see(".selection.active")
        assert selected in page.current_url and "/later" not in page.see(card("Endpoints"), "/spike").text
    page.get(link)
    is_kept()
    page.see(".totals", "20")
    page.press("24h")
    page.see(".totals", "21")
    is_kept()
    page.press("spiky", within=card("Callers"))
    page.see("h1", "spiky")
    is_kept()


def test_one_request_is_no_pace(page, gateway):
    gw = gateway(one_tier(hour=hourly(30)))
    key = gw.issue_key()
    gw.get(key=key)
    wait_until_counted(gw, 1)
    for _ in both_pages(page, gw, key):
        page.see(".verdict.good", "Within its limits")
        page.see(".gauge.good", "29 of 30 left")


def test_no_wait_is_shown_for_a_limit_in_shadow_or_a_revoked_key(page, gateway):
    gw = gateway(one_tier(trial=hourly(1, shadow=True), hour=hourly(3)))
    key = gw.issue_key()
    gw.statuses(2, key=key)
    wait_until_counted(gw, 2)
    for _ in both_pages(page, gw, key):
        assert "retry" not in page.see(".gauge.shadow", "lets requests pass").text
    assert gw.statuses(2, key=key) == [200, 429]
    gw.cli("key", "revoke", key.id)
    page.sign_in(gw)
    assert "retry" not in page.see(".ranking", "is revoked").text
