"""Nobody can fill the table of budgets, or the storage of idempotency records, at another's cost."""

import base64
import hmac
import itertools
import json
import random
import time
import uuid
from collections import Counter

import pytest

from harness import Connection, Reply, wait_until
from harness.fleet import metric, shared

pytestmark = pytest.mark.both_stores(always=True)

KIB = 1024
MEMORY = 512 * KIB
BUDGETS = {"memory": "512KiB", "auth": "upstream", "trusted_proxies": ["127.0.0.1/32"], "workers": 1,
           "tiers": {"only": {"hour": {"sliding_window": "100000/h"}}},
           "routes": [{"match": "/login", "limits": {"login": {"sliding_window": "3/h", "per": "body:user"}}},
                      {"match": "/file", "limits": {"file": {"fixed_window": "3/month", "per": "param:name"}}},
                      {"match": "/tenant", "limits": {"tenant": {"token_bucket": "3/h", "per": "header:X-Tenant"}}}]}
JWT = {"issuer": "https://login.example.com/", "audience": "api", "account": "org",
       "secret": "4f1c9a7be2d86035a1b7c4e9f0d2386b5c7a9e1d"}
RECORDS = {"auth": "upstream", "trusted_proxies": ["127.0.0.1/32"],
           "tiers": {"only": {"hour": {"sliding_window": "100000/h"}}}, "routes": [{"match": "/open", "exempt": True}]}


def at(address, **headers):
    return {"X-Forwarded-For": address, **headers}


def login(user, address, **parts):
    return {"method": "POST", "target": "/login", "json": {"user": user}, "headers": at(address), **parts}


def send(gw, requests):
    """The statuses of these requests, sent on one connection."""
    with Connection.to(gw.port) as connection:
        return Counter(connection.send(gw.encode(**parts)).read_response().status for parts in requests)


class Bystanders:
    """A quiet key, an office with many customers, and ever new visitors with their first logins."""

    def __init__(self, gw, memory=MEMORY):
        self.memory = memory
        self.gw, self.key, self.numbers = gw, gw.issue_key(), itertools.count(1)
        assert send(gw, [login("spent", "192.0.2.1")] * 4) == {200: 3, 429: 1}

    def are_served(self):
        for number in itertools.islice(self.numbers, 4):
            assert send(self.gw, [{"key": self.key, "headers": at("192.0.2.2")},
                                  {"headers": at(f"198.51.100.{number}")},
                                  login(f"visitor-{number}", f"2001:db9:{number}::1"),
                                  {"key": f"customer-{number}", "headers": at("192.0.2.3")}]) == {200: 4}
        assert send(self.gw, [login("spent", "192.0.2.4")]) == {429: 1}
        assert metric(self.gw, "budget_memory_bytes") < self.memory + 32 * KIB


FLOODS = {
    "tokens": lambda n, key: {"key": f"invented-{n}", "headers": at("203.0.113.1")},
    "logins": lambda n, key: login(f"invented-{n}", "203.0.113.1"),
    "logins with a key": lambda n, key: login(f"invented-{n}", f"10.{n % 250}.0.1", key=key),
    "parameters from neighbours": lambda n, key: {"target": f"/file?name={n}",
                                                  "headers": at(f"198.51.100.{200 + n // 450}")},
    "headers from a network": lambda n, key: {"target": "/tenant",
                                              "headers": at(f"2001:db8:{n:x}::1", **{"X-Tenant": n})},
    "addresses of a site": lambda n, key: {"headers": at(f"2001:db8:1:{n:x}::1")},
}


@pytest.mark.both_stores
@pytest.mark.parametrize("flood", [pytest.param(name, marks=[] if name == "logins" else [pytest.mark.slow])
                                   for name in FLOODS])
def test_invented_subjects_leave_room_for_everybody_else(gateway, store, flood):
    memory = 2 * MEMORY if store else MEMORY  # a fleet's subjects are larger
    gw = gateway(BUDGETS | {"memory": memory})
    others, key = Bystanders(gw, memory), gw.issue_key()
    for start in range(0, 7200, 1200):
        send(gw, (FLOODS[flood](n, key) for n in range(start, start + 1200)))
        overflows = metric(gw, "budget_overflows_total")
        others.are_served()
        assert metric(gw, "budget_overflows_total") == overflows
    assert overflows > 400 and metric(gw, "budget_unverified_bytes") <= memory // 2


