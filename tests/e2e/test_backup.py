"""`weir backup` and `weir restore`, between both stores."""

import hashlib
import json
import os
import re
import resource
import shutil
import signal
import sqlite3
import stat
import struct
import subprocess
import sys
import time
from contextlib import closing

import pytest

import test_released_data as released
from harness import ROOT, WEIR, Reply, run_weir, wait_until
from harness.clock import DAY
from harness.described import wait_until_counted
from harness.fleet import Traffic, metric, shared, wait_for_key
from harness.redis import Redis
from test_statements import requests_by
from test_webhooks import SECRET

LIMIT = 400
CONFIG = {
    "tiers": {"starter": {"day": {"sliding_window": f"{LIMIT}/day"}},
              "large": {"day": {"sliding_window": "100000/day"}, "slow": {"token_bucket": "30/day", "burst": 90000}}},
    "routes": [{"match": "/login", "limits": {"login": {"sliding_window": "1/h", "per": "ip",
                                                        "ban": {"after": 1, "for": "1day"}}}}],
}
ORDER = {"headers": {"Idempotency-Key": "6f1c0f0e-8a57-4d0b-9b5e-3f6a2c7d1e94"}, "body": "amount=5"}
slow = pytest.mark.slow


@pytest.fixture
def place(request):
    """place(kind, prefix) is the settings for "embedded", or for the shared store of the fixture `kind`."""
    return lambda kind, prefix: {} if kind == "embedded" else shared(request.getfixturevalue(kind), prefix=prefix)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "weir.backup"


def left(gw, key):
    return released.remaining(gw, key)["day"]


def ready(gw):
    wait_until(lambda: gw.get("/_weir/readyz").status == 200, "the gateway to be ready")
    return gw


def lists(gw):
    bans = sorted((ban["subject"], str(ban["limit"])) for ban in gw.cli_json("ban", "list"))
    return gw.cli_json("key", "list"), bans


def subjects(receiver):
    return {json.loads(request.body)["data"]["subject"] for request in receiver.requests}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("origin, target", [
    ("embedded", "redis"), ("redis", "embedded"),
    pytest.param("embedded", "embedded", marks=slow), pytest.param("redis", "redis", marks=slow),
    pytest.param("redis_cluster", "redis_cluster", marks=slow), pytest.param("redis_sentinel", "redis", marks=slow)])
