"""Each of the dashboard's actions does what it says, and says what it cannot do."""

import re
import threading

import pytest
import yaml
from selenium.webdriver import Keys

from harness import Client, Reply, free_port, wait_until
from harness.described import described, issue, wait_until_counted
from harness.program import ROOT, run_weir

pytestmark = pytest.mark.xdist_group("browser")

TIERS = {
    "default_tier": "small",
    "tiers": {"small": {"hour": {"sliding_window": "30/h"}}, "large": {"hour": {"sliding_window": "1000/h"}},
              "flat": {"second": {"token_bucket": "500/s"}}},
}


@pytest.fixture
def page(chromium, gateway):
    """Requests may fail, but no script does."""
    chromium.start_afresh()
    yield chromium
    chromium.get("about:blank")
    assert [line for line in chromium.console() if "Failed to load resource" not in line] == []


@pytest.fixture
def gw(gateway):
    return gateway(TIERS)


class Front:
    """A proxy that serves the dashboard under /weir/. It can hold requests, and lose answers."""

    def __init__(self, gw, make_upstream, cleanup):
        self.open, self.losing = threading.Event(), None
        self.open.set()
        self._admin = Client(gw.admin_port)
        self.server = make_upstream(self._forward)
        self.url = f"{self.server.url}/weir/"
        cleanup.callback(self.open.set)

    def _forward(self, request):
        self.open.wait()
        given = {name: request.headers[name] for name in ["Authorization"] if name in request.headers}
        answer = self._admin.request(request.method, request.target.removeprefix("/weir"), headers=given,
                                     body=request.body or None)
        if self.losing and request.path.endswith(self.losing):
            return Reply(504, "Gateway Timeout")
        return Reply(answer.status, answer.body, {"Content-Type": answer.headers["Content-Type"]})


@pytest.fixture
def front(gw, make_upstream, cleanup):
    return Front(gw, make_upstream, cleanup)


def stored(gw, key):
    return described(gw.admin, f"/v1/keys/{key.id}")


def apply(page, label="Apply"):
    page.submit(label)
    page.miss("dialog")


def test_doubling_starts_from_the_rate_of_the_keys_tier(page, gateway):
    example = yaml.safe_load((ROOT / "examples/saas.yaml").read_text())
    gw = gateway({name: value for name, value in example.items() if name != "upstream"})
    key = issue(gw, tier="enterprise")
    page.sign_in(gw, "/keys")
    page.press("Limits", within="table")
    page.see('[aria-label="Multiply mail by 2"]').click()
    wait_until(lambda: page.value("mail") == "40/s", "40/s")
    page.fill("second", "1.5k/h")
    page.see('[aria-label="Multiply second by 2"]').click()
    wait_until(lambda: page.value("second") == "3000/h", "3000/h")
    # Neither the second press nor Apply waits for an answer.
    page.execute_script("""const twice = document.querySelector('[aria-label="Multiply reports by 2"]');
                           twice.click(); twice.click(); document.querySelector('dialog .primary').click()""")
    page.miss("dialog")
    assert stored(gw, key)["limits"] == {"mail": "40/s", "second": "3000/h", "reports": "40"}


def test_only_what_was_touched_is_sent(page, gw):
    key = issue(gw, name="before", account="first")
    path = f"/v1/keys/{key.id}"
    page.sign_in(gw, f"/keys/{key.id}")
    page.press("Change tier")
    page.fill("hour", "5000/h")
    described(gw.admin, path, "PATCH", json={"tier": "large"})
    apply(page)
    page.press("Edit")
    described(gw.admin, path, "PATCH", json={"account": "second"})
    page.fill("Name", "after")
    apply(page, "Save")
    expected = {"name": "after", "account": "second", "tier": "large", "limits": {"hour": "5000/h"}}
    assert expected.items() <= stored(gw, key).items()


def test_an_own_rate_is_kept_and_marked_through_moves_between_tiers(page, gw):
    key = issue(gw, limits={"hour": "60/h"})
    page.sign_in(gw, f"/keys/{key.id}")
    for tier, note in ("flat", "The rate is kept"), ("large", "Lower than the tier's 1000/h"):
        page.press("Change tier")
        page.choose("Tier", tier)
        assert "its own" in page.see("dialog .rate", note).text
        apply(page)
        assert {"tier": tier, "limits": {"hour": "60/h"}}.items() <= stored(gw, key).items()
    page.see(".heading .badge", "own hour 60/h")
    page.press("Change tier")
    page.see("dialog .rate input").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.DELETE)
    apply(page)
    assert stored(gw, key)["limits"] == {}