def token(user, organisation):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")
    claims = {"iss": JWT["issuer"], "aud": "api", "sub": user, "org": organisation, "exp": int(time.time()) + 3600}
    signed = b".".join(encode(json.dumps(part).encode()) for part in ({"alg": "HS256"}, claims))
    return (signed + b"." + encode(hmac.digest(JWT["secret"].encode(), signed, "sha256"))).decode()


@pytest.mark.slow
def test_an_account_with_endless_users_stays_under_the_cap_and_leaves_room(gateway):
    gw = gateway(BUDGETS | {"jwt": JWT})
    others = Bystanders(gw)
    send(gw, ({"key": token(f"user-{n}", "endless")} for n in range(9000)))
    overflows = metric(gw, "budget_overflows_total")
    others.are_served()
    assert send(gw, [{"key": token("ann", "quiet")}]) == {200: 1}
    assert metric(gw, "budget_overflows_total") == overflows > 0


def test_a_flood_refills_none_of_its_own_budgets(gateway, upstream):
    gw = gateway(BUDGETS)
    assert send(gw, [login("victim", "203.0.113.1")] * 4) == {200: 3, 429: 1}
    assert send(gw, [login("half", "203.0.113.1")]) == {200: 1}
    assert send(gw, (login(n, "203.0.113.1") for n in range(2500)))[429] > 100
    assert send(gw, [login("victim", "203.0.113.1"), login("victim", "192.0.2.1")]) == {429: 2}
    assert send(gw, [login("half", "203.0.113.1")] * 3) == {200: 2, 429: 1}


