"""The dashboard's Accounts pages, and a key's scopes."""

import pytest

from harness import wait_until
from harness.described import described, issue, wait_until_counted
from test_accounts import CONFIG

pytestmark = pytest.mark.xdist_group("browser")


def apply(page, label):
    page.submit(label)
    page.miss("dialog")


def test_an_account_is_found_and_looked_after(page, gateway):
    gw = gateway(CONFIG)
    name = "<b>Zoë</b> & sons/50%?"
    key = issue(gw, account=name, name="billing job")
    gw.cli("key", "import", "-", input="key,account\n" + "".join(f"sk_{n:08},org-{n}\n" for n in range(60)))
    assert gw.statuses(4, "/orders", key=key) == [200, 200, 200, 429]
    wait_until_counted(gw, 4)

    page.sign_in(gw, "/accounts")
    page.see("tbody", "org-59")
    page.press("Older")
    page.see("tbody", name)
    page.see("[type=search]").send_keys("zoË")
    wait_until(lambda: len(page.all("tbody tr")) == 1)
    page.press(name)
    page.see(".gauge", "0 of 3 left")
    page.see("[aria-label=Keys]", "billing job")
    page.see("[aria-label=Endpoints]", "GET /orders")

    page.press("Change tier or limits")
    page.choose("Tier", "large")
    page.see("[name='limit:month']").send_keys("9/month")
    apply(page, "Apply")
    page.see(".gauge", "6 of 9 left")
    page.press("Reset")
    apply(page, "Reset")
    page.see(".gauge", "9 of 9 left")
    page.press("Billing")
    page.fill("Billing day", "15")
    page.fill("Time zone", "Europe/Kyiv")
    apply(page, "Save")
    page.see(".facts", "day 15, Europe/Kyiv")

    page.press("Suspend")
    apply(page, "Suspend")
    assert gw.get(key=key).status == 403
    page.press("billing job")
    page.see(".notice", "is suspended")
    page.see(".facts", "large, by its account")
    page.press(name)
    page.press("Resume")
    apply(page, "Resume")
    assert gw.get(key=key).status == 200


def test_scopes_are_edited_in_a_keys_form(page, gateway):
    gw = gateway(CONFIG)
    key = issue(gw, scopes=["read"])
    page.sign_in(gw, f"/keys/{key.id}")
    page.press("Edit")
    assert page.value("Scopes") == "read"
    page.fill("Scopes", "admin  orders:read")
    apply(page, "Save")
    page.see(".facts", "scope orders:read")
    assert described(gw.admin, f"/v1/keys/{key.id}")["scopes"] == ["admin", "orders:read"]