@pytest.mark.parametrize("terms, opener, action, advice", [
    ({"per": "account", "tiers": {"large": "90/h"}}, "Reset", "Reset", "A tier with a higher rate"),
    ({"per": "global"}, "Change tier", "Apply", "a higher limit in the configuration"),
])
def test_a_change_that_cannot_end_a_refusal_says_what_would(page, gateway, terms, opener, action, advice):
    gw = gateway(TIERS | {"limits": {"shared": {"sliding_window": "2/h", **terms}}})
    key = issue(gw, account="acme")
    assert gw.statuses(3, key=key) == [200, 200, 429]
    wait_until_counted(gw, 3)
    page.sign_in(gw, f"/keys/{key.id}")
    page.see(".verdict", advice)
    page.press(opener)
    assert advice in page.see("dialog .notice", "“shared”").text
    if action == "Apply":
        page.fill("hour", "900/h")
    page.submit(action)
    assert advice in page.see("dialog", "Still refused").text
    assert gw.get(key=key).status == 429


def test_an_expiry_shows_its_moment_before_it_is_saved(page, gw, cleanup):
    page.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "America/Los_Angeles"})
    cleanup.callback(page.execute_cdp_cmd, "Emulation.setTimezoneOverride", {"timezoneId": ""})
    key = issue(gw)
    page.sign_in(gw, f"/keys/{key.id}")
    page.press("Edit")
    page.fill("Expires", "6m")
    assert re.search(r"\d\d:\d\d P[SD]T", page.see("dialog .meaning", "in 6 min").text)
    page.fill("Expires", "soon")
    page.see("dialog .meaning", "not understood")
    page.fill("Expires", "2130-12-31")
    page.see("dialog .meaning", "Dec 30, 2130, 16:00 PST (Dec 31, 2130, 00:00 UTC)")
    assert stored(gw, key)["expires_at"] is None
    apply(page, "Save")
    page.see(".heading", "Dec 30, 2130, 16:00 PST")
    page.press("Keys", within="nav")
    page.see("table", "Dec 30, 2130, 16:00 PST")


def test_a_slow_revocation_cannot_seem_to_be_cancelled(page, gw, front):
    key = issue(gw)
    page.sign_in(gw, f"/keys/{key.id}", front.url)
    page.press("Revoke")
    front.open.clear()
    page.submit("Revoke")
    page.see("dialog footer", "Working")
    assert not page.see("dialog button", "Cancel").is_enabled()
    page.type(Keys.ESCAPE, Keys.ESCAPE)
    page.see("dialog[open] .notice", "cannot be called back")
    front.open.set()
    page.see("#toast", "is revoked")
    page.miss("dialog")


def test_a_lost_answer_to_a_rotation_is_explained_and_a_new_secret_held(page, gw, front):
    key = issue(gw)
    page.sign_in(gw, f"/keys/{key.id}", front.url)
    page.press("Rotate")
    page.choose("old secret", "0")
    page.see("dialog .notice", "cannot be undone")
    front.losing = "/rotate"
    page.submit("Rotate")
    page.see("dialog .notice", "may have been rotated")
    assert gw.get(key=key).status == 401

    front.losing = None
    page.submit("Rotate")
    secret = page.see(".secret code").text
    page.type(Keys.ESCAPE, Keys.ESCAPE, Keys.ESCAPE)
    page.back()
    page.see("h1", "Rate limit usage")
    assert secret in page.see("dialog[open]", "would lose the secret").text
    apply(page, "I have saved it")
    assert gw.get(key=secret).status == 200


def test_a_second_rotation_warns_that_it_cuts_a_grace_short(page, gw):
    key = issue(gw)
    page.sign_in(gw, f"/keys/{key.id}")
    page.press("Live")
    described(gw.admin, f"/v1/keys/{key.id}/rotate", "POST", json={"grace": "2d"})
    page.press("Rotate")
    page.see("dialog .notice", "cuts that short")
    page.choose("old secret", "604800")
    page.miss("dialog .notice")


def test_lifting_a_ban_says_how_long_the_limit_still_refuses(page, gateway):
    ban = {"after": 2, "within": "1min", "for": "10min"}
    gw = gateway({"routes": [{"match": "/login", "limits": {"login": {"sliding_window": "1/h", "per": "ip",
                                                                      "ban": ban}}}]})
    assert gw.statuses(4, "/login") == [200, 429, 429, 429]
    page.sign_in(gw, "/refusals")
    page.press("Lift")
    assert re.search(r"for (1 h|59 min).* banned again", page.see("dialog .notice", "still refuses").text)


def test_a_ban_is_made_seen_and_lifted_by_hand(page, gateway):
    gw = gateway()
    key = gw.issue_key(account="acme")
    page.sign_in(gw, "/refusals")
    page.press("Ban someone")
    page.fill("Whom", "account:acme")
    page.submit("Ban")
    page.see("table", "account:acme")
    assert gw.get(key=key).status == 429
    page.sign_in(gw, f"/keys/{key.id}")
    assert "account:acme" in page.see(".verdict", "Banned by hand").text
    page.press("Lift the ban")
    page.submit("Lift")
    page.see(".verdict", "Passes now")
    assert gw.get(key=key).status == 200


