"""The pages work on a phone, by keyboard, in Firefox, over TLS, in a fleet, and over a week."""

import time
from urllib.parse import parse_qs

import pytest
from selenium.webdriver import ActionChains, Keys

from harness import wait_until
from harness.clock import DAY
from harness.described import described, issue, wait_until_counted
from harness.firefox import Firefox, FirefoxProcess
from harness.fleet import shared

pytestmark = pytest.mark.xdist_group("browser")

CONFIG = {"default_tier": "small",
          "tiers": {"small": {"hour": {"sliding_window": "5/h"}}, "large": {"hour": {"sliding_window": "900/h"}}}}


@pytest.fixture
def firefox(supervise, new_folder):
    with Firefox(supervise(FirefoxProcess(new_folder("firefox"))).start()) as browser:
        yield browser


def selected(page):
    """From when, and for how many seconds."""
    query = parse_qs(page.current_url.partition("?")[2])
    return int(query["from"][0]), int(query["to"][0]) - int(query["from"][0])


def test_a_key_from_creation_to_a_higher_limit_in_firefox(firefox, secure_gateway):
    gw = secure_gateway(CONFIG)
    firefox.sign_in(gw, "/keys")
    firefox.press("Create key")
    firefox.fill("Name", "Ромашка")
    firefox.fill("Expires", "90d")
    firefox.see("dialog .meaning", "in 90 days")
    firefox.submit("Create")
    secret = firefox.see(".secret code").text
    firefox.type(Keys.ESCAPE, Keys.ESCAPE)
    firefox.see("dialog[open]", "would lose the secret")
    firefox.submit("I have saved it")

    request = {"key": secret, "tls": gw.certificate.client(), "headers": {"X-Call-Site": "loop.py:1"}}
    assert gw.statuses(7, **request).count(429) == 2
    wait_until_counted(gw, 7)
    firefox.see("input[type=search]").send_keys("ромашка")
    firefox.see(".heading", "1 of 1 key matches")
    firefox.press("Ромашка")
    firefox.see(".verdict", "Refused by the “hour” limit")
    firefox.see("canvas").send_keys(Keys.HOME, Keys.SHIFT, Keys.END)
    firefox.see(".selection.active", "7 requests")
    firefox.press("Raise")
    firefox.press("×10")
    firefox.submit("Apply")
    firefox.see(".gauge", "45 of 50 left")
    firefox.press("Refusals", within="nav")
    firefox.see("table", "loop.py:1")
    firefox.press("Limits", within="nav")
    firefox.see("main", "900/h")

    firefox.sign_in_as_holder(gw.https_url.replace("localhost", "127.0.0.1"), secret)
    firefox.see(".gauge", "45 of 50 left")


def test_the_holders_page_over_tls(page, secure_gateway):
    gw = secure_gateway(CONFIG)
    key = issue(gw)
    gw.statuses(6, key=key, tls=gw.certificate.client())
    wait_until_counted(gw, 6)
    page.sign_in_as_holder(gw.https_url, key)
    page.see(".verdict", "Refused by the “hour” limit")
    assert page.execute_script("return performance.getEntriesByType('navigation')[0].nextHopProtocol") == "h2"


def test_a_key_that_is_changed_on_another_gateway(page, gateway, redis):
    here, there = (gateway(CONFIG | shared(redis)) for _ in range(2))
    key = issue(there, name="roamer")
    assert there.statuses(6, key=key)[-1] == 429
    page.sign_in(here, f"/keys/{key.id}")
    page.see(".gauge", "0 of 5 left")
    page.press("Raise")
    page.see("dialog .rate")
    described(there.admin, f"/v1/keys/{key.id}", "PATCH", json={"tier": "large", "name": "moved"})
    page.press("×2")
    page.submit("Apply")
    page.see("h1", "moved")
    page.see(".heading", "large")
    assert there.get(key=key).headers["X-RateLimit-Limit"] == "1800"
    described(there.admin, f"/v1/keys/{key.id}", "DELETE")
    page.see(".heading", "revoked")


