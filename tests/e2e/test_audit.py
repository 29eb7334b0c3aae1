"""The audit trail: every change has its entry, from the admin API and the command line alike."""

import contextlib
import json
import os
import pwd
import signal
import socket
import sqlite3

import pytest

from harness import in_parallel, wait_until
from harness.described import described, issue
from harness.program import run_weir
from harness.redis import Cluster
from test_admin_tokens import SECRETS, TOKENS, signed_in

USER = pwd.getpwuid(os.getuid()).pw_name
MOST = 100_000
KEY_STEPS = ["key.create", "key.update", "key.rotate", "key.reset", "key.revoke", "key.import"]
OTHER_STEPS = ["account.update", "account.suspend", "account.resume", "account.reset", "ban.add", "ban.lift"]
CSV = "key\n" + "".join(f"sk_live_{n:012}\n" for n in range(30))


def entries(gw, query=""):
    """Oldest first."""
    return described(gw.admin, f"/v1/audit?{query}")["entries"][::-1]


def logged(gw):
    return [{name: value for name, value in line.items() if name != "event"} for line in gw.records(event="audit")]


def check_story(story, key_id):
    """What the two tests below both do."""
    assert [entry["action"] for entry in story] == KEY_STEPS + OTHER_STEPS
    assert [entry["target"] for entry in story] == [key_id] * 5 + [None] + ["acme"] * 4 + ["ip:192.0.2.0/24"] * 2
    assert {entry["outcome"] for entry in story} == {"done"}
    of = {entry["action"]: entry for entry in story}
    assert of["key.create"]["details"]["name"] == "ci"
    assert (of["key.update"]["before"], of["key.update"]["details"]) == ({"tier": "starter"}, {"tier": "production"})
    assert (of["key.import"]["details"]["imported"], len(of["key.import"]["details"]["ids"])) == (30, 20)
    assert (of["account.update"]["before"], of["account.update"]["details"]) == (
        {"billing_day": None}, {"billing_day": 15})
    assert (of["ban.add"]["details"]["banned"], of["ban.lift"]["details"]) == (1, {"lifted": 1})


@pytest.mark.both_stores(always=True)
def test_each_change_through_the_api_is_recorded_and_logged(gateway):
    gw = gateway({"admin_tokens": TOKENS})
    bot = signed_in(gw, SECRETS["admin"])
    key = described(bot, "/v1/keys", "POST", 201, json={"name": "ci"})
    path = f"/v1/keys/{key['id']}"
    described(bot, path, "PATCH", json={"tier": "production", "name": "ci"})
    described(bot, path, "PATCH", 400, json={"tier": "gold"})
    rotated = described(bot, f"{path}/rotate", "POST")
    described(bot, f"{path}/reset", "POST")
    described(bot, path, "DELETE")
    described(bot, path, "PATCH", 409, json={"name": "late"})
    described(bot, "/v1/keys/import", "POST", 201, body=CSV)
    described(bot, "/v1/accounts/acme", "PATCH", json={"billing_day": 15})
    for action in ("suspend", "resume", "reset"):
        described(bot, f"/v1/accounts/acme/{action}", "POST")
    described(bot, "/v1/bans", "POST", 201, json={"subject": "192.0.2.0/24"})
    described(bot, "/v1/bans/192.0.2.0%2F24", "DELETE")
    described(bot, "/v1/bans/192.0.2.9", "DELETE", 404)

    story = entries(gw)
    check_story(story, key["id"])
    assert {(it["actor"], it["via"], it["from"]) for it in story} == {("admin-bot", "api", "127.0.0.1")}
    wait_until(lambda: logged(gw) == story, "the log to have each entry once")
    assert not any(secret in gw.log() for secret in (key["key"], rotated["key"], "sk_live"))
    assert gw.cli_json("audit")[::-1] == story