def test_reloading_says_that_there_is_no_file(page, spawn, upstream, tmp_path):
    port = free_port()
    spawn("serve", "--upstream", upstream.url, "--listen", free_port(), "--admin", port,
          "--data-dir", tmp_path / "data", port=port)
    page.get(f"http://127.0.0.1:{port}/#token={(tmp_path / 'data/admin.token').read_text().strip()}")
    page.press("Limits", within="nav")
    page.press("Reload configuration")
    page.see("dialog", "no file to reload")
    assert "no file to reload" in run_weir("reload", "--data-dir", tmp_path / "data").stdout


def test_a_reloads_error_is_shown_as_written(page, gateway):
    gw = gateway(start=False)
    gw.command[gw.command.index("-c") + 1] = "weir.yaml"
    gw.start()
    page.sign_in(gw, "/limits")
    gw.config_path.write_text("nonsense: 1\n")
    page.press("Reload configuration")
    page.submit("Reload")
    page.see("dialog .notice", "weir.yaml:1:1")


def test_a_secret_that_is_searched_for_is_in_no_address(page, gw):
    (gw.folder / "keys.csv").write_text("key,name\nopen-sesame-please,imported\n")
    gw.cli("key", "import", gw.folder / "keys.csv")
    made = issue(gw, name="made")
    page.sign_in(gw, "/keys")
    for secret, name in ("open-sesame-please", "imported"), (made, "made"), ("open-sesame-pl", "No key matches"):
        box = page.see("input[type=search]")
        box.send_keys(Keys.CONTROL, "a")
        page.execute_cdp_cmd("Input.insertText", {"text": secret})
        wait_until(lambda: len(page.all("tbody tr")) < 2 and name in page.see("main").text, name)
        kept = page.execute_script("return JSON.stringify([location.href, history.state, sessionStorage])")
        assert secret[5:13] not in kept + " ".join(page.requested())


def test_a_search_is_counted_and_outlasts_a_change_of_filter(page, gw):
    for name, tier in ("Ромашка", "small"), ("ООО РОМАШКА", "large"), ("Émile", "large"):
        issue(gw, name=name, tier=tier)
    page.sign_in(gw, "/keys?search=émile")
    page.see(".heading", "1 of 3 keys matches")
    page.execute_script("""const [box, tier] = document.querySelectorAll('.filters > *');
                           box.value = 'ромашка'; tier.value = 'large';
                           box.dispatchEvent(new Event('input'));
                           for (const type of ['input', 'change']) tier.dispatchEvent(new Event(type))""")
    page.see("table", "ООО РОМАШКА")
    assert len(page.all("tbody tr")) == 1
    page.choose("Tier", "")
    page.see(".heading", "2 of 3 keys match")


def test_the_holders_link_is_one_that_a_browser_can_open(page, gateway, tmp_path_factory):
    port = free_port()
    gw = gateway({"listen": [f"unix:{tmp_path_factory.mktemp('run')}/s", f"127.0.0.1:{port}"]}, port=port)
    page.sign_in(gw)
    page.see("pre", f"curl -i {gw.url}/")
    page.press("Create the first key")
    page.submit("Create")
    page.see("dialog", f"at {gw.url}/_weir/")
    apply(page, "I have saved it")


def test_signing_in_takes_a_link_and_explains_a_wrong_token(page, gw):
    page.get(gw.admin.url)
    page.fill("Admin token", "wrong" + Keys.ENTER)
    assert "Bearer" not in page.see(".notice", "not this gateway's admin token").text
    page.type(gw.cli("dashboard").stdout.strip(), Keys.ENTER)
    page.see("h1", "Rate limit usage")


def test_a_holder_can_type_over_a_rejected_key_even_after_too_many(page, gateway):
    gw = gateway({"failed_auth": "1/h"})
    key = issue(gw, name="mine")
    page.sign_in_as_holder(gw.url, "wrong")
    page.see(".notice", "not known")
    page.type("wrong again", Keys.ENTER)
    assert "failed-auth" not in page.see(".sign-in", "Too many wrong keys").text
    page.type(key, Keys.ENTER)
    page.see("h1", "mine")


def test_a_hung_gateway_is_not_live(page, gw, front):
    page.sign_in(gw, url=front.url)
    front.open.clear()
    page.press("1h")
    # That is before the request has been given up.
    page.see(".stale", "not answered yet")
    page.see(".top", "Stale")
    front.open.set()
    page.see(".top", "Live")


def test_a_dialog_closes_with_its_page_or_its_sign_in(page, gw):
    key = issue(gw)
    page.sign_in(gw, f"/keys/{key.id}")
    page.press("Revoke")
    page.see("dialog")
    page.back()
    page.miss("dialog")
    page.forward()
    page.press("Revoke")
    gw.reload(TIERS | {"admin_token": "quite-another-admin-token"})
    page.see("h1", "Sign in")
    page.miss("dialog")
