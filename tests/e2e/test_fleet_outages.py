"""Whatever befalls the store, nobody under a limit is told that it is over, and no spent budget is refilled."""

import time

import pytest

from harness import in_parallel, wait_until
from harness.budgets import hourly, one_tier, problem, remaining
from harness.client import Client
from harness.clock import DAY
from harness.fleet import metric, shared, wait_for_health
from harness.ports import free_port

BAN = {"after": 1, "within": "1min", "for": "2h"}
# Ten years, so that no window ends during a test.
LONG = "120month"


def routes(**limits):
    listed = [{"match": f"/{name}", "limits": {name: limit}} for name, limit in limits.items()]
    return one_tier({"routes": listed}, roomy=hourly(10**6))


def wait_for_heartbeats(redis, count):
    """Until every gateway has had two since the last of them started."""
    def beats():
        fields = redis.call("HGETALL", "weir:fleet")
        return {pair for pair in zip(fields[::2], fields[1::2]) if pair[0].startswith(b"node:")}
    for _ in range(2):
        before = beats()
        wait_until(lambda seen=before: len(beats() - seen) == count)


def spread(nodes, count, target, threads=12):
    return in_parallel(count, lambda i: nodes[i % len(nodes)].get(target).status, threads=threads)


def left(gw, target):
    """What remains of the budget with the route's name, before this request."""
    return remaining(gw.get(target))[target[1:]] + 1


def test_a_store_too_slow_to_decide_refuses_nobody_and_is_reported(gateway, redis, make_relay):
    relay = make_relay(redis)
    config = routes(small=hourly(500, per="global")) | shared(relay, timeout="250ms")
    nodes = [gateway(config) for _ in range(3)]
    relay.delay_s = 0.13
    assert spread(nodes, 60, "/small") == [200] * 60
    assert sum(metric(gw, "store_failures_total") for gw in nodes) > 0
    wait_until(lambda: any("it answers too slowly" in gw.log() for gw in nodes), "the log to name the cause")


def test_a_gateway_that_starts_on_a_slow_store_serves_at_once(gateway, redis, make_relay):
    gw = gateway(one_tier(hour=hourly(100)) | shared(make_relay(redis, 0.48), timeout="1s"))
    assert gw.statuses(3) == [200] * 3


def test_a_roomy_concurrency_limit_refuses_nobody_when_the_store_is_far(gateway, redis, make_relay):
    relay = make_relay(redis, 0.04)
    config = routes(slots={"concurrent": 500, "per": "global"}) | shared(relay, timeout="250ms")
    assert spread([gateway(config) for _ in range(3)], 240, "/slots") == [200] * 240


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_restarts_while_the_store_is_down_refill_nothing_and_lose_nothing(gateway, redis, upstream, end):
    config = routes(spent={"fixed_window": f"9/{LONG}"}, shared=hourly(30), login=hourly(1, ban=BAN))
    nodes = [gateway(config | shared(redis)) for _ in range(3)]
    wait_for_heartbeats(redis, 3)
    assert spread(nodes, 12, "/spent", threads=1) == [200] * 9 + [429] * 3
    first = nodes[0]
    assert first.get("/login").status == 200
    redis.stop()
    assert first.get("/login").status == 429

    for gw in nodes:
        getattr(gw, end)()
        gw.start()
    assert spread(nodes, 6, "/spent") == [429] * 6
    passed = 0
    for _ in range(3):
        passed += first.statuses(4, "/shared").count(200)
        getattr(first, end)()
        first.start()
    assert passed == 10
    assert int(first.get("/login").headers["Retry-After"]) > 7000
    assert len(upstream.requests) == 9 + 1 + 10

    redis.start()
    wait_for_health(nodes)
    assert left(nodes[1], "/shared") == 20
    assert int(nodes[1].get("/login").headers["Retry-After"]) > 7000


def test_a_gateway_that_has_never_met_the_store_grants_nothing(gateway, redis, upstream):
    redis.stop()
    gw = gateway(one_tier(hour=hourly(5)) | shared(redis))
    problem(gw.get(), 503)
    assert upstream.requests == []
    redis.start()
    wait_until(lambda: gw.get().status == 200)


def test_a_gateway_that_is_cut_off_adds_its_share_and_then_answers_503(gateway, redis, make_relay, upstream):
    config = routes(day={"sliding_window": "60/day", "ban": BAN})
    relay = make_relay(redis)
    apart = gateway(config | shared(relay, timeout="1s"))
    others = [gateway(config | shared(redis)) for _ in range(2)]
    wait_for_heartbeats(redis, 3)
    relay.cut = True
    assert apart.statuses(25, "/day") == [200] * 20 + [503] * 5
    assert apart.get("/day").headers["Retry-After"] == "1"
    assert spread(others, 62, "/day", threads=1) == [200] * 60 + [429] * 2
    relay.cut = False
    wait_until(lambda: apart.get("/day").status == 429)
    assert len(upstream.requests) == 60 + 60 // 3