def test_a_backup_under_load_restores_whole(gateway, upstream, make_upstream, place, file, origin, target):
    receiver = make_upstream(lambda request: Reply(200 if b"192.0.2.1" in request.body else 503))
    config = CONFIG | {"webhook": {"url": receiver.url, "secret": SECRET}}
    old = ready(gateway(config | place(origin, "old")))
    quiet, busy, payer, revoked = (old.issue_key(account=name) for name in ("quiet", "busy", "payer", "revoked"))
    rotated = old.admin.post(f"/v1/keys/{payer.id}/rotate", json={"grace": "1h"}).json()["key"]
    old.cli("key", "revoke", revoked.id)
    old.cli("account", "suspend", "revoked")
    old.cli("ban", "add", "192.0.2.1", "192.0.2.2", "--for", "1h")
    wait_until(lambda: subjects(receiver) == {"ip:192.0.2.1", "ip:192.0.2.2"}, "both events to be tried")
    wait_until(lambda: metric(old, "webhook_events_waiting") == 1, "one of them to be delivered")
    upstream.answer(Reply(201, "receipt"))
    assert old.post("/pay", key=payer, **ORDER).status == 201
    upstream.answer(Reply())
    assert old.statuses(2, "/login", source="127.0.0.2") == [200, 429]
    wait_until(lambda: "ip:127.0.0.2" in subjects(receiver), "the ban's event")
    assert old.statuses(7, key=quiet) == 7 * [200]
    wait_until_counted(old, 10)
    listed, trail = lists(old), old.admin.get("/v1/audit").json()["entries"]

    upstream.requests.clear()
    with Traffic([old, old], busy) as traffic:
        traffic.flow()
        before = len(upstream.requests)
        counts = old.cli_json("backup", file)
    assert set(traffic.tally) <= {200, 429} and all(counts.values())
    after = len(upstream.requests)
    old.stop()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert not any(secret.encode() in file.read_bytes() for secret in (quiet, payer, rotated, SECRET))

    receiver.requests.clear()
    receiver.handler = lambda request: Reply()
    new = gateway(config | place(target, "new"), start=False)
    assert new.cli_json("restore", file) == counts
    assert lists(ready(new.start())) == listed
    entries = new.admin.get("/v1/audit").json()["entries"]
    assert all(entry in entries for entry in trail) and "store.restore" in [entry["action"] for entry in entries]
    assert left(new, quiet) == LIMIT - 7 and LIMIT - after <= left(new, busy) <= LIMIT - before
    billed = requests_by(new, "account")
    # Each of the two threads may have had one request at the origin that had not finished.
    assert (billed["quiet"], billed["payer"]) == (7, 1) and before - 2 <= billed["busy"] <= after
    assert 8 + before - 2 <= new.admin.get("/v1/usage").json()["totals"]["admitted"] - 1 <= 8 + after

    upstream.requests.clear()
    assert [new.post("/pay", key=secret, **ORDER).text for secret in (payer, rotated)] == 2 * ["receipt"]
    assert (new.get("/login", source="127.0.0.2").status, new.get(key=revoked).status) == (429, 401)
    assert new.cli("key", "import", "-", input=f"key\n{payer}\n", status=None).returncode != 0
    assert new.post("/pay", key=quiet, **ORDER).status == 422  # it is another caller's duplicate
    assert upstream.requests == []
    receiver.wait_for_requests(2)
    wait_until(lambda: metric(new, "webhook_events_waiting") == 0, "an empty outbox")
    assert subjects(receiver) == {"ip:192.0.2.2", "ip:127.0.0.2"}


@slow
@pytest.mark.parametrize("target", ["embedded", "redis"])
def test_a_fleet_is_backed_up_from_anywhere_with_what_is_out_on_leases(gateway, upstream, place, file, target):
    config = CONFIG | place("redis", "old")
    nodes = [ready(gateway(config)) for _ in range(3)]
    key = nodes[0].issue_key(tier="large", account="acme")
    wait_for_key(nodes, key)
    with Traffic(2 * nodes, key) as traffic:
        traffic.flow(300)
        before = len(upstream.requests)
        elsewhere = gateway(config, start=False)
        elsewhere.cli("backup", file)
    assert set(traffic.tally) == {200} and not elsewhere.data_dir.exists()

    new = gateway(CONFIG | place(target, "new"), start=False)
    new.cli("restore", file)
    remaining = released.remaining(ready(new.start()), key)
    assert remaining["day"] <= 100000 - before and remaining["slow"] <= 90000 - before
    assert before - 6 <= requests_by(new, "account")["acme"] <= len(upstream.requests)


@slow
def test_a_fleet_that_lost_its_store_bills_nothing_twice(gateway, redis, file):
    gw = ready(gateway(CONFIG | shared(redis)))
    key = gw.issue_key(account="acme")
    assert gw.statuses(5, key=key) == 5 * [200]
    wait_until_counted(gw, 5)
    gw.cli("backup", file)
    assert gw.statuses(3, key=key) == 3 * [200]
    wait_until(lambda: requests_by(gw, "account") == {"acme": 8}, "the statements")
    gw.kill()
    redis.call("FLUSHALL")
    gw.cli("restore", file)
    assert requests_by(gw, "account") == {"acme": 5}
    ready(gw.start())
    wait_until(lambda: requests_by(gw, "account") == {"acme": 8}, "the batches that the gateway kept")
    gw.stop()
    assert requests_by(gw, "account") == {"acme": 8}