@pytest.mark.both_stores
def test_what_changes_nothing_has_no_entry(gateway):
    gw = gateway()
    key, revoked = issue(gw, name="ci", account="acme"), issue(gw)
    described(gw.admin, "/v1/accounts/acme", "PATCH", json={"tier": "production"})
    described(gw.admin, "/v1/accounts/late/suspend", "POST")
    described(gw.admin, f"/v1/keys/{revoked.id}", "DELETE")
    story = entries(gw)
    assert [entry["action"] for entry in story[2:]] == ["account.update", "account.suspend", "key.revoke"]

    for path, fields in (f"/v1/keys/{key.id}", {"name": "ci"}), ("/v1/accounts/acme", {"tier": "production"}):
        described(gw.admin, path, "PATCH", json=fields)
    for path in f"/v1/keys/{revoked.id}/revoke", "/v1/accounts/late/suspend", "/v1/accounts/acme/resume":
        described(gw.admin, path, "POST")
    described(gw.admin, "/v1/keys/import", "POST", 201, body="key\n")
    for command in (f"key revoke {revoked.id}", f"key update {key.id} --name ci", "account suspend late",
                    "account resume acme", "account update acme --tier production"):
        gw.cli(*command.split())
    gw.cli("ban", "lift", "-", input="192.0.2.1\n")
    assert entries(gw) == story


@pytest.mark.both_stores
def test_each_command_is_recorded_with_its_user_and_logged_once_a_gateway_runs(gateway):
    gw = gateway(start=False, env={"SUDO_USER": "operator"})
    key = gw.create_key(name="ci")
    gw.cli("key", "update", key, "--tier", "production")
    gw.cli("key", "update", key, "--tier", "gold", status=2)
    for action in ("rotate", "reset", "revoke"):
        gw.cli("key", action, key.id)
    gw.cli("key", "import", "-", input=CSV)
    gw.start()
    gw.cli("account", "update", "acme", "--billing-day", "15")
    for action in ("suspend", "resume", "reset"):
        gw.cli("account", action, "acme")
    gw.cli("ban", "add", "192.0.2.0/24")
    gw.cli("ban", "lift", "sk_live_000000000001", status=1)
    gw.cli("ban", "lift", "--file", "-", input="192.0.2.0/24\n")

    story = entries(gw)
    check_story(story, key.id)
    assert {(it["actor"], it["sudo_user"], it["via"], it["from"]) for it in story} == {
        (USER, "operator", "command", socket.gethostname())}
    wait_until(lambda: logged(gw) == story, "the log to have each entry once")
    stored = b"".join(path.read_bytes() for path in gw.data_dir.glob("audit.db*"))
    assert key.encode() not in stored and b"sk_live" not in stored
    table = gw.cli("audit", "--action", "key.update").stdout.splitlines()
    assert len(table) == 2 and f"{USER} (sudo by operator)" in table[1]
    assert table[1].endswith(f'{key.id}  tier "starter" -> "production"')


def test_a_change_to_the_configuration_names_its_settings(gateway):
    def config(rate, cost, password):
        return {"tiers": {"free": {"hour": {"sliding_window": rate}, "second": {"token_bucket": "5/s"}}},
                "routes": [{"match": "/a", "cost": 1}, {"match": "POST /b", "cost": cost}],
                "decisions_token": password}
    passwords = [f"{n}-7f3c9a1e5b8d2046" for n in range(2)]
    gw = gateway(config("10/h", 1, passwords[0]))
    gw.signal(signal.SIGHUP)
    gw.wait_for_log("reloaded the configuration")
    gw.reload(config("20/h", 1, passwords[0]))
    gw.configure(config("20/h", 2, passwords[0]))
    described(gw.admin, "/v1/reload", "POST")
    gw.configure({"cost": "a lot"})
    described(gw.admin, "/v1/reload", "POST", 422)
    gw.configure(config("20/h", 2, passwords[1]))
    gw.signal(signal.SIGHUP)
    gw.wait_for_log("reloaded the configuration", 4)
    gw.restart()
    gw.configure(config("20/h", 2, None))
    gw.restart()

    story = entries(gw, "action=config")
    assert [(it["actor"], it["via"], it["details"]["settings"]) for it in story] == [
        (USER, "command", ["tiers.free.hour"]),
        ("admin_token", "api", ["routes", "routes[POST /b]"]),
        (None, "signal", ["decisions_token"]),
        (USER, "start", ["decisions_token"]),
    ]
    stored = json.dumps(story) + (gw.data_dir / "settings.digests").read_text()
    assert not any(password in stored for password in passwords)


