"""The dashboard's Audit page, and what it offers each role."""

import pytest

from harness import wait_until
from harness.described import described, issue
from test_admin_tokens import SECRETS, TOKENS, signed_in

pytestmark = pytest.mark.xdist_group("browser")


def test_changes_are_listed_searched_and_traced_to_a_key(page, gateway):
    gw = gateway({"admin_tokens": TOKENS})
    name = "<img src=x onerror=alert(1)> Zoë"
    key = issue(gw, name=name)
    described(signed_in(gw, SECRETS["keys"]), f"/v1/keys/{key.id}", "PATCH", json={"tier": "production"})
    described(gw.admin, "/v1/bans", "POST", 201, json={"subject": "192.0.2.0/24"})
    described(gw.admin, "/v1/accounts/acme/suspend", "POST")

    def rows(count):
        wait_until(lambda: len(page.all("tbody tr")) == count, f"{count} rows")
    page.sign_in(gw, "/audit")
    assert "keys-bot" in page.see("tbody tr", "tier: starter → production").text
    page.see("tbody tr", f"name: {name}")
    assert not page.all("main img")
    page.choose("Kind of change", "ban")
    rows(1)
    page.see("tbody", "ip:192.0.2.0/24")
    page.choose("Kind of change", "")
    rows(4)
    page.see("[type=search]").send_keys("zoË")
    rows(1)
    page.press(name, within="tbody")
    page.press("History")
    page.see(".notice", key.id)
    rows(2)


@pytest.mark.parametrize("role, on_a_key, elsewhere", [
    pytest.param("read", [], [], marks=pytest.mark.slow),
    ("keys", ["Change tier or limits", "Edit", "Reset", "Rotate", "Revoke"], ["Create key", "Suspend"]),
    pytest.param("admin", ["Change tier or limits", "Edit", "Reset", "Rotate", "Ban", "Revoke"],
                 ["Create key", "Suspend", "Ban someone", "Reload configuration"], marks=pytest.mark.slow),
])
def test_a_role_is_offered_only_what_it_may_do(page, gateway, role, on_a_key, elsewhere):
    gw = gateway({"admin_tokens": TOKENS})
    key = issue(gw, name="ci", account="acme")
    page.get(gw.cli("dashboard", env={"WEIR_ADMIN_TOKEN": SECRETS[role]}).stdout.strip())
    page.see("h1", "Rate limit usage")

    def buttons(place, title, selector="main button"):
        page.execute_script("location.hash = arguments[0]", place)
        page.see("h1", title)
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)"
        return page.execute_script(script, selector)
    assert buttons(f"/keys/{key.id}", "ci", ".actions button") == on_a_key
    wanted = [("/keys", "Keys", "Create key"), ("/accounts/acme", "acme", "Suspend"),
              ("/refusals", "Refusals", "Ban someone"), ("/limits", "Limits", "Reload configuration")]
    assert [label for place, title, label in wanted if label in buttons(place, title)] == elsewhere
