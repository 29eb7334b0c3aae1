"""Bans made by hand shut a subject out of everything, at once, and for as long as was said."""

import shutil
import sqlite3
from urllib.parse import quote

import pytest

from harness import Client, free_port, in_parallel, wait_until
from harness.budgets import hourly, one_tier, problem
from harness.described import described
from harness.tokens import Issuer

SETTINGS = one_tier({"trusted_proxies": ["127.0.0.1"], "routes": [{"match": "/open", "exempt": True}]},
                    hour=hourly(100_000))


def status(gw, address, target="/"):
    return gw.get(target, headers={"X-Forwarded-For": address}).status


def subjects(gw, *flags):
    return [ban["subject"] for ban in gw.cli_json("ban", "list", *flags)]


@pytest.mark.both_stores(always=True)
def test_a_network_is_shut_out_until_it_is_lifted_and_across_a_kill(gateway, upstream):
    gw = gateway(SETTINGS)
    assert "Banned 2 subjects" in gw.cli("ban", "add", "192.0.2.0/24", "2001:DB8:0::/32", "--for", "7d").stdout
    refusal = gw.get(headers={"X-Forwarded-For": "192.0.2.7"}, key=gw.issue_key())
    assert problem(refusal, 429)["violated-policies"] == ["manual-ban"]
    assert 600_000 < int(refusal.headers["Retry-After"]) <= 604_800
    gw.kill()
    gw.start()
    for address in "192.0.2.255", "::ffff:192.0.2.1", "64:ff9b::192.0.2.1", "2001:db8:1::1":
        assert [status(gw, address, target) for target in ("/", "/open", "/_weir/usage", "/_weir/healthz")] == [
            429, 429, 429, 200]
    assert not upstream.requests and status(gw, "192.0.3.0") == 200
    assert subjects(gw) == ["ip:192.0.2.0/24", "ip:2001:db8::/32"]
    assert subjects(gw, "--search", "192.0.2.9") == ["ip:192.0.2.0/24"]
    assert "weir_manual_bans 2\n" in gw.admin.get("/metrics").text
    wait_until(lambda: 'weir_refusals_total{limit="manual-ban"} 8' in gw.admin.get("/metrics").text, "the count")
    assert "ip:192.0.2.0/24" in gw.cli("ban", "lift", "192.0.2.7", status=1).stderr
    assert gw.cli_json("ban", "lift", "192.0.2.0/24") == {"lifted": 1}
    assert (status(gw, "192.0.2.7"), status(gw, "2001:db8::1")) == (200, 429)


def test_a_narrow_ban_outlasts_a_wide_one_that_ends(gateway):
    gw = gateway(SETTINGS)
    gw.admin.post("/v1/bans", json={"subject": "10.1.0.0/16", "for": 3600})
    gw.admin.post("/v1/bans", json={"subjects": ["10.0.0.0/8", "10.1.1.1"], "for": "300ms"})
    wait_until(lambda: status(gw, "10.2.0.1") == 200, "the wide ban to end")
    assert status(gw, "10.1.1.1") == 429 and subjects(gw) == ["ip:10.1.0.0/16"]


@pytest.mark.both_stores
def test_keys_accounts_and_credentials_are_shut_out_of_every_listener(gateway):
    asker = Client(free_port(), {"X-Forwarded-Uri": "/open"})
    gw = gateway(SETTINGS | {"auth": "upstream", "decisions": asker.address})
    key, member, innocent = gw.issue_key(), gw.issue_key(account="Acme Inc"), gw.issue_key(account="Acme")
    gw.get(key="their-own-token")
    [credential] = wait_until(lambda: [row["caller"] for row in gw.admin.get("/v1/ranking").json()["callers"]],
                              "usage to name the credential")
    names = [key.id, "account:Acme%20Inc", credential, "subject:user 7", "192.0.2.1"]
    assert described(gw.admin, "/v1/bans", "POST", 201, json={"subjects": names, "for": "1h"})["banned"] == 5
    for secret, expected in (key, 429), (member, 429), ("their-own-token", 429), (innocent, 200), (None, 200):
        assert [gw.get(key=secret).status, gw.get("/open", key=secret).status,
                asker.get("/forward-auth", key=secret).status] == [expected] * 3
    questions = [{"subject": "user 7"}, {"subject": "a", "account": "Acme Inc"}, {"subject": "192.0.2.1"},
                 {"subject": key.id, "cost": 0}, {"subject": "user 8"}]
    verdicts = asker.post("/v1/decide", json=questions).json()
    assert [verdict.get("refused_by") for verdict in verdicts] == ["manual-ban"] * 4 + [None]
    for caller, banned in [(f"keys/{member.id}", "account:Acme%20Inc"), (f"callers/{credential}", credential),
                           ("callers/ip:192.0.2.1", "ip:192.0.2.1")]:
        verdict = described(gw.admin, f"/v1/{caller}/usage")["verdict"]
        assert (verdict["state"], verdict["ban"]["subject"]) == ("banned", banned)
    gw.cli("key", "reset", key.id)
    assert gw.get(key=key).status == 429
    for ban in described(gw.admin, "/v1/bans")["bans"]:
        assert gw.admin.get(f"/v1/bans/{quote(ban['subject'], '')}").status == 200
        assert gw.admin.request("DELETE", f"/v1/bans/{quote(ban['subject'], '')}").json() == {"lifted": 1}
    assert [gw.get(key=secret).status for secret in (key, member, "their-own-token")] == [200] * 3