@pytest.mark.both_stores
def test_the_trail_is_paged_and_filtered(gateway):
    gw = gateway({"admin_tokens": TOKENS})
    name = 'Zoë "the \\ boss" \u202e'
    first = issue(gw, name=name)
    in_parallel(12, lambda n: signed_in(gw, SECRETS["keys"]).request("PATCH", f"/v1/keys/{first.id}",
                                                                     json={"name": f"n{n}"}))
    described(gw.admin, "/v1/accounts/a%22b/suspend", "POST")
    everything = entries(gw)
    assert len(everything) == 14

    paged, cursor = [], ""
    while cursor is not None:
        page = described(gw.admin, "/v1/audit?limit=7" + (cursor and f"&cursor={cursor}"))
        assert len(page["entries"]) == 7
        paged, cursor = paged + page["entries"], page["next"]
    assert paged[::-1] == everything

    updates = entries(gw, "actor=keys-bot")
    assert entries(gw, "action=key.update") == updates
    # Each update replaced what exactly one other change had written.
    last = described(gw.admin, f"/v1/keys/{first.id}")["name"]
    assert sorted([it["before"]["name"] for it in updates] + [last]) == sorted(
        [it["details"]["name"] for it in updates] + [name])
    assert entries(gw, f"target={first.id}") == entries(gw, "action=key") == everything[:-1]
    assert entries(gw, "target=a%22b") == everything[-1:]
    assert entries(gw, "search=ZO%C3%8B+%22the&action=key.create") == everything[:1]
    assert entries(gw, "actor=keys") == entries(gw, "to=2020-01-01") == entries(gw, "from=4000000000") == []
    assert entries(gw, f"from={everything[0]['time']}") == everything
    assert gw.cli_json("audit", "--limit", "2", "--actor", "keys-bot") == updates[:-3:-1]
    assert "\u202e" not in gw.cli("audit").stdout
    for query, cause in [("action=key.eat", "key.create"), ("from=2027-02-30", "from must be"), ("cursor=x", "cursor"),
                         ("limit=1001", "limit"), ("who=me", "not a parameter")]:
        assert cause in described(gw.admin, f"/v1/audit?{query}", status=400)["detail"]


def test_a_target_is_found_among_others_and_in_bans(gateway):
    gw = gateway()
    key = issue(gw, name="198.51.100.7", account="acme")
    described(gw.admin, "/v1/accounts/acme/suspend", "POST")
    described(gw.admin, "/v1/accounts/not:acme/suspend", "POST")
    gw.cli("ban", "add", "account:acme", "192.0.2.0/24", key.id)
    gw.cli("ban", "add", "198.51.100.7")
    imported = described(gw.admin, "/v1/keys/import", "POST", 201, body=CSV)["ids"]

    def actions(target):
        return [entry["action"] for entry in gw.cli_json("audit", "--target", target)[::-1]]
    assert actions(key.id) == ["key.create", "ban.add"]
    assert actions("acme") == ["account.suspend", "ban.add"]
    for subject in "account:acme", "192.0.2.0/24", "198.51.100.7", "ip:198.51.100.7":
        assert actions(subject) == ["ban.add"]
    assert actions(imported[1]) == ["key.import"]
    assert actions("100.7") == []
    assert "there is no folder" in run_weir("audit", "--data-dir", gw.data_dir / "typo").stderr


def test_only_a_revocation_goes_ahead_while_the_trail_cannot_be_written_and_a_reload_waits_for_it(gateway):
    gw = gateway(start=False)
    key, leaked, lost = (gw.create_key() for _ in range(3))
    whole = {path: path.read_bytes() for path in gw.data_dir.glob("audit.db*")}
    for path in whole:
        path.write_bytes(b"not a database " * 1000)
    gw.start()
    assert "audit trail cannot record it" in described(gw.admin, f"/v1/keys/{key.id}/reset", "POST", 503)["detail"]
    assert "audit.db is damaged" in gw.cli("ban", "add", key.id, status=1).stderr
    described(gw.admin, f"/v1/keys/{leaked.id}", "DELETE")
    assert f"key.revoke of {lost.id} by {USER} was done" in gw.cli("key", "revoke", lost.id).stderr
    assert [gw.get(key=it).status for it in (key, leaked, lost)] == [200, 401, 401]
    wait_until(lambda: gw.records(event="audit", action="key.revoke", target=leaked.id, outcome="done"))
    gw.reload({"cost": 2})
    assert "weir_audit_failures_total 0" not in gw.admin.get("/metrics").text

    gw.stop()
    for path in gw.data_dir.glob("audit.db*"):
        path.unlink()
    assert [it["details"] for it in entries(gw.start())] == [{"changed": 1, "settings": ["cost"]}]