@pytest.mark.parametrize("changed", [{"fixed_window": "30000/119month"}, {"sliding_window": "30000/day"}])
def test_a_staggered_reload_charges_nothing_that_was_not_used(gateway, redis, changed):
    def config(limit):
        return one_tier(quota=limit) | shared(redis)
    nodes = [gateway(config({"fixed_window": f"30000/{LONG}"})) for _ in range(3)]
    for gw in nodes:
        assert spread(nodes, 90, "/") == [200] * 90
        gw.reload(config(changed))
    for gw in nodes[1:]:
        gw.stop()
    nodes[0].restart()
    assert left(nodes[0], "/quota") == 30000 - 270


@pytest.mark.parametrize("loss", ["flush", "restart"])
def test_what_the_store_loses_is_written_back_for_gateways_that_never_saw_it(gateway, make_redis, loss):
    redis = make_redis("appendonly no")
    config = routes(month={"fixed_window": "3/month"}, hour=hourly(5), login=hourly(1, ban=BAN)) | shared(redis)
    witness, other = gateway(config), gateway(config)
    assert witness.statuses(3, "/month") + witness.statuses(2, "/hour") == [200] * 5
    assert witness.statuses(2, "/login") == [200, 429]

    if loss == "flush":
        redis.call("FLUSHALL")
    else:
        redis.restart()
    witness.wait_for_log("the store has lost budgets")
    wait_until(lambda: redis.call("KEYS", "weir:b:*") and other.cli_json("ban", "list"))
    wait_for_health([other])
    assert other.get("/month").status == 429
    assert left(other, "/hour") == 3


def test_a_step_of_the_stores_clock_refills_nothing_that_no_gateway_remembers(gateway, make_redis, make_clock):
    clock = make_clock()
    redis = make_redis(env=clock.env)
    config = routes(month={"fixed_window": "3/month"}, hour=hourly(5), login=hourly(1, ban=BAN)) | shared(redis)
    witness, other = gateway(config), gateway(config)
    assert witness.statuses(3, "/month") + witness.statuses(2, "/hour") == [200] * 5
    assert witness.statuses(2, "/login") == [200, 429]
    witness.stop()
    clock.set(40 * DAY)
    wait_for_heartbeats(redis, 1)
    assert other.get("/month").status == 429
    assert left(other, "/hour") == 3
    assert int(other.get("/login").headers["Retry-After"]) > 7000


def test_budgets_that_have_ended_are_swept_from_the_store(gateway, redis):
    gw = gateway(one_tier(hour=hourly(1)) | shared(redis))
    assert gw.get().status == 200
    [kept] = redis.call("KEYS", "weir:b:*")
    redis.call("MSET", *(word for number in range(600) for word in (f"weir:b:{number}", "x")))
    redis.call("ZADD", "weir:expiry", *(word for number in range(600) for word in (1, f"b:{number}")))
    wait_until(lambda: redis.call("KEYS", "weir:b:*") == [kept], "the sweep")
    name, ends_ms = redis.call("ZRANGE", "weir:expiry", 0, -1, "WITHSCORES")
    assert b"weir:" + name == kept and 3000 < int(ends_ms) / 1000 - time.time() < 3700


def test_a_reset_is_not_taken_for_a_loss(gateway, redis):
    first, second = (gateway(one_tier(hour=hourly(2)) | shared(redis)) for _ in range(2))
    key = first.create_key()
    assert first.statuses(3, key=key) == [200, 200, 429]
    first.stop()
    second.cli("key", "reset", key.id)
    assert redis.call("ZCOUNT", "weir:expiry", 1000 * (time.time() + 3000), "+inf") == 1
    assert first.start().statuses(3, key=key) == [200, 200, 429]


@pytest.mark.parametrize("end, status", [("stop", 200), ("kill", 429)])
def test_only_a_gateway_that_was_stopped_takes_an_emptied_store_as_it_is(gateway, redis, end, status):
    gw = gateway(one_tier(hour=hourly(1)) | shared(redis))
    assert gw.statuses(2) == [200, 429]
    getattr(gw, end)()
    redis.call("FLUSHALL")
    assert gw.start().get().status == status


def test_a_batch_of_questions_is_answered_when_a_share_is_used_up(gateway, redis):
    config, port = one_tier(hour=hourly(4)) | shared(redis), free_port()
    gateway(config)
    gateway(config | {"decisions": f"127.0.0.1:{port}"})
    wait_for_heartbeats(redis, 2)
    redis.stop()
    answers = Client(port).post("/v1/decide", json=[{"subject": "ann"}] * 3 + [{"subject": "bob"}]).json()
    assert [answer["allowed"] for answer in answers] == [True, True, False, True]
    assert answers[2]["retry_after"] == 1


def test_a_damaged_file_of_saved_budgets_is_named_and_replaced(gateway, redis):
    gw = gateway(one_tier(hour=hourly(3)) | shared(redis))
    assert gw.statuses(2) == [200] * 2
    gw.stop()
    saved = gw.data_dir / "shared-budgets"
    saved.write_bytes(b"x" * 100 + saved.read_bytes()[100:-3])
    assert gw.start().statuses(2) == [200, 429]
    gw.wait_for_log("shared-budgets is damaged")
    gw.kill()
    redis.stop()
    assert gw.start().get().status == 429