def test_a_user_is_shut_out_whichever_token_they_bring(gateway):
    with Issuer() as issuer:
        gw = gateway(SETTINGS | {"jwt": issuer.setting(account="org")})
        gw.cli("ban", "add", issuer.user("auth0|ada"), "account:acme")
        tokens = [issuer.token("auth0|ada", jti="1"), issuer.token("auth0|ada", jti="2"),
                  issuer.token("bob", org="acme"), issuer.token("bob")]
        for target in "/open", "/":
            assert [gw.get(target, key=token).status for token in tokens] == [429, 429, 429, 200]

        for claim in "José Li", "a|b@c.example 100%", "Я" * 30, "#7":
            token, spellings = issuer.token(claim), [issuer.user(text) for text in (claim, quote(claim, ""))]
            assert gw.get(key=token).status == 200
            for name, other in spellings, reversed(spellings):
                [line] = gw.admin.get(f"/v1/statements?by=key&key={quote(name)}").json()
                assert described(gw.admin, f"/v1/callers/{quote(name)}/usage")["caller"] == line["key"]
                assert gw.admin.post("/v1/bans", json={"subject": name}).status == 201
                assert gw.get(key=token).status == 429
                assert gw.admin.get(f"/v1/bans/{quote(other)}").status == 200
                assert gw.admin.request("DELETE", f"/v1/bans/{quote(other)}").json() == {"lifted": 1}
        gw.cli("ban", "add", "account:Café Nord", "account:Caf%C3%A9%20Nord")
        assert subjects(gw, "--search", "é Nord") == ["account:Caf%c3%a9%20Nord"]
        assert len(gw.admin.get(f"/v1/audit?target={quote('Café Nord')}").json()["entries"]) == 1


def test_a_value_is_shut_out_where_a_limit_counts_by_it(gateway):
    gw = gateway({"routes": [{"match": "POST /login", "limits": {"tries": hourly(50, per="body:email")}},
                             {"match": "/org", "limits": {"org": hourly(50, per="header:X-Org")}}]})
    gw.cli("ban", "add", "body:email=ann@example.com", "body:email=Zoë@example.com", "header:X-Org=Acme")
    assert [gw.get("/org", headers={"X-Org": org}).status for org in ("Acme", "Other")] == [429, 200]
    assert [gw.post("/login", json={"email": email}).status
            for email in ("Ann@example.com", "zoë@example.com", "bob@example.com")] == [429, 429, 200]


def test_a_claim_is_shut_out_where_a_limit_counts_by_it(gateway):
    with Issuer() as issuer:
        gw = gateway({"jwt": issuer.setting(), "limits": {"apps": hourly(50, per="claim:client_id")}})
        gw.cli("ban", "add", f"claim:client_id=my shop@{issuer.address}")
        assert [gw.get(key=issuer.token(client_id=app)).status for app in ("my shop", "till")] == [429, 200]


def test_a_blocklist_is_added_and_lifted_whole(gateway, tmp_path):
    gw = gateway(SETTINGS)
    networks = "".join(f"10.{n >> 8}.{n & 255}.0/24\n" for n in range(20_000))
    text = "\ufeff# Title\r\n\r\n192.0.2.0/24 ; SBL1\r\n  198.51.100.7\t3\n192.0.2.0/24#again\n"
    (tmp_path / "list.txt").write_text(f"{text}{networks}account:a#b # c")
    assert gw.cli_json("ban", "add", "--file", tmp_path / "list.txt", "--for", "1d")["banned"] == 20_003
    gw.cli("ban", "add", "-", input="203.0.113.9\n")
    assert [status(gw, address) for address in ("10.77.1.9", "198.51.100.7", "10.79.0.0")] == [429, 429, 200]
    listed = gw.admin.get("/v1/bans").json()
    assert (listed["total"], [ban["subject"] for ban in listed["bans"][:2]]) == (20_004, ["ip:203.0.113.9",
                                                                                          "account:a#b"])
    assert gw.cli_json("ban", "lift", "--file", tmp_path / "list.txt") == {"lifted": 20_003}
    assert subjects(gw) == ["ip:203.0.113.9"]


