"""Nothing is deleted, refilled or left unrecorded because a wall clock stepped."""

import json
import threading
import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import pytest
from harness import wait_until
from harness.budgets import hourly, one_tier
from harness.clock import DAY, HOUR
from harness.fleet import shared

STEPS = pytest.mark.parametrize("step", [40 * DAY, -40 * DAY], ids=["ahead", "behind"])
SPENT = {"/month": {"fixed_window": "5/month"}, "/hour": hourly(5), "/bucket": {"token_bucket": "5/day"},
         "/ban": {"sliding_window": "5/min", "ban": {"after": 1, "within": "1min", "for": "2h"}}}
CONFIG = one_tier({"routes": [{"match": path, "limits": {path[1:]: limit}} for path, limit in SPENT.items()]},
                  all=hourly(1000))
# The gateway looks at the system clock, saves, sweeps and tidies more often than this.
NOTICED_S = 1.5


def spend(gw):
    for path in SPENT:
        assert gw.statuses(6, path) == [200] * 5 + [429]


def assert_spent(gw):
    assert {path: gw.get(path).status for path in SPENT} == dict.fromkeys(SPENT, 429)
    assert int(gw.get("/month").headers["Retry-After"]) <= 31 * DAY
    [ban] = gw.cli_json("ban", "list")
    assert HOUR < ban["seconds_left"] <= 2 * HOUR


def pay(gw):
    return gw.request("POST", "/pay", key="sk-caller", body="amount=5", headers={"Idempotency-Key": "order-1"})


def assert_paid_once(gw, upstream):
    response = wait_until(lambda: (response := pay(gw)).status != 409 and response, "the first payment to end")
    assert response.headers.get("Idempotent-Replayed") == "true"
    assert [request.target for request in upstream.requests].count("/pay") == 1


def admitted(gw):
    return gw.admin.get("/v1/usage?range=7d").json()["totals"]["admitted"]


@STEPS
def test_a_step_while_running_changes_nothing(gateway, upstream, make_clock, step):
    clock = make_clock()
    gw = gateway(CONFIG, env=clock.env)
    spend(gw)
    pay(gw)
    for offset in step, 0:
        clock.set(offset)
        time.sleep(NOTICED_S)
        assert_spent(gw)
        assert_paid_once(gw, upstream)
        gw.get()
        headers = gw.get("/hour").headers
        assert 0 < int(headers["X-RateLimit-Reset"]) - parsedate_to_datetime(headers["Date"]).timestamp() <= HOUR + 1
    assert admitted(gw) == 20 + 1 + 2 + 2
    assert f"s {'ahead of' if step > 0 else 'behind'} the gateway's" in gw.log()
    gw.wait_for_log("agrees with the gateway's again")


@pytest.mark.parametrize("step, restarts, moves_all", [
    (40 * DAY, False, False), (40 * DAY, True, False), (-40 * DAY, False, False), (-40 * DAY, True, False),
    (-40 * DAY, True, True)])
def test_a_start_on_a_wrong_clock_changes_nothing(gateway, upstream, make_clock, step, restarts, moves_all):
    clock = make_clock(0, moves_all)
    gw = gateway(CONFIG, env=clock.env)
    spend(gw)
    pay(gw)
    gw.stop()
    clock.set(step)
    assert_spent(gw.start())
    gw.get()
    if restarts:
        gw.stop()
    clock.set(0)
    assert_spent(gw.start() if restarts else gw)
    assert_paid_once(gw, upstream)
    assert admitted(gw) == 20 + 1 + 1 + 1


def test_time_that_every_clock_shows_has_passed(gateway, upstream, make_clock):
    clock = make_clock(0, moves_all=True)
    gw = gateway(CONFIG, env=clock.env)
    spend(gw)
    pay(gw)
    gw.stop()
    clock.set(40 * DAY)
    spend(gw.start())
    assert "Idempotent-Replayed" not in pay(gw).headers


def test_without_its_clock_file_a_gateway_knows_how_late_it_has_been(gateway, make_clock):
    clock = make_clock()
    gw = gateway(CONFIG, env=clock.env)
    spend(gw)
    gw.stop()
    (gw.data_dir / "clock").unlink()
    clock.set(-40 * DAY)
    gw.start()
    clock.set(0)
    assert_spent(gw)


def test_time_spent_stopped_counts_whatever_the_clock_says(gateway, make_clock):
    clock = make_clock()
    gw = gateway(one_tier(short={"sliding_window": "1/2s"}), env=clock.env)
    assert gw.get().status == 200
    gw.stop()
    clock.set(-DAY)
    time.sleep(2)
    assert gw.start().get().status == 200


def test_a_key_neither_expires_nor_outlives_its_time(gateway, make_clock):
    clock = make_clock()
    gw = gateway({"auth": "required"}, env=clock.env)
    lasting, brief = gw.issue_key(expires="1day"), gw.issue_key(expires="1s")
    clock.set(40 * DAY)
    assert gw.get(key=lasting).status == 200
    clock.set(-40 * DAY)
    wait_until(lambda: gw.get(key=brief).status == 401, "the key to expire")


