"""A gateway of a fleet restarts with the keys that it last read, whether or not the store answers."""

import contextlib
import hashlib
import resource
import sqlite3

import pytest

from harness import wait_until
from harness.budgets import hourly, one_tier
from harness.fleet import shared, wait_for_key

MODES = {"auth": "required", "routes": [{"match": f"/{auth}", "auth": auth} for auth in ("optional", "upstream")]}
CONFIG = one_tier(MODES, hour=hourly(1000))
PATHS = ["/", "/optional", "/upstream"]
IMPORTED = "sk_imported_1199"


@pytest.fixture
def redis(make_redis):
    """It restarts empty."""
    return make_redis("appendonly no")


@pytest.fixture
def gw(gateway, redis):
    """It has read a key that is `valid`, one that is `revoked`, and an import."""
    gw = gateway(CONFIG | shared(redis))
    gw.cli("key", "import", "-", input="key\n" + "".join(f"sk_imported_{n}\n" for n in range(1200)))
    gw.valid, gw.revoked = gw.issue_key(), gw.issue_key()
    gw.cli("key", "revoke", gw.revoked.id)
    gw.copy = gw.data_dir / "fleet-keys.db"
    return gw


def statuses(gw, key):
    return {gw.get(path, key=key).status for path in PATHS}


def ready(gw):
    return gw.get("/_weir/readyz").status == 200


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_keys_and_revocations_outlive_a_restart_in_an_outage(gw, redis, end):
    assert gw.get(key=gw.revoked).status == 401
    getattr(gw, end)()
    redis.stop()
    for _ in range(2):
        assert ready(gw.start())
        assert [statuses(gw, key) for key in (gw.valid, IMPORTED, gw.revoked)] == [{200}, {200}, {401}]
        assert gw.get("/upstream", key="a-token-of-the-api").status == 200
        getattr(gw, end)()

    saved = b"".join(path.read_bytes() for path in gw.data_dir.glob("fleet-keys.db*"))
    assert hashlib.sha256(gw.valid.encode()).digest() in saved
    assert gw.valid.encode() not in saved and IMPORTED.encode() not in saved


def test_a_fleet_with_no_keys_restarts_in_an_outage(gateway, redis):
    gw = gateway(CONFIG | shared(redis))
    assert gw.get("/upstream", key="a-token-of-the-api").status == 200
    gw.stop()
    redis.stop()
    assert ready(gw.start()) and gw.get("/upstream", key="a-token-of-the-api").status == 200


def test_changes_made_while_it_was_stopped_hold_from_its_first_request(gw):
    gw.stop()
    gw.cli("key", "revoke", IMPORTED)
    made = gw.create_key()
    gw.start()
    assert [gw.get(key=key).status for key in (IMPORTED, made, gw.valid)] == [401, 200, 200]


def test_with_an_empty_folder_it_is_not_ready_and_passes_no_key_as_unknown(gateway, make_redis):
    redis = make_redis()
    gw = gateway(CONFIG | shared(redis), start=False)
    gw.cli("key", "import", "-", input=f"key\n{IMPORTED}\n")
    gw.cli("key", "revoke", IMPORTED)
    key = gw.create_key()
    redis.stop()
    assert not ready(gw.start()) and gw.get("/_weir/healthz").status == 200
    assert statuses(gw, key) == statuses(gw, IMPORTED) == {503}
    redis.start()
    wait_until(lambda: ready(gw), "the gateway to be ready")
    assert [statuses(gw, key), statuses(gw, IMPORTED)] == [{200}, {401}]


@pytest.mark.parametrize("store_is_up", [True, False], ids=["killed", "started in an outage"])
def test_saved_keys_are_written_back_to_a_store_that_lost_them(gw, redis, gateway, store_is_up):
    before = gw.cli_json("key", "list")
    if store_is_up:
        gw.kill()
        redis.restart()
        gw.start()
    else:
        gw.stop()
        redis.stop()
        gw.start()
        redis.start()
    wait_until(lambda: gw.cli_json("key", "list") == before, "the keys to be written back")
    fresh = gateway(CONFIG | shared(redis))
    assert [statuses(fresh, key) for key in (gw.valid, gw.revoked)] == [{200}, {401}]