@pytest.mark.both_stores
def test_a_restore_loses_nothing_by_accident(gateway, file):
    gw = ready(gateway(CONFIG))
    first = gw.issue_key()
    assert gw.statuses(2, key=first) == [200, 200]
    gw.cli("backup", file)
    second = gw.issue_key()
    assert gw.get(key=first).status == 200
    for flags in ([], ["--replace"]):
        assert "in use" in gw.cli("restore", file, *flags, status=1).stderr
    gw.stop()
    assert "it has keys. Nothing was restored; add --replace" in gw.cli("restore", file, status=1).stderr
    assert len(gw.cli_json("key", "list")) == 2

    kept = gw.data_dir / gw.cli_json("restore", file, "--replace")["replaced"]
    assert [key["id"] for key in gw.cli_json("key", "list")] == [first.id]
    assert left(ready(gw.start()), first) == LIMIT - 2
    gw.stop()
    if kept.is_dir():
        run_weir("backup", "--data-dir", kept, file)
    gw.cli("restore", file if kept.is_dir() else kept, "--replace")
    assert (left(ready(gw.start()), first), left(gw, second)) == (LIMIT - 3, LIMIT)


def test_a_gateway_that_was_killed_does_not_bring_back_what_a_restore_replaced(gateway, redis, file):
    gw = ready(gateway(CONFIG | shared(redis)))
    first = gw.issue_key()
    gw.cli("ban", "add", "192.0.2.1", "192.0.2.2")
    gw.cli("ban", "lift", "192.0.2.2")
    assert gw.statuses(2, key=first) == [200, 200]
    assert gw.cli_json("backup", file)["manual_bans"] == 1
    before = lists(gw)
    gw.issue_key()
    assert gw.statuses(9, key=first) == 9 * [200]
    gw.cli("ban", "add", "192.0.2.3")
    gw.cli("key", "revoke", first.id)
    gw.cli("backup", "/dev/null")  # has the gateway save its copies
    gw.kill()
    redis.call("DEL", "weir:fleet")  # or the gateway counts as running for a while
    assert gw.cli_json("restore", file, "--replace")["manual_bans"] == 1

    ready(gw.start())
    assert (lists(gw), left(gw, first)) == (before, LIMIT - 2)
    later = gw.issue_key()
    gw.cli("backup", "/dev/null")
    assert requests_by(gw, "key") == {first.id: 2}
    gw.kill()
    redis.call("DEL", *redis.call("KEYS", "weir:{keys}*"))
    ready(gw.start())
    wait_until(lambda: later.id in [key["id"] for key in gw.cli_json("key", "list")], "a later loss to be made good")


@slow
def test_a_restore_is_refused_while_a_gateway_elsewhere_uses_the_store(gateway, redis, file):
    ready(gateway(shared(redis))).cli("backup", file)
    assert "1 running" in gateway(shared(redis), start=False).cli("restore", file, "--replace", status=1).stderr


@pytest.mark.both_stores
def test_a_store_that_a_gateway_has_only_started_on_is_empty(gateway, file):
    old, new = gateway(CONFIG), gateway(CONFIG)
    key = ready(old).issue_key()
    assert old.get(key=key).status == 200
    old.stop()
    old.cli("backup", file)
    ready(new).stop()
    new.cli("restore", file)
    assert left(ready(new.start()), key) == LIMIT - 1


def sealed(body):
    return body + hashlib.sha256(body).digest()