def test_a_spike_is_traced_in_a_week_of_history(page, gateway, redis, make_clock):
    config = shared(redis)
    for days, count in (6.5, 3), (4, 40), (1, 5):
        past = gateway(config, env=make_clock(-days * DAY).env)
        past.statuses(count, f"/after/{count}x", headers={"X-Call-Site": f"site-{days}"})
        wait_until_counted(past, count)
        past.stop()
    page.sign_in(gateway(config))
    page.see("main", "No requests in the last 15 minutes")
    page.press("7d")
    page.see(".totals", "48")
    page.press("Inspect the peak")
    page.see(".selection.active", "40 requests")
    sites = page.see('[aria-label="Call sites"]').text
    assert "site-4" in sites and "site-1" not in sites
    assert abs(selected(page)[0] - (time.time() - 4 * DAY)) < 2 * 3600


@pytest.fixture
def spike(page, gateway):
    gw = gateway()
    gw.statuses(9)
    wait_until_counted(gw, 9)
    return gw


def test_a_tap_beside_a_spike_selects_it(page, spike):
    page.resize(390, 1600)
    page.sign_in(spike)
    page.press("Live")
    x, y = page.execute_script("""
        const canvas = document.querySelector('canvas'), chart = Chart.getChart(canvas);
        const counts = chart.data.datasets[0].data, box = canvas.getBoundingClientRect();
        return [box.x + chart.scales.x.getPixelForValue(counts.findIndex(Boolean)), box.y + box.height / 2]""")
    for kind, points in ("touchStart", [{"x": x - 6, "y": y}]), ("touchEnd", []):
        page.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert ", 0 refused, peak 0/s" not in page.see(".selection.active").text


def test_the_keyboard_selects_a_span(page, spike):
    page.sign_in(spike)
    page.press("Live")
    page.see("canvas").send_keys(Keys.HOME, *[Keys.RIGHT] * 9)
    start, step = selected(page)

    def shift(*keys):
        ActionChains(page).key_down(Keys.SHIFT).send_keys(*keys).key_up(Keys.SHIFT).perform()
        return selected(page)

    assert shift(Keys.RIGHT, Keys.RIGHT) == (start, 3 * step)
    assert shift(Keys.LEFT) == (start, 2 * step)
    assert shift(Keys.LEFT, Keys.LEFT, Keys.LEFT) == (start - 2 * step, 3 * step)
    shift(Keys.END)
    page.see(".selection.active", "9 requests")


OVERLAPS = """
    const boxes = [...document.querySelectorAll('tbody :is(.badge, button, p)')].map(e => e.getBoundingClientRect());
    return boxes.filter((a, i) => boxes.slice(0, i).some(
        b => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1)).length"""


@pytest.mark.parametrize("width", [1280, 800, 390])
def test_a_long_name_takes_two_lines_and_crowds_nothing(page, gateway, width):
    gw = gateway(CONFIG)
    issue(gw, name="W" * 180, account="Ж" * 100, limits={"hour": "1000000/h"}, expires="90d")
    page.resize(width, 800)
    page.sign_in(gw, "/keys")
    page.see("table", "WWW")
    assert page.execute_script(OVERLAPS) == 0
    assert max(badge.size["height"] for badge in page.all("tbody .badge")) < 45
    assert page.see("tbody tr").size["height"] < 260
    assert page.execute_script("return document.documentElement.scrollWidth") <= width
    page.execute_script("document.querySelector('a.caller').click()")
    assert page.see("h1", "WWW").size["height"] < 70
    page.press("Revoke")
    assert page.see("dialog").size["height"] < 300


def test_a_long_call_site_leaves_an_address_on_one_line(page, gateway):
    gw = gateway(CONFIG)
    gw.statuses(6, key=issue(gw), headers={"X-Call-Site": "deep/" * 50})
    wait_until_counted(gw, 6)
    page.sign_in(gw, "/refusals")
    assert page.see('td[data-label="Address"] > div', "127.0.0.1").size["height"] < 30


def test_a_name_cannot_reverse_the_text_after_it(page, gateway):
    gw = gateway()
    key = issue(gw, name="a\u202eb", account="c\u202ed")
    page.sign_in(gw, f"/keys/{key.id}")
    page.press("Edit")
    assert page.value("Name") == "a\u202eb"
    wait_until(lambda: "a%E2%80%AEb" in page.title, "the title")
    assert "\u202e" not in page.execute_script("return document.body.innerText + document.title")