def test_a_mistake_names_its_cause_and_bans_nobody(gateway):
    gw = gateway()
    key = gw.issue_key()
    for name, cause in [("10.1.2.3/8", "10.0.0.0/8"), ("192.0.2.1 192.0.2.2", "more than one"), ("ann", "kind"),
                        ("user:ada", "SUBJECT@"), ("user:ada@https://a.example", "SUBJECT@"),
                        ("user:ada@a.example/", "SUBJECT@"),
                        (key, "its id"), (f"subject:{key}", "its id"), (f"credential:{key}", "digest")]:
        said = gw.cli("ban", "add", "-", input=f"192.0.2.9\n{name}\n", status=2).stderr
        said += gw.admin.post("/v1/bans", json={"subjects": ["192.0.2.9", name]}).json()["detail"]
        assert "standard input:2: " in said and "item 2" in said and said.count(cause) == 2 and key not in said
    assert "no key" in gw.cli("ban", "add", "192.0.2.9", "k_0123456789abcdef", status=1).stderr
    assert "names nobody" in gw.cli("ban", "add", "-", input="# empty\n", status=2).stderr
    assert "--for" in gw.cli("ban", "add", "192.0.2.9", "--for", "0", status=2).stderr
    for body in {}, {"subject": 7}, {"subject": "192.0.2.9", "until": "1d"}, {"subject": "192.0.2.9", "for": -1}:
        assert gw.admin.post("/v1/bans", json=body).status == 400
    assert subjects(gw) == []


@pytest.mark.both_stores(always=True)
def test_bans_made_at_the_same_time_are_all_kept(gateway):
    gw = gateway()
    answers = in_parallel(16, lambda n: gw.admin.post("/v1/bans", json={"subject": f"192.0.2.{n}"}).status)
    assert answers == [201] * 16 and len(subjects(gw)) == 16


def test_a_fleet_keeps_its_bans_through_an_outage_and_writes_them_back(gateway, redis):
    a, b = (gateway(SETTINGS | {"store": redis.url}) for _ in range(2))
    a.cli("ban", "add", "192.0.2.1", "192.0.2.2")
    wait_until(lambda: status(b, "192.0.2.2") == 429, "the other gateway to have the ban")
    b.kill()
    a.cli("ban", "lift", "192.0.2.2")
    redis.kill()
    b.start()
    assert [status(gw, "192.0.2.1", "/open") for gw in (a, b)] == [429, 429]
    assert a.admin.post("/v1/bans", json={"subject": "192.0.2.3"}).status == 503
    shutil.rmtree(redis.folder / "appendonlydir")
    redis.start()
    wait_until(lambda: "writing back" in a.log() + b.log(), "a gateway to notice")
    wait_until(lambda: subjects(a) == ["ip:192.0.2.1"] and status(b, "192.0.2.2", "/open") == 200,
               "the gateways to agree, with the lifted ban still lifted")


def test_a_store_that_is_emptied_on_purpose_stays_empty(gateway, redis):
    gw = gateway(SETTINGS | {"store": redis.url})
    gw.cli("ban", "add", "192.0.2.1")
    gw.stop()
    redis.call("FLUSHALL")
    assert status(gw.start(), "192.0.2.1") == 200 and subjects(gw) == []


def test_bans_move_to_a_shared_store_and_a_second_copy_undoes_no_lift(gateway, redis):
    gw = gateway(SETTINGS, start=False)
    gw.cli("ban", "add", "192.0.2.1", "192.0.2.2")
    gw.configure(SETTINGS | {"store": redis.url})
    assert gw.cli_json("store", "copy")["manual_bans"] == 2
    gw.cli("ban", "lift", "192.0.2.2")
    assert gw.cli_json("store", "copy")["manual_bans"] == 0
    gw.start()
    assert (status(gw, "192.0.2.1"), status(gw, "192.0.2.2")) == (429, 200)


def test_a_damaged_list_is_reported_and_left_as_it_is(gateway):
    gw = gateway(SETTINGS)
    gw.cli("ban", "add", "192.0.2.1")
    with sqlite3.connect(gw.data_dir / "bans.db") as file:
        file.executescript("UPDATE list SET text = 'weir bans 1\nnonsense'; UPDATE head SET version = 2")
    gw.wait_for_log("cannot read the bans")
    assert status(gw, "192.0.2.1") == 429
    assert "damaged" in gw.cli("ban", "add", "192.0.2.2", status=1).stderr
