"""Reaching a shared store, and moving into it."""

import hashlib
import struct

import pytest

from harness import Reply, free_port, run_weir, wait_until
from harness.budgets import budget, hourly, one_tier
from harness.described import issue, wait_until_counted
from harness.fleet import shared, wait_for_health, wait_for_key

CONFIG = one_tier({"auth": "required"}, hour=hourly(100))
ONCE = {"headers": {"Idempotency-Key": "order-1"}, "body": "amount=5"}


@pytest.fixture
def complaint(gateway):
    """complaint(store setting) is what a command prints when it cannot use that store."""
    return lambda store: gateway({"store": store}, start=False).cli("key", "list", status=1).stderr


def assert_every_facet_works(gw):
    key = issue(gw)
    assert [gw.post(key=key, **ONCE).headers.get("Idempotent-Replayed") for _ in range(2)] == [None, "true"]
    assert budget(gw.get(key=key))[1] == 97
    wait_until_counted(gw.restart(), 3)
    assert not gw.records(level="error") + gw.records(level="warning")


def test_an_acl_user_needs_only_its_prefix_and_no_dangerous_command(gateway, make_redis):
    redis = make_redis("user app on >p@ss/word ~shop:* +@all -@dangerous", password="root")
    url = f"redis://app:p%40ss%2Fword@{redis.address}/3"
    assert_every_facet_works(gateway(CONFIG | shared(redis, url=url, prefix="shop")))
    assert redis.info("db3") and not redis.info("db0")


def test_an_acl_user_of_a_sentinel_needs_one_command(gateway, redis, make_redis):
    sentinel = make_redis(f"sentinel monitor main 127.0.0.1 {redis.port} 1", "user default off",
                          "user weir on >s3cret +sentinel|get-master-addr-by-name", flags=["--sentinel"])
    store = shared(redis, url=f"redis+sentinel://{sentinel.address}/main", sentinel_user="weir",
                   sentinel_password="s3cret")
    assert_every_facet_works(gateway(CONFIG | store))


def test_tls_is_verified(gateway, make_redis, certificate, complaint):
    own = certificate()
    redis = make_redis(tls=own, password="s3cret")
    assert_every_facet_works(gateway(CONFIG | shared(redis, ca=own.cert)))
    assert "certificate" in complaint(redis.url)
    assert "mismatch" in complaint({"url": redis.url, "ca": own.cert, "server_name": "other.example"})
    assert "write rediss://" in complaint(f"redis://{redis.address}")
    gateway(shared(redis, verify=False), start=False).create_key()


def test_a_store_that_cannot_be_used_is_explained_without_its_password(make_redis, complaint):
    redis = make_redis(password="s3cret")
    replica = make_redis(f"replicaof 127.0.0.1 {free_port()}")
    sentinel = make_redis(flags=["--sentinel"])
    for url, words in [(f"redis://{redis.address}", "needs a password"),
                       (f"redis://:s3cret-not@{redis.address}", "refuses the user or the password"),
                       (f"{redis.url}/99", "DB index is out of range"),
                       (f"redis://:s3cret@127.0.0.1:{free_port()}", "Connection refused"),
                       (replica.url, "it is a replica"),
                       (sentinel.url, "write redis+sentinel://"),
                       (f"redis+sentinel://{replica.address}/main", "it is no sentinel"),
                       (f"redis+sentinel://{sentinel.address}/other", 'knows no primary named "other"'),
                       (f"redis+cluster://:s3cret@{redis.address}", "cluster support disabled")]:
        said = complaint(url)
        assert words in said and "s3cret" not in said


def test_a_server_that_speaks_another_protocol_is_named(scripted, complaint):
    web = scripted(lambda peer: peer.send("HTTP/1.1 400 Bad Request\r\n\r\n") and peer.at_end())
    assert "does not speak the Redis protocol" in complaint(f"redis://{web.address}")


