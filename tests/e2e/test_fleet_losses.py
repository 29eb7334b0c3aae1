"""A store that loses API keys, or changes to them, gets them back from the gateways that had read them."""

import hashlib
import signal
import struct
from contextlib import contextmanager

import pytest

from harness import wait_until
from harness.budgets import hourly, one_tier
from harness.described import described, issue
from harness.fleet import shared, wait_for_key

CONFIG = one_tier({"auth": "required"}, hour=hourly(1000))
LOST = "the store has lost changes to API keys"


@pytest.fixture
def node(gateway, redis):
    return lambda **options: gateway(CONFIG | shared(redis), **options)


@pytest.fixture
def desk(node):
    """For commands, with no gateway of its own."""
    return node(start=False)


@contextmanager
def unaware(gw):
    gw.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        gw.signal(signal.SIGCONT)


def back_up(redis, pattern="weir:{keys}:*"):
    """Returns a function that takes the store back to now."""
    saved = [word for name in redis.call("KEYS", pattern) for word in (name, redis.call("DUMP", name))]
    script = "redis.call('FLUSHALL') for i = 1, #ARGV, 2 do redis.call('RESTORE', ARGV[i], 0, ARGV[i + 1]) end"
    return lambda: redis.call("EVAL", script, 0, *saved)


def listed(desk):
    return {key["id"]: key for key in desk.cli_json("key", "list")}


def catch_up(nodes, desk):
    """Until they have every change so far."""
    wait_for_key(nodes, desk.create_key())


@pytest.mark.threads
def test_a_store_that_restarts_empty_gets_every_key_back_as_it_was(gateway, make_redis):
    redis = make_redis("appendonly no")
    *nodes, late = (gateway(CONFIG | shared(redis), start=number < 2) for number in range(3))
    late.cli("key", "import", "-", input="key,name\n" + "".join(f"sk_{n},n{n}\n" for n in range(1200)))
    rotated, revoked = late.create_key(account="acme"), late.create_key()
    secret = late.cli_json("key", "rotate", rotated.id)["key"]
    late.cli("key", "revoke", revoked.id)
    catch_up(nodes, late)
    before = late.cli_json("key", "list")

    redis.restart()
    wait_until(lambda: late.cli_json("key", "list") == before, "the keys to be written back")
    wait_until(lambda: any(LOST in record["message"] for gw in nodes for record in gw.records()), "a line in the log")
    for gw in [*nodes, late.start()]:
        assert [gw.get(key=key).status for key in ("sk_0", "sk_1199", secret)] == [200] * 3
        assert [gw.get(key=key).status for key in (rotated, revoked)] == [401] * 2


def test_lost_changes_are_noticed_behind_newer_ones_and_merged_with_them(node, desk, redis):
    gw = node()
    revoked, rotated, renamed = (desk.create_key() for _ in range(3))
    roll_back = back_up(redis)
    desk.cli("key", "revoke", revoked.id)
    lost_secret = desk.cli_json("key", "rotate", rotated.id)["key"]
    desk.cli("key", "update", renamed.id, "--name", "kept")
    catch_up([gw], desk)

    with unaware(gw):
        roll_back()
        desk.cli("key", "update", revoked.id, "--name", "later")
        new_secret = desk.cli_json("key", "rotate", rotated.id)["key"]
    gw.wait_for_log("1 whole, and 3 changed")
    wait_for_key([gw], new_secret)
    keys = listed(desk)
    assert (keys[revoked.id]["name"], keys[revoked.id]["status"]) == ("later", "revoked")
    assert keys[renamed.id]["name"] == "kept"
    for each in gw, node():
        assert [each.get(key=key).status for key in (revoked, rotated, lost_secret, new_secret)] == [401] * 3 + [200]


def test_a_later_edit_does_not_undo_a_lost_rotation_or_reset(gateway, desk, redis):
    gw = gateway(one_tier({"auth": "required"}, pair=hourly(1, per=["key", "ip"])) | shared(redis))
    renamed, rotated, reset = (issue(gw) for _ in range(3))
    assert gw.statuses(2, key=reset) == [200, 429]
    roll_back = back_up(redis, "weir:*")
    secret = desk.cli_json("key", "rotate", renamed.id)["key"]
    desk.cli("key", "rotate", rotated.id)
    desk.cli("key", "reset", reset.id)
    catch_up([gw], desk)

    with unaware(gw):
        roll_back()
        for key in renamed, reset:
            desk.cli("key", "update", key.id, "--name", "later")
        desk.cli("key", "rotate", rotated.id, "--grace", "1h")
    gw.wait_for_log(LOST)
    catch_up([gw], desk)
    assert listed(desk)[renamed.id]["name"] == "later"
    assert [gw.get(key=key).status for key in (renamed, secret, rotated, reset)] == [401, 200, 401, 200]