def test_a_caller_over_its_share_gets_no_more_tries_at_a_new_subject_even_after_a_restart(gateway, upstream):
    gw = gateway(BUDGETS)
    for number in itertools.count(100, 100):
        if send(gw, (login(n, "203.0.113.1") for n in range(number - 100, number)))[429] == 100:
            break
    before = len(upstream.requests)
    for address in "203.0.113.1", "192.0.2.1", "203.0.113.1":
        send(gw, [login("victim", address)] * 5)
    assert len(upstream.requests) - before == 3

    gw.restart()
    assert send(gw, (login(f"later-{n}", "203.0.113.1") for n in range(number // 2)))[200] < number // 4
    assert "no room" in gw.request(**login("last", "203.0.113.1")).json()["detail"]
    assert send(gw, [login("visitor", "192.0.2.1")] * 4) == {200: 3, 429: 1}


def from_anywhere(generator):
    return ".".join(str(generator.randrange(11, 100)) for _ in range(4))


@pytest.mark.parametrize("memory, crowd", [(128 * KIB, 1500), pytest.param(2 * MEMORY, 30_000, marks=pytest.mark.slow)])
def test_a_crowd_that_fills_the_table_shuts_nobody_out_and_lets_nobody_pass_a_limit(gateway, upstream, memory, crowd):
    config = BUDGETS | {"memory": memory}
    gw, generator = gateway(config), random.Random(1)
    users = [f"user-{n}" for n in range(20)]

    def try_logins(times):
        return send(gw, (login(user, from_anywhere(generator)) for user in users * times))

    assert send(gw, ({"headers": at(from_anywhere(generator))} for _ in range(crowd))) == {200: crowd}
    assert metric(gw, "budget_unverified_bytes") > memory // 3
    assert send(gw, ({"headers": at(from_anywhere(generator))} for _ in range(50))) == {200: 50}
    assert try_logins(1)[200] >= 19
    gw.kill()
    gw.start()
    try_logins(1)
    gw.reload(config | {"memory": "64MB"})
    try_logins(3)
    gw.restart()
    assert try_logins(2) == {429: 40}
    served = Counter(json.loads(request.body)["user"] for request in upstream.requests if request.target == "/login")
    assert max(served.values()) == 3


@pytest.mark.embedded_only
def test_invented_tokens_on_a_missing_path_count_as_failed_authentication(gateway, upstream):
    upstream.handler = lambda request: Reply(404 if request.target == "/missing" else 200)
    gw = gateway(BUDGETS | {"failed_auth": "2/h"})
    assert gw.get(key="customer").status == 200
    assert send(gw, [{"target": "/missing", "key": "polling"}] * 100) == {404: 100}
    assert send(gw, ({"target": "/missing", "key": f"invented-{n}"} for n in range(100))) == {404: 63, 429: 37}
    assert [gw.get(key="customer").status, gw.get(key="new", headers=at("192.0.2.1")).status] == [200, 200]


@pytest.mark.embedded_only
def test_a_subject_from_another_gateway_is_found_by_a_caller_over_its_share(gateway, redis):
    first, second = (gateway(BUDGETS | shared(redis)) for _ in range(2))
    assert send(first, [login("known", "192.0.2.1")]) == {200: 1}
    assert send(second, (login(n, "203.0.113.1") for n in range(1000)))[429] > 100
    assert send(second, [login("known", "203.0.113.1")] * 3) == {200: 2, 429: 1}


@pytest.mark.slow
@pytest.mark.embedded_only
def test_floods_leave_room_in_a_small_shared_store(gateway, make_redis, upstream):
    redis = make_redis("maxmemory 8mb", "maxmemory-policy noeviction")
    gw = gateway(BUDGETS | {"memory": "256MB"} | shared(redis))
    key = gw.issue_key()
    assert send(gw, (login(n, "203.0.113.1") for n in range(6000)))[429] > 1000
    for number in range(1, 9):
        pay_until_refused(gw, "invented", f"203.{number}.113.1")
    upstream.answer(Reply(body="x" * 20_000))
    assert_runs_once(gw, key, "192.0.2.1")
    assert send(gw, [login("visitor", "198.51.100.1")] * 4) == {200: 3, 429: 1}
    assert metric(gw, "store_failing") == 0


# Idempotency records


def pay(gw, key, address, name=None, target="/pay"):
    return gw.post(target, key=key, body="amount=5", headers=at(address, **{"Idempotency-Key": name or uuid.uuid4()}))


def pay_until_refused(gw, key, address):
    """Returns the names of the payments that ran, and the refusal."""
    names = []
    while (response := pay(gw, key, address, name := uuid.uuid4())).status == 200:
        names.append(name)
    assert response.status == 503
    return names, response


def assert_runs_once(gw, key, address, target="/pay"):
    name = uuid.uuid4()
    first, repeat = (pay(gw, key, address, name, target) for _ in range(2))
    assert (first.status, repeat.status, repeat.headers["Idempotent-Replayed"]) == (200, 200, "true")


@pytest.mark.parametrize("address", ["203.0.113.{}", "2001:db8:1:{}::1"])
def test_strangers_leave_the_last_half_of_the_records_to_keys(gateway, upstream, address):
    upstream.handler = lambda request: Reply(body="x" * 4000)
    gw = gateway(RECORDS | {"idempotency": {"max_total": "1MiB"}})
    key, ran = gw.issue_key(), []
    for number in range(16):
        names, refusal = pay_until_refused(gw, f"invented-{number}", address.format(number))
        assert 86000 < int(refusal.headers["Retry-After"]) < 86403
        ran += [(f"invented-{number}", address.format(number), name) for name in names]
    assert 256 * KIB < len(ran) * 4400 < 512 * KIB
    assert {pay(gw, *payment).status for payment in ran[::10]} == {200}
    assert len(upstream.requests) == len(ran)
    wait_until(lambda: metric(gw, "idempotency_unverified_bytes") > 256 * KIB, "the records to be counted")
    assert metric(gw, "idempotency_bytes") <= 512 * KIB

    assert_runs_once(gw, None, "198.51.100.1")
    assert_runs_once(gw, key, address.format(0), "/open")
    assert len(pay_until_refused(gw, key, address.format(0))[0]) * 4400 > 300 * KIB
    assert_runs_once(gw, gw.issue_key(), address.format(0))


def test_the_biggest_account_is_refused_first_and_is_told_how_long_for(gateway, upstream):
    upstream.handler = lambda request: Reply(body="x" * 10_000)
    gw = gateway(RECORDS | {"idempotency": {"max_total": "200KiB", "keep": "3s"}})
    big, sibling, quiet = gw.issue_key(account="big"), gw.issue_key(account="big"), gw.issue_key()
    names, refusal = pay_until_refused(gw, big, "192.0.2.1")
    retry_at = time.monotonic() + int(refusal.headers["Retry-After"])
    assert len(names) >= 15 and int(refusal.headers["Retry-After"]) <= 5
    assert_runs_once(gw, quiet, "192.0.2.1")
    time.sleep(max(0, retry_at - time.monotonic()))
    assert_runs_once(gw, sibling, "192.0.2.1")


@pytest.mark.slow
def test_the_defaults_hold_more_than_a_thousand_large_replies_of_one_key(gateway, upstream):
    upstream.handler = lambda request: Reply(body=b"x" * 100_000)
    gw = gateway(RECORDS)
    key = gw.issue_key()
    assert {pay(gw, key, "192.0.2.1").status for _ in range(1000)} == {200}
    assert_runs_once(gw, key, "192.0.2.1")