def test_a_newer_or_foreign_format_is_refused_and_left_alone(gateway, redis):
    gw = gateway(shared(redis), start=False)
    for words, message in [(["SET", "weir:format", "weir 99"], "upgrade Weir"),
                           (["SET", "weir:format", "json"], "set another store.prefix"),
                           (["LPUSH", "weir:format", "x"], "set another store.prefix")]:
        redis.call("FLUSHALL")
        redis.call(*words)
        assert message in gw.cli("serve", status=1).stderr
        assert message in gw.cli("key", "create", status=1).stderr
        assert redis.call("DBSIZE") == 1


def test_keys_in_the_first_format_work_and_can_be_changed(gateway, redis):
    key_id, digest = struct.pack("<Q", 7), hashlib.sha256(b"sk_old").digest()
    gw = gateway(CONFIG | shared(redis), start=False)
    tier = next(iter(CONFIG["tiers"])).encode()
    row = b"\1" + key_id + digest + bytes([100, 0, 0, len(tier)]) + tier + b"\0\3old\0"
    redis.call("SET", "weir:format", "weir 1")
    redis.call("HSET", "weir:{keys}:rows", 1, row)
    redis.call("HSET", "weir:{keys}:names", key_id, 1, digest, 1)
    redis.call("ZADD", "weir:{keys}:changes", 1700000000000001, "1-1")
    redis.call("HSET", "weir:{keys}:head", "count", 1, "revision", 1700000000000001)

    assert gw.start().get(key="sk_old").status == 200
    assert gw.cli_json("key", "revoke", "sk_old")["name"] == "old"
    wait_for_key([gw], "sk_old", known=False)
    assert redis.call("GET", "weir:format") == b"weir 4" and not gw.records(level="error")


def test_settings_that_could_lose_keys_are_named_at_start(gateway, make_redis):
    gw = gateway(shared(make_redis("appendonly no", "maxmemory 100mb", "maxmemory-policy allkeys-lru")))
    gw.wait_for_log("it drops API keys")
    gw.wait_for_log("set appendonly yes")


def test_a_gateway_that_starts_before_its_store_joins_it(gateway, redis):
    gw = gateway(CONFIG | shared(redis), start=False)
    key = gw.create_key()
    redis.stop()
    assert gw.start().get(key=key).status == 503
    redis.start()
    wait_for_health([gw])
    wait_until(lambda: gw.post(key=key, **ONCE).status == 200, "the key to work")


def test_copy_brings_everything_along_and_undoes_nothing_when_repeated(gateway, redis, upstream):
    gw = gateway(CONFIG)
    gw.cli("key", "import", "-", input="key,name\n" + "".join(f"sk_{n},n{n}\n" for n in range(1200)))
    key, doomed = issue(gw), issue(gw)
    rotated = gw.cli_json("key", "rotate", key.id, "--grace", "1h")["key"]
    upstream.answer(Reply(201, "made"))
    assert gw.post(key=key, **ONCE).status == 201
    listed = gw.cli_json("key", "list")
    assert "no shared store" in gw.cli("store", "copy", status=2).stderr
    gw.configure(CONFIG | shared(redis))
    assert "in use" in gw.cli("store", "copy", status=1).stderr

    gw.stop()
    copied = gw.cli_json("store", "copy")
    assert (copied["keys"], copied["records"]) == (1202, 1) and copied["subjects"] and copied["usage_pages"]
    assert gw.cli_json("key", "list") == listed
    other = gateway(CONFIG | shared(redis))
    wait_until_counted(other, 1)
    again = other.post(key=rotated, **ONCE)
    assert (again.body, again.headers["Idempotent-Replayed"], budget(again)[1]) == (b"made", "true", 98)

    other.cli("key", "revoke", doomed.id)
    assert not any(gw.cli_json("store", "copy").values())
    wait_for_key([other, gw.start()], doomed, known=False)
    assert budget(gw.get(key=key))[1] == 97


def test_copy_needs_a_folder_to_copy_from(gateway, redis):
    gw = gateway(shared(redis), start=False)
    assert "--data-dir" in run_weir("store", "copy", "-c", gw.config_path, status=1).stderr
    assert not gw.data_dir.exists()
