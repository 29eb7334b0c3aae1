"""What is stored survives kill -9, and a gateway outlasts a full disk or a damaged file."""

import collections
import contextlib
import hashlib
import itertools
import os
import random
import resource
import sqlite3
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE_S, Reply, free_port, in_parallel, run_weir

CONFIG = {"auth": "required", "tiers": {"only": {"hour": {"sliding_window": "1000000/h"}}}}


def post(gw, key, name):
    return gw.post(key=key, headers={"Idempotency-Key": name}, body=name)


@pytest.fixture
def gw(gateway):
    return gateway(CONFIG, start=False)


@pytest.fixture
def key(gw):
    return gw.create_key()


def until_killed(action):
    with contextlib.suppress(OSError, EOFError):
        while True:
            action()


@pytest.mark.parametrize("rounds", [3, pytest.param(50, marks=pytest.mark.slow)])
def test_kill_9_under_load_loses_no_key_and_runs_nothing_twice(gw, key, upstream, rounds):
    chance, numbers = random.Random(rounds), itertools.count()
    upstream.handler = lambda request: Reply(201, request.body)
    keys, sent, answered = [], [], set()
    busy = threading.Event()

    def pay():
        sent.append(name := f"order-{next(numbers)}")
        assert post(gw, key, name).status == 201
        answered.add(name)
        busy.set()

    def repeat(number):
        response = post(gw, key, sent[number])
        assert response.status == 201 or (response.status == 410 and sent[number] not in answered)
        assert response.status == 410 or response.body.decode() == sent[number]

    gw.start()
    for _ in range(rounds):
        admin = gw.admin
        with ThreadPoolExecutor(9) as pool:
            loads = [pool.submit(until_killed, pay) for _ in range(8)]
            loads.append(pool.submit(until_killed, lambda: keys.append(admin.post("/v1/keys", json={}).json()["key"])))
            busy.wait(PATIENCE_S)
            time.sleep(chance.uniform(0, 0.2))
            gw.kill()
        for load in loads:
            load.result()
        gw.start()
        in_parallel(len(sent), repeat, threads=8)
        assert all(gw.get(key=made).status == 201 for made in keys)
        for done in (keys, sent, busy):
            done.clear()

    runs = collections.Counter(request.body for request in upstream.requests if request.body)
    assert answered and set(runs.values()) == {1}


def test_a_second_gateway_on_the_folder_is_refused(gw, key):
    gw.start()
    second = run_weir("serve", "-c", gw.config_path, "--listen", f"127.0.0.1:{free_port()}", "--admin", "off", status=1)
    assert f"{gw.data_dir} is in use by another gateway" in second.stderr
    assert gw.get(key=key).status == 200


def test_with_no_room_to_write_it_says_so_and_keeps_limiting_and_replaying(gw, key, upstream):
    gw.start()
    assert post(gw, key, "before").status == 200
    # Past this size a write fails as it does on a full disk. The log is smaller.
    room = (gw.data_dir / "idempotency.db-wal").stat().st_size
    before = resource.prlimit(gw.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gw.pid, resource.RLIMIT_FSIZE, (room, before[1]))

    assert post(gw, key, "during").status == 503
    gw.wait_for_log("free space")
    assert post(gw, key, "before").headers["Idempotent-Replayed"] == "true"
    assert gw.get(key=key).headers["X-RateLimit-Remaining"] == str(1000000 - 3)

    resource.prlimit(gw.pid, resource.RLIMIT_FSIZE, before)
    assert post(gw, key, "during").status == 200
    assert [request.body for request in upstream.requests] == [b"before", b"", b"during"]


DAMAGE = {"overwritten": lambda whole: b"not a database " * 1000, "cut short": lambda whole: whole[:5000],
          "scrambled": lambda whole: whole[:4096] + b"\xa5" * (len(whole) - 4096)}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_files_are_reported_and_left_alone(gw, key, upstream, damage):
    post(gw.start(), key, "before")
    gw.stop()
    whole = {path: path.read_bytes() for path in (gw.data_dir / "keys.db", gw.data_dir / "idempotency.db")}
    for path, contents in whole.items():
        path.write_bytes(DAMAGE[damage](contents))

    gw.configure(CONFIG | {"routes": [{"match": "/open", "auth": "optional"}]})
    gw.start()
    assert gw.get(key=key).status == 503
    assert gw.get("/open").headers["X-RateLimit-Remaining"] == "999999"
    assert "keys.db is damaged" in gw.cli("key", "create", status=1).stderr
    for path, contents in whole.items():
        gw.wait_for_log(f"{path.name} is damaged")
        assert path.read_bytes() == DAMAGE[damage](contents)

    gw.stop()
    for path, contents in whole.items():
        path.write_bytes(contents)
    assert post(gw.start(), key, "before").headers["Idempotent-Replayed"] == "true"


@pytest.mark.parametrize("garbage", [b"", bytes(9000), b"\xff" * 9000], ids=["empty", "zeroes", "ones"])
def test_damaged_keys_do_not_shut_out_the_sound_ones(gw, garbage):
    gw.cli("key", "import", "-", input="key\n" + "".join(f"sk-{n}\n" for n in range(600)))
    with contextlib.closing(sqlite3.connect(gw.data_dir / "keys.db")) as database:
        database.execute("UPDATE blocks SET rows = ? WHERE first = 256", [garbage])
        database.commit()
    gw.start().wait_for_log("keys.db is damaged")
    assert [gw.get(key=f"sk-{n}").status for n in (255, 256, 511, 512)] == [200, 503, 503, 200]
    assert "damaged" in gw.cli("key", "list", status=1).stderr
    gw.cli("key", "revoke", "sk-512")
    assert gw.get(key="sk-512").status == 401