def test_a_secret_that_is_given_for_a_name_is_recorded_nowhere(gateway):
    gw = gateway()
    key = issue(gw)
    assert "secret" in described(gw.admin, f"/v1/accounts/{key}/suspend", "POST", 400)["detail"]
    described(gw.admin, f"/v1/keys/{key.id}", "PATCH", 400, json={"name": str(key)})
    assert "secret" in gw.cli("account", "suspend", key, status=2).stderr
    assert [it["action"] for it in entries(gw)] == ["key.create"]
    assert not [path for path in gw.data_dir.glob("*.db*") if key.encode() in path.read_bytes()]


def test_a_change_that_is_cut_short_leaves_its_entry(gateway):
    gw = gateway()
    key = issue(gw)
    with contextlib.closing(sqlite3.connect(gw.data_dir / "keys.db")) as other, \
            socket.create_connection(("127.0.0.1", gw.admin_port)) as client:
        other.execute("BEGIN IMMEDIATE")
        client.sendall(gw.admin.encode("DELETE", f"/v1/keys/{key.id}"))
        wait_until(lambda: len(entries(gw)) == 2)
        gw.kill()
    assert [(it["action"], it["target"], it["outcome"]) for it in gw.cli_json("audit")] == [
        ("key.revoke", key.id, "unknown"), ("key.create", key.id, "done")]


def test_a_fleet_has_one_trail_which_a_reload_in_an_outage_joins(gateway, redis):
    config = {"store": {"url": redis.url}}
    one, other = gateway(config), gateway(config)
    key = issue(one)
    described(other.admin, f"/v1/keys/{key.id}", "DELETE")
    assert [it["action"] for it in entries(one)] == ["key.create", "key.revoke"]
    redis.call("ACL", "SETUSER", "default", "-zadd")
    one.reload(config | {"cost": 2})
    one.wait_for_log("waits for the audit trail")
    redis.call("ACL", "SETUSER", "default", "+zadd")
    one.cli("ban", "add", "192.0.2.1")
    wait_until(lambda: entries(other, "action=config"))
    story = entries(other)
    wait_until(lambda: sorted(logged(one) + logged(other), key=lambda it: it["id"]) == story)


@pytest.mark.slow
@pytest.mark.both_stores
def test_the_oldest_entries_give_way(gateway, store):
    gw = gateway()
    issue(gw)
    text = json.dumps({name: value for name, value in entries(gw)[0].items() if name != "id"} | {"actor": "old"},
                      separators=(",", ":"))
    if store:
        server = store.owner(store.slot("{audit}")) if isinstance(store, Cluster) else store
        server.call("EVAL", "for n = 1, ARGV[1] do redis.call('ZADD', KEYS[1], n, n .. ' ' .. ARGV[2]) end", 1,
                    f"{gw.folder.name}:{{audit}}:1:entries", MOST - 1, text)
    else:
        with contextlib.closing(sqlite3.connect(gw.data_dir / "audit.db")) as database, database:
            database.executemany("INSERT INTO entries VALUES (?, ?, NULL)", ((n, text) for n in range(1, MOST)))
    described(gw.admin, "/v1/keys", "POST", 400, json={"tier": "gold"})
    assert [it["id"] for it in entries(gw, "cursor=3")] == ["1", "2"]
    issue(gw)
    assert [it["id"] for it in entries(gw, "cursor=3")] == ["2"]
    assert entries(gw, "actor=nobody") == []
    assert len(gw.cli_json("audit", "--limit", "2500")) == 2500
