"""Accounts: their tier, limits, suspension and listing, from the command line and the admin API."""

import hashlib
from urllib.parse import quote

import pytest

from harness import Client, free_port, in_parallel, wait_until
from harness.described import described, issue, wait_until_counted
from harness.fleet import metric, shared
from harness.tokens import Issuer

CONFIG = {
    "default_tier": "small",
    "tiers": {"small": {"hour": {"sliding_window": "100/h"}, "month": {"fixed_window": "3/month", "per": "account"}},
              "large": {"day": {"sliding_window": "500/day"}, "month": {"fixed_window": "6/month", "per": "account"}}},
}
BLANK = {"tier": None, "limits": {}, "billing_day": None, "time_zone": None, "status": "active"}


def names(gw, *flags):
    return [account["name"] for account in gw.cli_json("account", "list", *flags)]


@pytest.mark.both_stores
def test_a_tier_moves_every_key_and_a_limit_covers_them_together(gateway, upstream):
    gw = gateway(CONFIG)
    first, second, stranger = issue(gw, account="acme"), issue(gw, account="acme"), issue(gw, account="globex")
    assert gw.statuses(2, key=first) + gw.statuses(2, key=second) == [200, 200, 200, 429]

    gw.cli("account", "update", "acme", "--tier", "large")
    assert gw.statuses(2, key=first) + gw.statuses(2, key=second) == [200, 200, 200, 429]
    assert upstream.requests[-1].headers["X-Weir-Tier"] == "large"
    assert gw.get("/_weir/usage", key=first).json()["key"]["tier"] == "large"
    assert gw.cli_json("key", "update", first.id, "--limit", "day=900/day")["account_tier"] == "large"

    assert gw.cli_json("account", "update", "acme", "--limit", "month=8/month")["limits"] == {"month": "8/month"}
    assert gw.restart().statuses(3, key=second) == [200, 200, 429]
    assert gw.statuses(4, key=stranger) == [200, 200, 200, 429]

    assert gw.cli_json("account", "update", "acme", "--tier", "default", "--limit", "month=default") == {
        "name": "acme", **BLANK}
    gw.cli("account", "reset", "acme")
    assert gw.statuses(4, key=first) == [200, 200, 200, 429]
    assert gw.get(key=stranger).status == 429
    assert len(gw.cli_json("key", "list")) == gw.admin.get("/v1/status").json()["keys"] == 3
    assert (metric(gw, "keys"), metric(gw, "account_records")) == (3, 1)


@pytest.mark.both_stores
def test_a_reset_refills_combinations_and_lifts_bans(gateway):
    name, ban = "Zoë & sons/50%", {"after": 1, "for": "1h"}
    gw = gateway({"tiers": {"small": {"both": {"sliding_window": "1/h", "per": ["account", "ip"], "ban": ban},
                                      "all": {"sliding_window": "1/h", "per": "account", "ban": ban}}}})
    key = issue(gw, account=name)
    assert gw.statuses(2, key=key) == [200, 429]
    gw.cli("account", "reset", name)
    assert gw.statuses(2, key=key) == [200, 429]
    described(gw.admin, f"/v1/accounts/{quote(name, safe='')}/reset", "POST")
    assert gw.admin.get("/v1/bans").json()["bans"] == []
    assert gw.statuses(2, key=key) == [200, 429]


@pytest.mark.both_stores
def test_a_suspended_account_gets_403_everywhere_and_spends_nothing(gateway, upstream):
    asked = Client(free_port())
    gw = gateway(CONFIG | {"decisions": asked.address})
    key, other = issue(gw, account="acme"), issue(gw, account="globex")
    assert gw.cli_json("account", "suspend", "acme")["status"] == "suspended"
    later = issue(gw, account="acme")

    assert gw.statuses(4, key=key) + [gw.get(key=later).status, gw.get("/_weir/usage", key=key).status] == 6 * [403]
    assert "suspended" in gw.get(key=key).json()["detail"]
    assert gw.get(key=other, headers={"X-API-Key": key}).status == 403
    assert asked.get("/forward-auth", key=key, headers={"X-Forwarded-Uri": "/"}).status == 403
    verdict = asked.post("/v1/decide", json={"subject": "ann", "account": "acme"})
    assert (verdict.status, verdict.json()["allowed"], verdict.json()["suspended"]) == (403, False, True)
    batch = asked.post("/v1/decide", json=[{"subject": "ann", "account": name} for name in ("acme", "x", "acme")])
    assert (batch.status, [verdict["allowed"] for verdict in batch.json()]) == (200, [False, True, False])
    assert upstream.requests == [] and gw.get(key=other).status == 200

    described(gw.admin, "/v1/accounts/acme/resume", "POST")
    assert gw.statuses(4, key=key) == [200, 200, 200, 429]
    described(gw.admin, "/v1/accounts/acme", "PATCH", json={"tier": "large"})
    assert asked.post("/v1/decide", json={"subject": "ann", "account": "acme", "tier": "small"}).json()["limit"] == 6