def test_a_change_made_in_format_1_is_written_back(node, desk, redis):
    key = desk.create_key(name="first")
    roll_back = back_up(redis)
    redis.call("HSET", "weir:{keys}:rows", 1, redis.call("HGET", "weir:{keys}:rows", 1).replace(b"first", b"later"))
    desk.create_key()
    gw = node()
    roll_back()
    gw.wait_for_log(LOST)
    assert listed(desk)[key.id]["name"] == "later"


def test_the_store_of_another_fleet_is_given_no_keys_and_none_are_taken_from_it(node, desk, redis):
    foreign = desk.create_key()
    become_foreign = back_up(redis)
    redis.call("FLUSHALL")
    gw = node()
    own = issue(gw)
    become_own = back_up(redis)

    become_foreign()
    gw.wait_for_log("cannot read the keys")
    assert "another fleet" in gw.log()
    assert list(listed(desk)) == [foreign.id]
    assert [gw.get(key=key).status for key in (own, foreign)] == [200, 503]

    become_own()
    desk.cli("key", "revoke", own.id)
    wait_for_key([gw], own, known=False)


@pytest.mark.parametrize("stale_goes_first", [True, False])
def test_a_gateway_that_was_behind_undoes_nothing(node, desk, redis, stale_goes_first):
    stale, current = node(), node()
    revoked, renamed = desk.create_key(), desk.create_key()
    catch_up([stale], desk)
    stale.signal(signal.SIGSTOP)
    desk.cli("key", "revoke", revoked.id)
    desk.cli("key", "update", renamed.id, "--name", "kept")
    catch_up([current], desk)
    current.signal(signal.SIGSTOP)
    redis.call("FLUSHALL")

    for gw in (stale, current) if stale_goes_first else (current, stale):
        gw.signal(signal.SIGCONT)
        catch_up([gw], desk)
    wait_for_key([stale, current], revoked, known=False)
    assert listed(desk)[renamed.id]["name"] == "kept"


def test_a_secret_that_was_imported_again_belongs_to_the_new_key_unless_it_had_been_stopped(node, desk, redis):
    gw = node()
    imported = ["sk_same", "sk_in_grace", "sk_rotated", "sk_revoked"]
    desk.cli("key", "import", "-", input="\n".join(["key", *imported]))
    desk.cli("key", "rotate", "sk_in_grace", "--grace", "1h")
    desk.cli("key", "revoke", "sk_revoked")
    secret = desk.cli_json("key", "rotate", "sk_rotated")["key"]
    wait_for_key([gw], secret)
    with unaware(gw):
        redis.call("FLUSHALL")
        desk.cli("key", "import", "-", input="\n".join(["key", *imported]))
    gw.wait_for_log("others now have their secrets: 4")
    catch_up([gw], desk)
    assert [gw.get(key=key).status for key in (*imported, secret)] == [200, 200, 401, 401, 401]


def test_keys_keep_working_until_the_store_can_take_them_back(node, desk, redis):
    gw = node()
    key = issue(gw)
    with unaware(gw):
        redis.call("FLUSHALL")
        redis.call("CONFIG", "SET", "maxmemory", 1)
    gw.wait_for_log("they cannot be written back")
    assert gw.get(key=key).status == 200
    redis.call("CONFIG", "SET", "maxmemory", 0)
    wait_until(lambda: key.id in listed(desk), "the key to be written back")


def test_a_chunk_of_keys_with_every_former_secret_is_written_back(node, redis):
    tier = next(iter(CONFIG["tiers"])).encode()

    def row(number):
        digests = b"".join(hashlib.sha256(b"sk_%d_%d" % (number, age)).digest() for age in range(9))
        return struct.pack("<BQ", 9, number) + digests + bytes(8 + 3) + bytes([len(tier)]) + tier + bytes(3)
    redis.call("HSET", "weir:{keys}:rows", *(word for number in range(1, 501) for word in (number, row(number))))
    redis.call("HSET", "weir:{keys}:head", "count", 500, "revision", 1)
    gw = node()
    redis.call("FLUSHALL")
    gw.wait_for_log("500 whole")
    assert redis.call("HLEN", "weir:{keys}:names") == 500 * 10


def test_ordinary_changes_are_not_taken_for_losses(node, desk, redis):
    gw = node()
    key = issue(gw)
    formats_read = redis.info("cmdstat_get")  # with which writing back begins
    for name in "abc":
        described(gw.admin, f"/v1/keys/{key.id}", "PATCH", json={"name": name})
    assert redis.info("cmdstat_get") == formats_read