@pytest.mark.both_stores
def test_a_file_that_is_not_a_whole_backup_changes_nothing(gateway, file, store):
    gw = gateway(start=False)
    gw.create_key()
    gw.cli("backup", file)
    good, state = file.read_bytes(), lambda: (contents(gw.data_dir) if not store else store.call("KEYS", "*"))
    before = state()
    for data, message in [
        (b"", "is not a backup"), (gw.config_path.read_bytes(), "is not a backup"),
        (good[:12], "truncated"), (good[:50], "truncated"), (good[:-48], "truncated"), (good[:-1], "truncated"),
        (good[:50] + bytes([good[50] ^ 1]) + good[51:], "checksum is wrong"), (good + b"\n", "bytes follow"),
        (good[:24] + struct.pack("<Q", 2 ** 63) + good[32:], "truncated or damaged"),
        (sealed(good[:8] + struct.pack("<Q", 2) + good[16:-32]), "has format 2"),
        (sealed(good[:-48] + struct.pack("<4Q", 99, 0, 0, 0)), "unknown kind"),
        (sealed(good[:-48] + struct.pack("<2QB2Q", 1, 1, 7, 0, 0)), "damaged"),
    ]:
        file.write_bytes(data)
        assert message in gw.cli("restore", file, "--replace", status=1).stderr
    assert "No such file" in gw.cli("restore", "absent", status=1).stderr
    assert state() == before


def test_a_backup_goes_through_pipes(gateway):
    old, new = gateway(CONFIG), gateway(CONFIG, start=False)
    key = old.issue_key()
    assert old.statuses(3, key=key) == 3 * [200]
    new.cli("restore", "-", input=old.cli("backup", "-", text=False).stdout, text=False)
    assert left(new.start(), key) == LIMIT - 3


def test_a_backup_that_fails_leaves_the_last_one(gateway, file):
    gw = gateway(start=False)
    assert "--data-dir" in gw.cli("backup", file, status=1).stderr and not gw.data_dir.exists()
    gw.create_key()
    gw.cli("backup", file)
    for other in gw.data_dir / "keys.db", gw.config_path:
        assert "is not an earlier backup" in gw.cli("backup", other, status=1).stderr
    assert "No space" in gw.cli("backup", "/dev/full", status=1).stderr
    assert "No such file" in gw.cli("backup", "absent/file", status=1).stderr
    before = contents(file.parent)
    empty = file.with_name("empty")
    empty.mkdir()
    assert "the store is empty" in run_weir("backup", "--data-dir", empty, file, status=1).stderr
    for _ in range(2):
        run_weir("backup", "--data-dir", empty, empty / "nothing.backup")
    run_weir("ban", "add", "--data-dir", empty, "192.0.2.1")
    assert "the store has no keys" in run_weir("backup", "--data-dir", empty, file, status=1).stderr
    for path in gw.data_dir.glob("usage.db*"):
        path.write_bytes(b"not a database" * 100)
    assert "usage.db is damaged" in gw.cli("backup", file, status=1).stderr
    assert contents(file.parent) == before

    assert "add --replace" in gw.cli("restore", file, status=1).stderr
    gw.cli("restore", file, "--replace")
    assert gw.start().admin.get("/v1/usage").status == 200


def test_a_backup_that_is_killed_leaves_no_file(gateway, file):
    gw = gateway(start=False)
    gw.create_key()
    before = contents(file.parent)
    # The kernel ends it once it has written 100 bytes. SQLite's shared memory is as large as it needs already.
    with closing(sqlite3.connect(gw.data_dir / "keys.db")) as keys:
        keys.execute("SELECT * FROM sqlite_master").fetchall()
        done = subprocess.run(["prlimit", "--fsize=100", "--core=0", WEIR, "backup", "--data-dir", gw.data_dir, file])
    assert done.returncode == -signal.SIGXFSZ and contents(file.parent) == before


@slow
def test_a_backup_fails_while_a_slot_is_moving(gateway, redis_cluster, file):
    gw = ready(gateway(CONFIG | shared(redis_cluster, prefix="weir")))
    assert gw.post("/pay", key=gw.issue_key(), **ORDER).status == 200
    gw.stop()
    tries = []
    redis_cluster.move_slot(redis_cluster.slot("{records}"), lambda: tries.append(gw.cli("backup", file, status=1)))
    assert "moving a slot" in tries[0].stderr and not file.exists()
    assert gw.cli_json("backup", file)["records"] == 1