@pytest.fixture
def issuer():
    with Issuer() as running:
        yield running


@pytest.mark.both_stores
def test_an_account_that_only_tokens_name_is_listed_and_outranks_their_claim(gateway, issuer):
    gw = gateway(CONFIG | {"jwt": issuer.setting(account="org", tier="plan")})
    ada, bob = (issuer.token(user, org="acme", plan="large") for user in ("ada", "bob"))
    assert gw.statuses(2, key=ada) + gw.statuses(2, key=bob) == 4 * [200]
    wait_until(lambda: gw.cli_json("account", "list") == [{"name": "acme", **BLANK}], "the account to be listed")
    wait_until_counted(gw, 4)
    standing = described(gw.admin, "/v1/accounts/acme/usage")
    assert (standing["tier"], standing["budgets"][0]["remaining"], standing["usage"]["totals"]["admitted"]) == (
        "large", 2, 4)

    gw.cli("account", "update", "acme", "--tier", "small")
    assert gw.get(key=ada).status == 429
    gw.cli("account", "update", "acme", "--limit", "month=5/month")
    assert gw.statuses(2, key=bob) == [200, 429]
    assert gw.get("/_weir/usage", key=bob).json()["verdict"]["limits"][0]["limit"] == 5
    gw.cli("account", "suspend", "acme")
    assert gw.get(key=issuer.token("cy", org="acme")).status == 403