@pytest.mark.slow
def test_a_gateway_that_starts_during_a_write_back_waits_for_it(gateway, redis, make_relay):
    relay = make_relay(redis)
    first, late = gateway(CONFIG | shared(relay)), gateway(CONFIG | shared(redis), start=False)
    late.cli("key", "import", "-", input="key\n" + "".join(f"sk_imported_{n}\n" for n in range(3000)))
    late.cli("key", "revoke", "sk_imported_2999")
    assert first.get(key="sk_imported_2999").status == 401
    relay.delay_s = 0.05
    redis.call("FLUSHALL")
    wait_until(lambda: redis.call("HLEN", "weir:{keys}:rows"), "the first keys to be back")
    assert statuses(late.start(), "sk_imported_2999") == {401}


def test_a_change_that_the_store_loses_at_once_is_not_acknowledged(gateway, redis, make_relay):
    relay = make_relay(redis)
    desk = gateway(CONFIG | shared(relay), start=False)
    key = desk.create_key()
    before = redis.call("HGET", "weir:{keys}:rows", 1)
    relay.before_answer = lambda: redis.call("HSET", "weir:{keys}:rows", 1, before)
    assert "may not have kept it" in desk.cli("key", "revoke", key.id, status=1).stderr


def test_nor_is_a_key_that_it_loses_as_the_command_creates_it(gateway, redis, make_relay):
    relay = make_relay(redis)
    relay.before_answer = lambda: redis.call("HLEN", "weir:{keys}:rows") and redis.call("FLUSHALL")
    command = gateway(CONFIG | shared(relay), start=False).cli("key", "create", status=1)
    assert command.stdout == "" and "may not have kept it" in command.stderr


def test_a_store_that_is_emptied_with_the_gateways_stopped_stays_empty(gw, redis):
    gw.stop()
    redis.call("FLUSHALL")
    assert gw.start().get(key=gw.valid).status == 401
    assert gw.cli_json("key", "list") == []
    gw.kill()
    redis.stop()
    assert gw.start().get(key=gw.valid).status == 503


def test_the_keys_of_another_prefix_are_not_used(gw, redis):
    gw.kill()
    redis.stop()
    gw.configure(CONFIG | shared(redis, prefix="other"))
    assert not ready(gw.start()) and gw.get(key=gw.valid).status == 503
    redis.start()
    wait_until(lambda: gw.get(key=gw.valid).status == 401, "the store to be read")
    assert gw.cli_json("key", "list") == []


@pytest.mark.parametrize("damage", ["DELETE FROM blocks WHERE first = 256", "UPDATE blocks SET rows = x'05ff'", None])
def test_a_damaged_copy_is_made_afresh(gw, redis, damage):
    gw.stop()
    if damage:
        with contextlib.closing(sqlite3.connect(gw.copy, isolation_level=None)) as database:
            database.execute(damage)
    else:
        gw.copy.write_bytes(b"not a database " * 1000)
    gw.start().wait_for_log("made afresh")
    assert gw.get(key=IMPORTED).status == 200
    gw.kill()
    redis.stop()
    assert [gw.start().get(key=gw.valid).status, gw.get(key=gw.revoked).status] == [200, 401]


def test_a_copy_of_a_newer_format_is_refused(gw):
    gw.stop()
    with contextlib.closing(sqlite3.connect(gw.copy, isolation_level=None)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "fleet-keys.db has format 99" in gw.cli("serve", status=1).stderr


def test_a_copy_that_a_full_disk_left_behind_revives_no_key(gw, redis):
    resource.prlimit(gw.pid, resource.RLIMIT_FSIZE, (8192, resource.RLIM_INFINITY))
    gw.cli("key", "revoke", gw.valid.id)
    wait_for_key([gw], gw.valid, known=False)
    gw.wait_for_log("cannot save a copy of the keys")
    gw.kill()
    redis.stop()
    assert statuses(gw.start(), gw.valid) == {503}