@slow
@pytest.mark.parametrize("kind", ["redis_cluster", "redis_sentinel"])
def test_a_backup_fails_if_keys_change_servers_during_it(gateway, upstream, request, kind):
    store = request.getfixturevalue(kind)
    gw = ready(gateway(CONFIG | shared(store, prefix="weir")))
    key = gw.issue_key()
    upstream.answer(Reply(201, "x" * 500_000))
    for number in range(12):
        assert gw.post("/pay", key=key, headers={"Idempotency-Key": f"order-{number}"}, body=str(number)).status == 201
    gw.stop()
    with subprocess.Popen([WEIR, "backup", "-c", gw.config_path, "-"], stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as backup:
        backup.stdout.read(1 << 20)  # It now waits for the pipe, in the middle of the records.
        if kind == "redis_cluster":
            store.move_slot(store.slot("{records}"))
        else:
            store.kill_primary()
        errors = backup.communicate()[1]
    assert backup.returncode == 1 and b"store" in errors


def test_no_gateway_serves_a_folder_whose_restore_was_interrupted(gateway, file):
    gw = gateway(start=False)
    key = gw.create_key()
    gw.cli("backup", file)
    for name in ("restore.partial", "restore.unfinished"):
        (gw.data_dir / name).mkdir()
        shutil.copy(gw.data_dir / "keys.db", gw.data_dir / name)
    for command in (["serve"], ["key", "list"], ["backup", file]):
        assert "run weir restore again" in gw.cli(*command, status=1).stderr
    gw.cli("restore", file)
    assert not list(gw.data_dir.glob("restore.*"))
    assert gw.start().get("/_weir/usage", key=key).json()["key"]["id"] == key.id


@slow
def test_a_long_journal_is_read_in_slices_and_a_reset_that_waits_is_carried_out(gateway, file):
    old, new = gateway(CONFIG), gateway(CONFIG, start=False)
    keys = [old.issue_key() for _ in range(40)]
    assert {old.get(key=key).status for key in keys} == {200}
    old.stop()
    old.cli("key", "reset", keys[0].id)
    (journal,) = old.data_dir.glob("budgets.[0-9]*")
    frames = journal.read_bytes()
    journal.write_bytes(frames * (40_000_000 // len(frames)))
    assert old.cli_json("backup", file)["subjects"] == new.cli_json("restore", file)["subjects"] == 39
    new.start()
    assert [left(new, key) for key in keys] == [LIMIT] + 39 * [LIMIT - 1]


@slow
def test_a_backup_fails_while_the_gateway_cannot_save_its_budgets(gateway, file):
    gw = gateway(CONFIG)
    key = gw.issue_key(tier="large")
    resource.prlimit(gw.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    assert gw.get(key=key).status == 200
    assert "cannot save its budgets" in gw.cli("backup", file, status=1).stderr and not file.exists()
    resource.prlimit(gw.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert gw.cli_json("backup", file)["subjects"] == 1


@slow
def test_no_gateway_serves_a_shared_store_whose_restore_was_interrupted(gateway, redis, make_relay, file):
    old = gateway(CONFIG)
    key = old.issue_key()
    assert old.get(key=key).status == 200
    old.cli("backup", file)
    relay = make_relay(redis)
    relay.mute_from(b"{statements}:rows")
    new = gateway(CONFIG | shared(redis), start=False)
    redis.call("SET", "weir:format", "weir restoring")  # so that the first of statements is the load, not the check
    cut_off = gateway(shared(relay, timeout="1s"), start=False)
    assert "No gateway will start" in cut_off.cli("restore", file, status=1).stderr
    assert redis.call("HLEN", "weir:{keys}:rows") == 1
    assert "run weir restore again" in new.cli("serve", status=1).stderr
    new.cli("restore", file)
    assert left(ready(new.start()), key) == LIMIT - 1


@slow
@pytest.mark.parametrize("target", ["embedded", "redis"])
def test_time_passes_for_a_backup(gateway, make_redis, make_clock, upstream, file, target):
    config = {"tiers": {"only": {"hour": {"sliding_window": "5/h"}, "day": {"sliding_window": "50/7day"}}}}
    old = gateway(config)
    key = old.issue_key()
    assert old.post(key=key, **ORDER).status == 200
    old.cli("backup", file)
    later = make_clock(2 * DAY)
    new = gateway(config | (shared(make_redis(env=later.env)) if target == "redis" else {}), start=False, env=later.env)
    assert new.cli_json("restore", file)["records"] == 0
    assert released.remaining(ready(new.start()), key) == {"hour": 5, "day": 49}


@pytest.mark.parametrize("archive, target", [("embedded", "embedded"), pytest.param("embedded", "redis", marks=slow),
                                             pytest.param("shared", "embedded", marks=slow),
                                             pytest.param("shared", "redis", marks=slow)])
def test_what_a_released_version_stored_is_backed_up_whole(gateway, upstream, supervise, make_redis, make_clock,
                                                           new_folder, file, archive, target):
    folder = new_folder("archive")
    shutil.unpack_archive(released.DATA / f"0.2.0-{archive}.tar.gz", folder)
    facts = json.loads((folder / "facts.json").read_text())
    clock, config = make_clock(facts["began"] + 60 - time.time()), released.CONFIG
    if archive == "shared":
        redis = supervise(Redis(folder, "appendonly no", env=clock.env)).start()
        wait_until(lambda: redis.info("loading") == "0")
    old = gateway(config | (shared(redis) if archive == "shared" else {}), start=False, env=clock.env)
    shutil.copytree(folder / "data", old.data_dir)

    def formats():
        if archive == "shared":
            return redis.call("GET", "weir:format")
        with closing(sqlite3.connect(old.data_dir / "keys.db")) as keys, \
                closing(sqlite3.connect(old.data_dir / "idempotency.db")) as records:
            return [db.execute("PRAGMA user_version").fetchone() for db in (keys, records)]
    before = formats()
    old.cli("backup", file)
    assert formats() == before  # so the older version can still open it

    new = gateway(config | (shared(make_redis(env=clock.env)) if target == "redis" else {}), start=False, env=clock.env)
    new.cli("restore", file)
    released.check(ready(new.start()), upstream, facts)


def peak_kb(gw, *args):
    """Through a small parent, since a child's peak starts at its parent's size."""
    parent = ("import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
              "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)")
    return int(subprocess.check_output([sys.executable, "-c", parent, WEIR, *args, "-c", gw.config_path],
                                       env=os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=1"}))


@slow
def test_memory_does_not_grow_with_the_keys(gateway, file):
    peaks = []
    for count in (200_000, 1_000_000):
        old, new = gateway(start=False), gateway(start=False)
        secrets = "".join(f"secret-{number:016}\n" for number in range(1, count + 1))
        old.cli("key", "import", "-", input="key\n" + secrets, timeout=300)
        peaks.append((peak_kb(old, "backup", file), peak_kb(new, "restore", file)))
        assert new.start().get("/_weir/usage", key=f"secret-{count:016}").json()["key"]
    assert all(large < 1.3 * small for small, large in zip(*peaks, strict=True)), peaks


def test_every_kind_of_stored_data_is_a_part_or_known_to_be_left_out():
    # A gateway's copies of the shared store, and what is on its way there.
    left_out = {"fleet-keys.db", "fleet-bans.db", "fleet-statements.db", "fleet-overage.db"}
    source = ROOT / "src"
    parts = (source / "backup/parts.h").read_text()
    files = {name for path in source.rglob("*.[ch]") for name in re.findall(r'"([\w-]+\.db)"', path.read_text())}
    assert {name for name in files if not re.search(rf'[" ]{name}[" ]', parts)} == left_out

    dumps = "".join(path.read_text() for path in (source / "backup").glob("*.c") if "dump *" in path.read_text())
    owners = {folder.parent.name for folder in source.glob("*/redis")}
    assert {owner for owner in owners if f'#include "{owner}/' not in dumps} == {"gateway"}  # seats last no longer
