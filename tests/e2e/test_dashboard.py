"""The operator's dashboard and the key holder's page, in a real browser."""

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from harness import wait_until
from harness.described import wait_until_counted

pytestmark = pytest.mark.xdist_group("browser")

CONFIG = {
    "default_tier": "starter",
    "tiers": {"starter": {"hour": {"sliding_window": "30/h"}}, "production": {"hour": {"sliding_window": "900/h"}}},
    "support_url": "https://example.com/limits",
    "routes": [
        {"match": "GET /v1/reports/{id}", "cost": 10},
        {"match": "/search", "limits": {"trial": {"sliding_window": "1/h", "shadow": True}}},
        {"match": "/login", "limits": {
            "login": {"sliding_window": "1/h", "per": "ip", "ban": {"after": 2, "within": "1min", "for": "10min"}}}},
    ],
}
LOOP = {"X-Call-Site": "sync/orders.py:88"}
MARKUP = "<img/src=x/onerror=alert(1)><b>"


def card(title):
    return f'[aria-label="{title}"]'


@pytest.fixture
def gw(gateway):
    return gateway(CONFIG)


@pytest.fixture
def page(chromium, gw):
    """Whatever a test does, the page asks only its own gateway, and logs only the failures in `provoked`."""
    chromium.start_afresh(1400)
    chromium.provoked = ()
    yield chromium
    chromium.get("about:blank")
    console, requested = chromium.console(), chromium.requested()
    assert [line for line in console if not any(text in line for text in chromium.provoked)] == []
    assert [url for url in requested if not url.startswith((f"{gw.url}/_weir/", f"{gw.admin.url}/"))] == []
    assert any(url.endswith("/chart.js") for url in requested)


def refresh_now(page):
    """As on coming back to the tab, which spares the wait for the next refresh."""
    page.execute_script("document.dispatchEvent(new Event('visibilitychange'))")


def plant_runaway_loop(gw):
    quiet, runaway = gw.issue_key(name="storefront"), gw.issue_key(name="order-sync")
    gw.statuses(3, "/v1/products", key=quiet, headers={"X-Call-Site": "shop.ts:31"})
    gw.statuses(2, "/v1/customers", key=runaway, headers={"X-Call-Site": "sync/main.py:20"})
    assert gw.statuses(60, "/v1/orders/1042", key=runaway, headers=LOOP).count(429) == 32
    wait_until_counted(gw, 65)
    return quiet, runaway


def test_operator_finds_a_runaway_loop_and_raises_its_limit(page, gw):
    _, runaway = plant_runaway_loop(gw)
    page.sign_in(gw)
    assert "token" not in page.current_url
    page.see(".ranking li:first-child", "order-sync")
    page.see(f"{card('Call sites')} li:first-child", "sync/orders.py:88")

    page.press("order-sync", within=".ranking")
    summary = page.see(".verdict", "Refused by the “hour” limit").text
    assert "GET /v1/orders/{id}" in summary and "sync/orders.py:88" in summary
    page.see(".gauge", "0 of 30 left")
    page.see(card("Recent refusals"), "32")

    page.provoked = ("status of 400", "status of 422")
    page.press("Raise", within=".gauge")
    page.fill("hour", "plenty" + Keys.ENTER)
    page.see("dialog .notice", "rate")
    page.fill("hour", "")
    page.press("×10")
    page.submit("Apply")
    page.see(".gauge", "270 of 300 left")
    assert gw.statuses(5, "/v1/orders/1042", key=runaway, headers=LOOP) == [200] * 5


