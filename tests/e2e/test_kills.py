"""`kill -9` refills no small limit and lifts no ban, and saving that soon costs a flood nothing."""

import time

import pytest
from harness import Connection, Reply
from harness.budgets import hourly, one_tier, remaining

# After this long a gateway no longer saves every charge of a large limit.
YOUTH_S = 1.5


def killed(gw):
    gw.kill()
    return gw.start()


def frames(gw):
    return sum(path.read_bytes().count(b"WEIRBUDG") for path in gw.data_dir.glob("budgets.[0-9]*"))


def flood(gw, count, **options):
    with Connection.to(gw.port) as connection:
        return [connection.send(gw.encode(**{name: make(i) for name, make in options.items()})).read_response().status
                for i in range(count)]


def test_a_crash_loop_passes_a_small_limit_once_and_counts_every_offence(gateway):
    gw = gateway(one_tier(hour=hourly(5, ban={"after": 4, "within": "1h", "for": "2h"})))
    assert sum((killed(gw).statuses(2) for _ in range(4)), []) == [200] * 5 + [429] * 3
    assert killed(gw).cli_json("ban", "list") == []
    gw.get()
    assert [ban["strikes"] for ban in killed(gw).cli_json("ban", "list")] == [1]


def test_a_small_limit_of_any_kind_is_saved_before_the_request_goes_on(gateway, upstream):
    gw = gateway(one_tier(bucket={"token_bucket": "100/day"}, month={"fixed_window": "100/month"},
                          address=hourly(100, per="ip"), all=hourly(100, per="global")))
    time.sleep(YOUTH_S)
    upstream.handler = lambda request: gw.signal(9) or Reply()
    with pytest.raises((OSError, EOFError)):
        gw.get()
    gw.wait()
    upstream.handler = lambda request: Reply()
    assert remaining(gw.start().get()) == dict.fromkeys(["bucket", "month", "address", "all"], 98)


def test_a_settled_cost_and_a_refund_are_kept(gateway, upstream):
    gw = gateway(one_tier({"cost_header": "Cost"}, hour=hourly(50, refund=["5xx"])))
    for reply, left in (Reply(headers={"Cost": "20"}), 29), (Reply(status=500), 28):
        upstream.handler = lambda request, reply=reply: reply
        gw.get()
        upstream.handler = lambda request: Reply()
        assert remaining(killed(gw).get()) == {"hour": left}


def test_a_crash_loop_does_not_refill_a_large_limit(gateway):
    gw = gateway(one_tier(day={"sliding_window": "1000/day"}))
    for _ in range(4):
        killed(gw).statuses(7)
    assert remaining(killed(gw).get()) == {"day": 1000 - 29}


def test_a_large_limit_is_saved_by_eighths(gateway):
    gw = gateway(one_tier({"cost": 10}, day={"sliding_window": "1000/day"}))
    time.sleep(YOUTH_S)
    gw.statuses(50)
    assert remaining(killed(gw).get())["day"] < 490 + 125


@pytest.mark.parametrize("config, options, status", [
    (one_tier(hour=hourly(10**9)), {}, 200),
    (one_tier(hour=hourly(1)), {}, 429),
    (one_tier(hour=hourly(1, ban={"after": 10**6, "within": "1h", "for": "1h"})), {}, 429),
    (one_tier(hour=hourly(1, ban={"after": 5, "within": "1h", "for": "1h"})), {}, 429),
    ({"auth": "required", "trusted_proxies": ["127.0.0.1"]},
     {"key": lambda i: "wrong", "headers": lambda i: {"X-Forwarded-For": f"10.0.{i // 256}.{i % 256}"}}, 401),
], ids=["large limit", "refused", "offences", "banned", "failed authentication"])
def test_a_flood_is_not_a_write_each(gateway, config, options, status):
    began = time.monotonic()
    gw = gateway(config)
    assert set(flood(gw, 2000, **options)[1:]) == {status}
    assert frames(gw) < 220 + 105 * (time.monotonic() - began)
