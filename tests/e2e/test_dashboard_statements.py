"""The pages show tokens, money and statements, and limits in their own units."""

import csv

import pytest

from harness import wait_until
from harness.described import described, wait_until_counted
from harness.models import Model
from test_llm import PRICES, ask

pytestmark = pytest.mark.xdist_group("browser")

MARKUP = "small-<img src=x>"


@pytest.fixture
def spent(gateway, upstream):
    """One key has spent 2.50 on a dear model and 0.15 on a cheap one, and another 0.025."""
    upstream.handler = Model()
    weir = gateway({"llm": "openai", "prices": PRICES, "tiers": {"trial": {
        "tokens": {"sliding_window": "10M/day", "counts": "tokens"},
        "spend": {"sliding_window": "3/day", "counts": "money"}}}})
    key, other = weir.issue_key(name="Chatbot", account="acme"), weir.issue_key(name="Search", account="acme")
    for who, model, site, tokens in (key, "big", "dear.py", 10**6), (other, "big", "find.py", 10**4), *(
            [(key, MARKUP, "cheap.py", 250_000)] * 4):
        ask(weir, who, model=model, headers={"X-Input": tokens, "X-Output": 0, "X-Call-Site": site})
    wait_until_counted(weir, 6)
    return weir, key


def rows(page, title):
    page.see(f"[aria-label='{title}'] td")
    return page.execute_script("return [...document.querySelectorAll(arguments[0])].map(row => row.innerText.trim()"
                               ".split(/\\s*[\\t\\n]\\s*/))", f"[aria-label='{title}'] tbody tr")


def downloaded(page, folder):
    page.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})
    page.press("Download CSV")
    [file] = wait_until(lambda: list(folder.glob("statement-*.csv")), "the download")
    return list(csv.DictReader(file.read_text().splitlines()))


def test_the_api_and_top_give_a_limit_in_its_unit(spent):
    weir, key = spent
    standing = described(weir.admin, f"/v1/keys/{key.id}/usage")
    lead = standing["verdict"]["limits"][0]
    assert [lead[field] for field in ("counts", "rate", "limit", "remaining")] == ["money", "3/day", 3, 0.35]
    assert lead["spenders"]["call_sites"] == [{"name": "dear.py", "units": 2.5}, {"name": "cheap.py", "units": 0.15}]
    assert described(weir.admin, "/v1/status")["meters_tokens"]
    assert described(weir.admin, "/v1/statements?by=key,day,model&top=1")[0]["money"] == 2.5
    assert len(described(weir, "/_weir/statement?by=model", key=key)) == 2
    shown = " ".join(weir.cli("top", "--once", key.id).stdout.split())
    assert "3/day in money per key" in shown and " 0.350000 3.00" in shown and "94% of it" in shown


def test_the_operator_sees_tokens_money_and_statements(spent, page, new_folder):
    weir, key = spent
    page.sign_in(weir)
    assert rows(page, "Tokens and money by key") == [["Chatbot", "5", "2,000,000", "2.65"],
                                                     ["Search", "1", "10,000", "0.025"]]
    assert rows(page, "Tokens and money by model")[1] == [MARKUP, "4", "1,000,000", "0.15"]
    page.press("Chatbot", within="[aria-label='Tokens and money by key']")
    page.see(".gauge", "0.35 of 3.00 left")
    page.see(".gauge", "10,000,000 tokens/day")
    page.press("acme")
    page.choose("Grouping", "key")
    page.see("[aria-label=Statement] td", "Search")
    assert {line["key"]: line["money"] for line in downloaded(page, new_folder("saved"))}[key.id] == "2.65"
    page.choose("Period", "last")
    page.see("[aria-label=Statement]", "Nothing was spent")
    page.press("Statements", within="nav")
    page.see("h1", "Statements")
    assert rows(page, "Statement") == [["acme", "6", "6", "2,010,000", "2.68"]]


def test_a_holder_sees_their_own(spent, page, new_folder):
    weir, key = spent
    wait_until(lambda: len(weir.get("/_weir/statement?by=model", key=key).json()) == 2, "both models")
    page.sign_in_as_holder(weir.url, key)
    assert rows(page, "Tokens and money by model")[0] == ["big", "1", "1,000,000", "2.50"]
    page.see(".culprit", "dear.py")
    assert [line["money"] for line in downloaded(page, new_folder("saved"))] == ["2.65"]
