"""What one gateway of a fleet learns of keys, idempotent requests and usage, they all know."""

import struct
import threading

import pytest

from harness import PATIENCE_S, Reply, in_parallel, wait_until
from harness.budgets import hourly, one_tier
from harness.described import described, issue, wait_until_counted
from harness.fleet import shared, wait_for_key

CONFIG = one_tier({"auth": "required"}, hour=hourly(1000))


@pytest.fixture
def nodes(gateway, redis):
    return [gateway(CONFIG | shared(redis)) for _ in range(3)]


@pytest.fixture
def key(nodes):
    made = issue(nodes[0])
    wait_for_key(nodes, made)
    return made


def post(gw, key, name="order-1"):
    return gw.post(key=key, headers={"Idempotency-Key": name}, body="amount=5")


def csv(numbers):
    return "key\n" + "".join(f"sk_{number}\n" for number in numbers)


def stored(redis):
    return redis.call("HLEN", "weir:{keys}:rows"), redis.call("HLEN", "weir:{keys}:names")


@pytest.mark.threads
def test_changes_made_on_every_node_at_once_all_reach_every_node(nodes, key, redis):
    made = in_parallel(120, lambda number: issue(nodes[number % 3]), threads=6)
    rotated = in_parallel(6, lambda number: described(nodes[number % 3].admin, f"/v1/keys/{key.id}/rotate", "POST",
                                                      json={"grace": "1h"})["key"])
    for secret in made[::20] + rotated:
        wait_for_key(nodes, secret)
    nodes[1].cli("key", "revoke", key.id)
    wait_for_key(nodes, rotated[0], known=False)
    assert not any(key.encode() in row for row in redis.call("HVALS", "weir:{keys}:rows"))


def test_an_import_of_many_chunks_is_all_or_none(gateway, redis):
    gw = gateway(shared(redis), start=False)
    gw.cli("key", "import", "-", input=csv([1700]))
    assert ":1702: the key is already stored" in gw.cli("key", "import", "-", input=csv(range(2000)), status=2).stderr
    assert stored(redis) == (1, 2)


def test_an_import_that_fills_the_store_leaves_nothing(gateway, redis):
    gw = gateway(shared(redis), start=False)
    redis.call("CONFIG", "SET", "maxmemory", int(redis.info("used_memory")) + 1_000_000)
    assert "maxmemory" in gw.cli("key", "import", "-", input=csv(range(20_000)), status=1).stderr
    assert stored(redis) == (0, 0)


def test_what_a_killed_import_staged_is_never_seen_and_is_cleared_by_the_next(gateway, redis, make_relay, spawn):
    relay, killed = make_relay(redis), threading.Event()
    relay.before_answer = lambda: stored(redis)[0] > 1000 and killed.wait(PATIENCE_S)
    gw, desk = gateway(CONFIG | shared(redis)), gateway(CONFIG | shared(relay), start=False)
    (desk.folder / "keys.csv").write_text(csv(range(10_000)))
    importer = spawn("key", "import", desk.folder / "keys.csv", "-c", desk.config_path)
    wait_until(lambda: stored(redis)[0] > 1000, "keys to be staged")
    importer.kill()
    killed.set()
    assert gw.cli_json("key", "list") == []
    redis.call("HSET", "weir:{keys}:head", "until", 0)  # as after five seconds
    gw.cli("key", "import", "-", input=csv([7]))
    wait_for_key([gw], "sk_7")
    assert gw.get(key="sk_0").status == 401 and stored(redis) == (1, 2)


@pytest.mark.slow
def test_a_million_keys_are_imported_and_loaded_without_stalling_the_store(gateway, redis):
    gw = gateway(CONFIG | shared(redis))
    redis.call("CONFIG", "SET", "slowlog-log-slower-than", 1_000_000)
    gw.cli("key", "import", "-", input=csv(range(1_000_000)), timeout=300)
    wait_for_key([gw], "sk_999999")
    assert gw.restart().get(key="sk_500000").status == 200
    assert redis.call("SLOWLOG", "LEN") == 0


def test_a_key_can_be_revoked_while_the_store_is_full(nodes, key, redis):
    redis.call("CONFIG", "SET", "maxmemory", 1)
    nodes[0].cli("key", "revoke", key.id)
    wait_for_key(nodes, key, known=False)
    assert "key.revoke" in nodes[1].cli("audit").stdout


def test_a_key_can_be_revoked_while_the_trail_is_damaged(nodes, key, redis):
    redis.call("SET", "weir:{audit}:1:entries", "no sorted set")
    assert "cannot record that" in nodes[0].cli("key", "revoke", key.id).stderr
    wait_for_key(nodes, key, known=False)


@pytest.mark.threads
def test_one_idempotency_key_sent_to_every_node_at_once_runs_once(nodes, key, upstream):
    for number in range(10):
        responses = in_parallel(9, lambda turn, number=number: post(nodes[turn % 3], key, f"order-{number}"))
        assert {response.status for response in responses} <= {200, 409}
        assert len(upstream.requests) == number + 1
    assert [post(gw, key).headers["Idempotent-Replayed"] for gw in nodes] == ["true"] * 3


def test_a_claim_lasts_while_its_node_lives_and_reads_as_lost_when_it_dies(nodes, key, upstream, connect):
    release = threading.Event()
    upstream.handler = lambda request: release.wait(PATIENCE_S) and Reply(201)
    for count, (gw, name) in enumerate([(nodes[0], "lives"), (nodes[1], "dies")], 1):
        connect(gw).send(gw.encode("POST", key=key, headers={"Idempotency-Key": name}, body="amount=5"))
        upstream.wait_for_requests(count)
    nodes[1].kill()
    assert post(nodes[2], key, "dies").status == 409
    wait_until(lambda: post(nodes[2], key, "dies").status == 410, "the claim to read as lost")
    assert post(nodes[2], key, "lives").status == 409
    release.set()
    wait_until(lambda: post(nodes[2], key, "lives").status == 201, "the reply")
    assert len(upstream.requests) == 2


def test_any_node_reports_the_whole_fleet(nodes, key):
    for count, gw in enumerate(nodes, 1):
        assert gw.statuses(count, "/items/7", key=key) == [200] * count
    for gw in nodes[1:]:
        gw.stop()
    wait_until_counted(nodes[0], 6)
    usage = described(nodes[0].admin, f"/v1/keys/{key.id}/usage")["usage"]
    assert usage["totals"]["admitted"] == 6
    assert [item["admitted"] for item in usage["endpoints"]["items"]] == [6]


def test_usage_of_many_writers_is_summed_and_what_has_expired_is_deleted(gateway, redis):
    def put(address, page):
        redis.call("HSET", "weir:{usage}:pages", address, page)
        redis.call("ZADD", "weir:{usage}:index", 0, address)
    gw = gateway(shared(redis))
    gw.get()
    gw.stop()
    address = redis.call("ZRANGE", "weir:{usage}:index", 0, 0)[0]
    page = redis.call("HGET", "weir:{usage}:pages", address)
    for number in range(1, 600):
        put(address[:10] + struct.pack(">Q", number), page)
        put(struct.pack(">BBQQ", 3, number % 129, 3600 * number, 0), page)
    assert described(gw.start().admin, "/v1/usage?range=15m")["totals"]["admitted"] == 600
    wait_until(lambda: not redis.call("ZLEXCOUNT", "weir:{usage}:index", b"[\3", "+"), "old pages to go")
    assert redis.call("HLEN", "weir:{usage}:pages") == redis.call("ZCARD", "weir:{usage}:index")
