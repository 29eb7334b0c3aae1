"""A change to a key that has been acknowledged holds for the next request, on every gateway."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Client, free_port, in_parallel, wait_until
from harness.budgets import hourly, one_tier
from harness.fleet import shared, wait_for_health

NEVER_ISSUED = "weir_" + "0" * 48
ROUNDS = 3


def config(store, auth="required", **options):
    return one_tier({"auth": auth}, hour=hourly(100_000)) | shared(store, **options)


def import_key(gw, secret):
    gw.cli("key", "import", "-", input=f"key\n{secret}\n")
    return secret


def key_id_at(upstream):
    return upstream.requests[-1].headers.get("X-Weir-Key-Id")


@pytest.mark.threads
@pytest.mark.parametrize("auth", ["required", "optional", "upstream"])
def test_a_key_that_was_just_created_rotated_or_imported_is_known_on_another_gateway(gateway, redis, upstream, auth):
    a, b = (gateway(config(redis, auth)) for _ in range(2))
    for number in range(ROUNDS):
        key = a.issue_key()
        assert (b.get(key=key).status, key_id_at(upstream)) == (200, key.id)

    secret = a.admin.post(f"/v1/keys/{key.id}/rotate", json={}).json()["key"]
    assert b.get(key=key).status == 401
    assert (b.get(key=secret).status, key_id_at(upstream)) == (200, key.id)

    b.get(key="sk_in_use_before")
    assert b.get(key=import_key(a, "sk_in_use_before")).status == 200
    assert key_id_at(upstream) not in (None, key.id)


def test_forward_auth_and_the_holders_usage_know_it_too(gateway, redis):
    decisions = Client(free_port())
    a, b = gateway(config(redis)), gateway(config(redis) | {"decisions": decisions.port})
    for _ in range(ROUNDS):
        key = a.issue_key()
        answer = decisions.get("/forward-auth", key=key, headers={"X-Forwarded-Uri": "/", "X-Forwarded-Method": "GET"})
        assert (answer.status, answer.headers.get("X-Weir-Key-Id")) == (200, key.id)
        assert b.get("/_weir/usage", key=a.issue_key()).status == 200
    assert b.get("/_weir/usage", key=NEVER_ISSUED).status == 401


@pytest.mark.parametrize("delay_s", [0, 0.14])
def test_a_revocation_holds_at_once(gateway, redis, make_relay, delay_s):
    a, b = gateway(config(redis)), gateway(config(make_relay(redis, delay_s)))
    for _ in range(2):
        key = a.issue_key()
        assert b.get(key=key).status == 200
        a.admin.post(f"/v1/keys/{key.id}/revoke")
        assert b.get(key=key).status == 401


@pytest.mark.threads
@pytest.mark.both_stores(always=True)
def test_a_gateway_that_was_stalled_catches_up_before_it_answers(gateway, connect):
    gw = gateway(one_tier({"auth": "required"}, hour=hourly(1000)))
    key, connection = gw.issue_key(), connect(gw)
    gw.signal(signal.SIGSTOP)
    gw.cli("key", "revoke", key.id)
    connection.send(f"GET / HTTP/1.1\r\nHost: api\r\nX-API-Key: {key}\r\n\r\n")
    gw.signal(signal.SIGCONT)
    assert connection.read_response().status == 401


def test_a_command_that_cannot_reach_the_gateway_still_makes_a_key_that_works_at_once(gateway):
    gw = gateway({"auth": "required"})
    (gw.data_dir / "control.sock").unlink()
    assert [gw.get(key=gw.create_key()).status for _ in range(5)] == [200] * 5


def test_a_large_import_is_waited_for(gateway, redis, upstream):
    a, b = gateway(config(redis), start=False), gateway(config(redis, "optional", timeout="20ms"))
    a.cli("key", "import", "-", input="key\n" + "".join(f"sk_many_{n}\n" for n in range(60_000)))
    b.get(key="sk_many_59999")
    assert key_id_at(upstream)


def test_the_apis_own_tokens_do_not_wait_for_the_store(gateway, redis, make_relay, upstream):
    relay = make_relay(redis)
    gw = gateway({"auth": "upstream"} | shared(relay, timeout="50ms"))
    assert gw.get(key="a-token").status == 200
    relay.cut = True
    assert [gw.get(key=f"token-{number}").status for number in range(5)] == [200] * 5


def test_a_gateway_that_is_cut_off_does_not_call_a_new_key_unknown(gateway, redis, make_relay, upstream):
    relay = make_relay(redis)
    routes = {"routes": [{"match": "/open", "auth": "optional"}]}
    a, b = gateway(config(redis)), gateway(config(relay, timeout="100ms") | routes)
    known = a.issue_key()
    assert b.get(key=known).status == 200
    relay.cut = True
    made, imported = a.issue_key(), import_key(a, "sk_imported_meanwhile")
    assert [b.get(key=key).status for key in (made, imported, known)] == [503, 503, 200]
    assert b.get("/open", key=made).status == 503
    relay.cut = False
    wait_until(lambda: b.get(key=made).status == b.get(key=imported).status == 200, "the keys to work")


def test_no_payment_runs_under_an_unknown_credential_while_only_the_keys_cannot_be_read(gateway, redis, upstream):
    gw = gateway(config(redis, "optional"))
    gw.issue_key()
    later = int(float(redis.call("HGET", "weir:{keys}:head", "revision"))) + 1
    redis.call("ZADD", "weir:{keys}:changes", later, "damaged")
    redis.call("HSET", "weir:{keys}:head", "revision", later)
    assert gw.post(key="sk_perhaps_imported", headers={"Idempotency-Key": "pay"}).status == 503
    assert not upstream.requests and gw.get(key="sk_perhaps_imported").status == 200


@pytest.mark.threads
@pytest.mark.slow
def test_waiting_requests_share_their_queries(gateway, redis, make_relay):
    gw = gateway(config(make_relay(redis, 0.1), "optional"))
    redis.call("CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 100_000)
    assert set(in_parallel(100, lambda _: gw.get("/_weir/usage", key=NEVER_ISSUED).status)) <= {401, 429}
    queries = [entry for entry in redis.call("SLOWLOG", "GET", -1) if entry[3][:2] == [b"HMGET", b"weir:{keys}:head"]]
    assert 0 < len(queries) < 50


@pytest.mark.slow
def test_a_client_may_leave_and_the_gateway_stop_while_requests_wait(gateway, redis, connect):
    gw = gateway(config(redis, timeout="100ms"))
    wait_for_health([gw])
    redis.pause()
    leaving, staying = connect(gw), connect(gw)
    for connection in (leaving, staying):
        connection.send(f"GET / HTTP/1.1\r\nHost: api\r\nX-API-Key: {NEVER_ISSUED}\r\n\r\n")
    assert gw.get("/_weir/healthz").status == 200
    leaving.reset()
    with ThreadPoolExecutor() as pool:
        stopped = pool.submit(gw.stop)
        assert staying.read_response().status == 503
        redis.resume()
        assert stopped.result() == 0