@STEPS
def test_a_command_on_a_wrong_clock_goes_by_the_gateways(gateway, make_clock, step):
    gw = gateway({"auth": "required"})
    made = gw.cli("key", "create", "--expires", "1h", "--json", env=make_clock(step).env)
    expires_at = datetime.fromisoformat(json.loads(made.stdout)["expires_at"])
    assert 0 < expires_at.timestamp() - time.time() <= HOUR + 1


def test_a_month_ends_on_time(gateway, make_clock):
    clock = make_clock(datetime(2031, 1, 31, 23, 59, 5, tzinfo=UTC).timestamp() - time.time())
    gw = gateway(one_tier(month={"fixed_window": "1/month"}), env=clock.env)
    assert gw.statuses(2) == [200, 429]
    assert int(gw.restart().get().headers["Retry-After"]) <= 60
    # With no clock file it is as after a reboot, and a short one counts at once.
    gw.stop()
    (gw.data_dir / "clock").unlink()
    clock.set(clock.offset + 60)
    assert gw.start().statuses(2) == [200, 429]


@pytest.mark.parametrize("stepped", [pytest.param("gateway", marks=pytest.mark.slow), "store", "both"])
def test_a_fleet_keeps_replies_and_usage_through_a_step(gateway, upstream, make_clock, make_redis, stepped):
    clock = make_clock()
    redis = make_redis(env=clock.env if stepped != "gateway" else None)
    gw = gateway({"store": {"url": redis.url, "timeout": "10s"}}, env=clock.env if stepped != "store" else None)
    pay(gw)
    assert_paid_once(gw, upstream)
    for offset in 40 * DAY, 0:
        clock.set(offset)
        time.sleep(NOTICED_S)
        assert_paid_once(gw.restart(), upstream)
    assert admitted(gw) == 4


def test_a_request_under_way_is_not_lost_to_a_step_of_the_stores_clock(gateway, upstream, held, make_clock, make_redis):
    clock = make_clock()
    gw = gateway({"store": {"url": make_redis(env=clock.env).url, "timeout": "10s"}})
    first = threading.Thread(target=pay, args=[gw])
    first.start()
    wait_until(lambda: upstream.requests, "the payment to begin")
    for offset in 40 * DAY, -40 * DAY:
        clock.set(offset)
        assert pay(gw).status == 409
    held.set()
    first.join()
    assert_paid_once(gw, upstream)


def test_a_fleet_deletes_expired_replies_unasked(gateway, redis):
    store = {"url": redis.url, "timeout": "10s"}
    gw = gateway(one_tier({"store": store, "idempotency": {"keep": "2s"}}, all=hourly(1000)))
    for number in range(300):
        gw.request("POST", "/pay", key=f"sk-caller-{number}", headers={"Idempotency-Key": f"order-{number}"})
    assert redis.call("KEYS", "*{records}*")
    wait_until(lambda: not redis.call("KEYS", "*{records}*"), "every record to be deleted")


def test_a_gateway_that_joins_on_a_wrong_clock_deletes_nothing(gateway, upstream, make_clock, redis):
    config = {"store": {"url": redis.url, "timeout": "10s"}}
    first = gateway(config)
    pay(first)
    first.restart()
    clock = make_clock(40 * DAY)
    second = gateway(config, env=clock.env)
    time.sleep(NOTICED_S)
    clock.set(0)
    second.wait_for_log("has been set to the system's")
    assert_paid_once(second, upstream)
    wait_until(lambda: admitted(first) == admitted(second) == 2, "both to show both requests")


@pytest.mark.slow
def test_a_step_that_lasts_five_minutes_is_followed(gateway, make_upstream, make_clock):
    upstreams, clocks = [make_upstream(), make_upstream()], [make_clock(), make_clock()]
    ahead, behind = gateways = [gateway(CONFIG | {"upstream": upstream.url}, env=clock.env)
                                for upstream, clock in zip(upstreams, clocks)]
    for gw, clock, step in zip(gateways, clocks, [40 * DAY, -40 * DAY]):
        spend(gw)
        pay(gw)
        clock.set(step)
    time.sleep(300 + NOTICED_S)
    for gw, upstream in zip(gateways, upstreams):
        gw.wait_for_log("has been set to the system's")
        assert_paid_once(gw, upstream)
    wait_until(lambda: int(behind.get("/month").headers["Retry-After"]) <= 31 * DAY, "the window to move")
    assert_spent(behind.restart())
    assert [ahead.get(path).status for path in SPENT] == [200, 429, 429, 429]


@STEPS
def test_a_gateway_that_missed_a_step_of_the_stores_clock_ignores_its_return(gateway, make_clock, make_redis, step):
    clock = make_clock()
    redis = make_redis(env=clock.env)
    witness, absent = [gateway(one_tier(shared(redis), hour=hourly(5))) for _ in range(2)]
    assert witness.statuses(6) == 5 * [200] + [429]
    absent.stop()
    clock.set(step)
    wait_until(lambda: redis.call("HGET", "weir:fleet", "skew") != b"0", "the step to be cancelled")
    witness.stop()
    clock.set(0)
    response = absent.start().get()
    assert response.status == 429 and int(response.headers["Retry-After"]) <= HOUR
    assert witness.start().get().status == 429