def test_a_selected_step_shows_only_its_own_endpoints(page, gw):
    plant_runaway_loop(gw)
    page.sign_in(gw)
    page.press("Inspect the peak")
    page.see(".selection.active")
    page.see(card("Endpoints"), "GET /v1/orders/{id}")

    canvas = page.see("canvas")
    ActionChains(page, duration=0).move_to_element(canvas).click().perform()
    page.see(card("Endpoints"), "No requests in this time")
    clicked = page.current_url
    canvas.send_keys(Keys.LEFT)
    assert page.current_url != clicked
    ActionChains(page, duration=0).drag_and_drop_by_offset(canvas, canvas.size["width"] // 2, 0).perform()
    page.see(".selection.active", "65 requests")
    canvas.send_keys(Keys.ESCAPE)
    page.miss(".selection.active")
    page.see(card("Endpoints"), "GET /v1/orders/{id}")

    page.press("7d")
    page.see(".totals", "65")
    page.see(card("Traffic"), "per 1 h")


def test_holder_sees_its_own_key_and_no_trace_of_another(page, gw):
    quiet, runaway = plant_runaway_loop(gw)
    page.provoked = ("status of 401",)
    page.sign_in_as_holder(gw.url, "not-a-key")
    page.see(".notice", "not accepted")
    page.fill("API key", quiet + Keys.ENTER)
    page.see("h1", "storefront")
    assert "shop.ts:31" in page.see(".verdict").text
    page.see(".gauge", "27 of 30 left")
    page.see(card("Your limits"), "30/h")
    page.see(f"{card('Costs')} tr", "10 units")
    assert page.see("a", "Ask for a higher limit").get_attribute("href") == CONFIG["support_url"]

    seen = page.page_source + gw.get("/_weir/usage", key=quiet).body.decode()
    traces = ("order-sync", runaway.id, "sync/", "/v1/orders", "/v1/customers")
    assert [trace for trace in traces if trace in seen] == []
    kept = page.execute_script("return JSON.stringify([location.href, localStorage, sessionStorage, document.cookie])")
    assert quiet not in kept + page.page_source
    assert gw.get("/", key=quiet).headers["X-RateLimit-Remaining"] == "26"


def test_markup_stays_text_and_fits_a_phone(page, gw):
    key = gw.issue_key(name=f"name{MARKUP}", account=f"account{MARKUP}")
    gw.statuses(2, "/<i>path", key=key, headers={"User-Agent": f"agent{MARKUP}"})
    gw.statuses(30, "/<i>path", key=key, headers={"X-Call-Site": f"site{MARKUP}" + "w" * 80})
    wait_until_counted(gw, 32)
    page.resize(360, 740)

    def shows(*texts):
        for text in texts:
            page.see("main", text)
        assert page.all("main img, main b, main i") == []
        assert page.execute_script("return document.documentElement.scrollWidth") <= 360

    traffic = (f"name{MARKUP}", "/<i>path", f"site{MARKUP}", f"agent{MARKUP}")
    page.sign_in(gw)
    shows(*traffic)
    page.press("Refusals", within="nav")
    shows("Recent refusals", f"site{MARKUP}")
    page.press("Keys", within="nav")
    shows(f"account{MARKUP}")
    page.press("name<img")
    shows("Rotate", *traffic)
    page.sign_in_as_holder(gw.url, key)
    shows(*traffic)


def test_a_key_from_creation_to_revocation(page, gw):
    def take_secret():
        secret = page.see(".secret code").text
        page.submit("I have saved it")
        page.miss("dialog")
        assert secret not in page.page_source
        return secret

    page.sign_in(gw)
    page.see(card("Traffic"), f"curl -i {gw.url}/")
    page.press("Create the first key")
    page.fill("Name", "billing" + Keys.ENTER)
    first = take_secret()
    wait_until(lambda: page.switch_to.active_element.tag_name == "h1", "the focus to leave the button that is gone")
    assert gw.get("/", key=first).headers["X-RateLimit-Remaining"] == "29"

    page.press("Keys", within="nav")
    page.press("billing", within="table")
    page.press("Change tier")
    Select(page.see("dialog select")).select_by_value("production")
    page.submit("Apply")
    page.see(".gauge", "899 of 900 left")
    page.press("Reset")
    page.submit("Reset")
    page.see(".gauge", "900 of 900 left")
    page.press("Edit")
    page.fill("Name", "invoices" + Keys.ENTER)
    page.see("h1", "invoices")

    page.press("Rotate")
    Select(page.see("dialog select")).select_by_visible_text("At once")
    page.submit("Rotate")
    second = take_secret()
    wait_until(lambda: page.switch_to.active_element.text == "Rotate", "the focus to return")
    assert [gw.get("/", key=key).status for key in (first, second)] == [401, 200]
    page.press("Revoke")
    page.submit("Revoke")
    page.see(".heading", "revoked")
    assert page.switch_to.active_element.tag_name == "h1"
    assert gw.get("/", key=second).status == 401


def test_bans_are_lifted_and_shadow_limits_listed(page, gw):
    assert gw.statuses(2, "/search") == [200, 200]
    assert gw.statuses(4, "/login") == [200, 429, 429, 429]
    wait_until_counted(gw, 6)
    page.sign_in(gw)
    page.press("ip:127.0.0.1", within=".ranking")
    page.see(".verdict", "login")

    page.press("Refusals", within="nav")
    page.see(f"{card('Shadow limits')} tr", "trial")
    page.press("Lift", within=card("Bans"))
    page.submit("Lift")
    page.see(card("Bans"), "Nobody is banned")
    assert gw.admin.get("/v1/bans").json()["bans"] == []

    gw.configure(CONFIG | {"shadow": True})
    page.press("Limits", within="nav")
    page.see(card("Tier production"), "900/h")
    page.press("Reload configuration")
    page.submit("Reload")
    page.see(".notice", "only observes")
    page.press("Overview", within="nav")
    page.see(".ranking .meter.shadow", "hour")


def test_paging_and_refresh_keep_focus_typing_and_scroll(page, gw):
    for name in ["oldest", *(f"match-{number}" for number in range(49)), "other"]:
        gw.issue_key(name=name)
    page.resize(1400, 600)
    page.sign_in(gw)
    page.press("Keys", within="nav")
    page.see("a", "Older").send_keys(Keys.ENTER)
    page.see("table", "oldest")
    assert page.switch_to.active_element.tag_name == "h1"
    page.press("Newest")
    page.see("table", "other")
    search = page.see("input[type=search]")
    search.send_keys("match")
    wait_until(lambda: "other" not in page.see("table").text)
    page.execute_script("scrollTo(0, 20)")

    gw.issue_key(name="match-new")
    page.see("table", "match-new")
    assert page.switch_to.active_element == search and search.get_attribute("value") == "match"
    assert page.execute_script("return scrollY") == 20


def test_focus_follows_a_key_as_the_ranking_changes(page, gw):
    first, second = gw.issue_key(name="first"), gw.issue_key(name="second")
    gw.statuses(5, key=first)
    gw.statuses(1, key=second)
    wait_until_counted(gw, 6)
    page.sign_in(gw)
    button = page.see(f".ranking li:last-child {card('Raise the limits of second')}")
    button.send_keys(Keys.SHIFT)

    gw.statuses(10, key=second)
    # Rows hold still under the pointer.
    ActionChains(page, duration=0).move_to_element(page.see("h1")).perform()
    refresh_now(page)
    page.see(".ranking li:first-child", "second")
    assert page.switch_to.active_element == button
    button.send_keys(Keys.ENTER)
    page.see("dialog", "Limits of second")
    page.switch_to.active_element.send_keys(Keys.ESCAPE)
    page.miss("dialog")
    assert page.switch_to.active_element == button


def test_a_wrong_token_and_a_stopped_gateway_are_explained(page, gw):
    page.provoked = ("status of 401", "net::ERR_")
    page.get(f"{gw.admin.url}/#token=wrong")
    page.see(".notice", "not accepted")
    page.fill("Admin token", (gw.data_dir / "admin.token").read_text())
    page.see("h1", "Rate limit usage")

    gw.stop()
    page.press("1h")
    page.see(".stale", "does not answer")
    page.press("Keys", within="nav")
    page.see(".empty", "could not be loaded")
    gw.start()
    refresh_now(page)
    page.see(".empty", "No keys yet")

    page.see(card("Sign out")).click()
    page.refresh()
    page.see("h1", "Sign in")