def test_a_retry_is_not_run_again_while_its_key_cannot_be_recognised(gw, key, upstream):
    gw.configure(CONFIG | {"auth": "optional"})
    assert post(gw.start(), key, "once").status == 200
    gw.stop()
    (gw.data_dir / "keys.db").write_bytes(DAMAGE["overwritten"](b""))
    assert post(gw.start(), key, "once").status == 503
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("name", ["keys.db", "idempotency.db"])
def test_a_newer_format_is_refused_and_left_alone(gw, key, name):
    gw.start().stop()
    with contextlib.closing(sqlite3.connect(gw.data_dir / name)) as database:
        database.execute("PRAGMA user_version = 99")
    before = (gw.data_dir / name).read_bytes()
    assert f"{name} has format 99" in run_weir("serve", "-c", gw.config_path, status=1).stderr
    assert (gw.data_dir / name).read_bytes() == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_what_root_creates_belongs_to_the_owner_of_the_folder(gw):
    gw.data_dir.mkdir(mode=0o700, exist_ok=True)
    os.chown(gw.data_dir, 1234, 5678)
    gw.cli("key", "reset", gw.create_key().id)
    owners = {path.name: (path.stat().st_uid, path.stat().st_gid) for path in gw.data_dir.iterdir()}
    databases = [f"{name}.db{part}" for name in ("keys", "audit") for part in ("", "-wal", "-shm")]
    assert owners == dict.fromkeys(["budgets.orders", *databases], (1234, 5678))


def test_a_restored_copy_can_be_read_while_another_process_writes(gw, key, tmp_path):
    with contextlib.closing(sqlite3.connect(gw.data_dir / "keys.db")) as database:
        database.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
    for path in gw.data_dir.glob("keys.db*"):
        path.unlink()
    (tmp_path / "copy.db").rename(gw.data_dir / "keys.db")
    assert gw.start().get(key=key).status == 200
    with contextlib.closing(sqlite3.connect(gw.data_dir / "keys.db")) as importer:
        importer.execute("BEGIN EXCLUSIVE")
        assert gw.admin.get(f"/v1/keys/{key.id}").status == 200


FORMAT_1 = """
    PRAGMA journal_mode = WAL; PRAGMA application_id = 0x57656972; PRAGMA user_version = 1;
    CREATE TABLE keys (serial INTEGER PRIMARY KEY, id INTEGER NOT NULL UNIQUE, digest BLOB NOT NULL,
        former BLOB NOT NULL, tier TEXT NOT NULL, account TEXT NOT NULL, name TEXT NOT NULL, overrides TEXT NOT NULL,
        created INTEGER NOT NULL, expires INTEGER NOT NULL, revoked INTEGER NOT NULL, revision INTEGER);
    CREATE INDEX keys_changed ON keys (revision) WHERE revision IS NOT NULL;
    CREATE INDEX keys_tier ON keys (tier, revoked, expires);
    CREATE TABLE secrets (digest BLOB PRIMARY KEY, id INTEGER NOT NULL) WITHOUT ROWID;
"""


def test_keys_of_format_1_are_carried_over(gw):
    def digest(secret):
        return hashlib.sha256(secret.encode()).digest()

    # Runs of ids as imports leave them, and gaps in the serials as changes do.
    ids = [*range(9000, 9300), 5, *range(100, 400)]
    gw.data_dir.mkdir(mode=0o700, exist_ok=True)
    with contextlib.closing(sqlite3.connect(gw.data_dir / "keys.db")) as database:
        database.executescript(FORMAT_1)
        database.executemany("INSERT INTO keys VALUES (?, ?, ?, x'', 'only', '', ?, '', 1700000000, 0, 0, NULL)",
                             [(2 * at + 1, id, digest(f"sk-{id}"), f"job {id}") for at, id in enumerate(ids)])
        database.executemany("INSERT INTO secrets VALUES (?, ?)",
                             [(digest(f"sk-{id}"), id) for id in ids] + [(digest("sk-former"), 5)])
        database.execute("UPDATE keys SET former = ?, account = 'acme', overrides = 'hour=7/h', expires = 4102444800,"
                         "revision = 2 WHERE id = 5", [digest("sk-former") + struct.pack("<Q", 4070908800)])
        database.execute("UPDATE keys SET revoked = 1700000001, revision = 4 WHERE id = 399")
        database.commit()

    gw.start()
    assert [gw.get(key=f"sk-{name}").status for name in (9000, 9299, 5, "former", 398, 399)] == [200] * 5 + [401]
    assert [(key["id"], key["name"]) for key in gw.cli_json("key", "list")] == [
        (f"k_{id:016x}", f"job {id}") for id in reversed(ids)]
    assert gw.cli_json("key", "show", "sk-former") == {
        "id": "k_0000000000000005", "name": "job 5", "account": "acme", "tier": "only", "limits": {"hour": "7/h"},
        "status": "active", "created_at": "2023-11-14T22:13:20Z", "expires_at": "2100-01-01T00:00:00Z",
        "scopes": [], "revoked_at": None, "grace_until": "2099-01-01T00:00:00Z"}
    for id in (4, 6, 400, 9300, 2 ** 63 - 1, 2 ** 64 - 1):
        assert "there is no key" in gw.cli("key", "show", f"k_{id:016x}", status=1).stderr
    gw.cli("key", "revoke", f"k_{9256:016x}")
    assert [gw.get(key=f"sk-{id}").status for id in (9255, 9256, 9257)] == [200, 401, 200]