@pytest.mark.threads
def test_gateways_that_meet_the_same_new_accounts_list_each_once(gateway, redis, issuer):
    nodes = [gateway(CONFIG | shared(redis) | {"jwt": issuer.setting(account="org")}) for _ in range(2)]
    tokens = [issuer.token(f"user-{n}", org=f"org-{n}") for n in range(60)]
    assert set(in_parallel(120, lambda n: nodes[n % 2].get(key=tokens[n // 2]).status, threads=8)) == {200}
    wait_until(lambda: sorted(names(nodes[0])) == sorted(f"org-{n}" for n in range(60)), "every account")


def test_a_record_is_no_key(gateway):
    gw = gateway(CONFIG | {"auth": "required"})
    gw.cli("account", "update", "acme", "--tier", "large")
    id = int.from_bytes(bytes(255 - byte for byte in hashlib.sha256(b"acme").digest()[24:]), "little") | 1 << 63
    assert gw.get(key="acme").status == 401
    for text in ("acme", f"k_{id:016x}"):
        gw.cli("key", "rotate", text, status=1)
        gw.cli("key", "show", text, status=1)
    gw.cli("key", "import", "-", input="key\nacme\n")
    assert gw.get(key="acme").status == 200


@pytest.mark.both_stores
def test_accounts_are_listed_once_with_or_without_a_record(gateway):
    gw = gateway(CONFIG)
    gw.cli("key", "import", "-", input="key,account\n" + "".join(f"sk_{n:08},Org-{n % 700}\n" for n in range(1500)))
    issue(gw)
    gw.cli("account", "update", "Org-5", "--tier", "large", "--billing-day", "31", "--time-zone", "Europe/Kyiv")
    assert "No key or token has named" in gw.cli("account", "suspend", "early").stderr

    listed = names(gw)
    assert listed[:3] == ["early", "Org-5", "Org-99"] and len(listed) == len(set(listed)) == 701
    assert names(gw, "--search", "org-69") == [f"Org-{n}" for n in [69, *range(699, 689, -1)]]
    assert names(gw, "--tier", "large") == ["Org-5"] and names(gw, "--status", "suspended") == ["early"]
    assert names(gw, "--status", "active") == listed[1:]
    assert gw.cli("account", "list", "--tier", "large").stdout.split("\n")[1].split() == [
        "Org-5", "active", "large", "31", "Europe/Kyiv"]
    assert gw.cli_json("account", "show", "Org-6") == {"name": "Org-6", **BLANK, "active_keys": 3}
    assert described(gw.admin, "/v1/accounts/Org-5") == gw.cli_json("account", "show", "Org-5")

    pages, cursor = {}, ""
    while cursor is not None:
        page = pages[cursor] = described(gw.admin, f"/v1/accounts?limit=100{cursor}")
        cursor = page["next"] and f"&cursor={page['next']}"
        issue(gw, account="Org-100")
    assert [account["name"] for page in pages.values() for account in page["accounts"]] == listed
    _, second, third, *_ = pages
    for cursor in third, second, third, second:
        assert described(gw.admin, f"/v1/accounts?limit=100{cursor}") == pages[cursor]
    assert described(gw.admin, f"/v1/accounts?search=early{third}")["accounts"] == []


def test_mistakes_are_named_and_change_nothing(gateway):
    gw = gateway(CONFIG)
    key = issue(gw, account="acme")
    for flags, cause in [(["--tier", "huge"], "no tier"), (["--billing-day", "32"], "1 to 31"),
                         (["--billing-day", "0"], "1 to 31"), (["--limit", "hour=5/h"], "not counted per account"),
                         (["--limit", "year=5/h"], "no limit"), ([], "nothing to change"),
                         *((["--time-zone", zone], "no time zone") for zone in
                           ("Mars/Olympus", "Europe", "zone.tab", "localtime", "Etc/../UTC", "+02:00"))]:
        assert cause in gw.cli("account", "update", "acme", *flags, status=2).stderr
    assert "weir account update" in gw.cli("key", "update", key.id, "--limit", "month=9/month", status=2).stderr
    for body in ({"tier": 1}, {"billing_day": "3"}, {"billing_day": -1}, {"name": "x"}, {"limits": []}):
        described(gw.admin, "/v1/accounts/acme", "PATCH", 400, json=body)
    for name in ("a%0Ab", "a%00b", "%ff", "%20acme", 201 * "a"):
        described(gw.admin, f"/v1/accounts/{name}/suspend", "POST", 400)
    for query in ("status=revoked", "cursor=x", "account=acme"):
        described(gw.admin, f"/v1/accounts?{query}", status=400)
    gw.cli("account", "show", "acne", status=1)
    described(gw.admin, "/v1/accounts/acne/resume", "POST", 404)
    assert gw.cli_json("account", "list") == [{"name": "acme", **BLANK}]


def test_a_tier_that_an_account_has_cannot_be_dropped(gateway):
    gw = gateway(CONFIG)
    gw.cli("account", "update", "acme", "--tier", "large")
    smaller = CONFIG | {"tiers": {"small": CONFIG["tiers"]["small"]}}
    assert "weir account list --tier large" in gw.reload(smaller, status=2).stderr
    gw.cli("account", "update", "acme", "--tier", "")
    gw.reload()


@pytest.mark.both_stores
def test_first_changes_that_come_together_are_all_kept(gateway):
    gw = gateway(CONFIG)
    bodies = [{"tier": "large"}, {"billing_day": 9}, {"time_zone": "UTC"}, {"limits": {"month": "9/month"}}]
    in_parallel(4, lambda n: described(gw.admin, "/v1/accounts/acme", "PATCH", json=bodies[n]))
    assert gw.cli_json("account", "list") == [{"name": "acme", "status": "active"} | {
        field: value for body in bodies for field, value in body.items()}]


@pytest.mark.both_stores
def test_usage_is_that_of_all_its_keys(gateway):
    gw = gateway(CONFIG)
    for path, account in (("/a", "acme"), ("/b", "acme"), ("/c", "globex")):
        gw.statuses(2, path, key=issue(gw, account=account))
    wait_until_counted(gw, 6)
    standing = described(gw.admin, "/v1/accounts/acme/usage")
    assert [(it["name"], it["limit"], it["remaining"]) for it in standing["budgets"]] == [("month", 3, 0)]
    assert [standing["usage"]["totals"][count] for count in ("admitted", "refused")] == [3, 1]
    assert sorted(item["name"] for item in standing["usage"]["endpoints"]["items"]) == ["GET /a", "GET /b"]


def test_records_are_copied_followed_kept_in_an_outage_and_written_back(gateway, redis):
    gw = gateway(CONFIG)
    key = issue(gw, account="acme")
    gw.cli("account", "update", "acme", "--billing-day", "15")
    gw.cli("account", "suspend", "acme")
    gw.stop()
    gw.configure(CONFIG | shared(redis))
    copied = gw.cli_json("store", "copy")
    assert (copied["keys"], copied["accounts"]) == (1, 1)
    other = gateway(CONFIG | shared(redis))
    assert [node.get(key=key).status for node in (gw.start(), other)] == [403, 403]
    described(other.admin, "/v1/accounts/acme/resume", "POST")
    assert gw.get(key=key).status == 200
    gw.cli("account", "suspend", "acme")
    assert other.get(key=key).status == 403

    redis.call("FLUSHALL")
    wait_until(lambda: names(gw, "--status", "suspended") == ["acme"], "the record to be written back")
    assert gw.cli_json("account", "show", "acme")["billing_day"] == 15
    redis.stop()
    assert gw.restart().get(key=key).status == 403
