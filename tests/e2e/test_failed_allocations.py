"""A failed allocation costs the request that met it, and no later one."""

import base64
import contextlib
import itertools
import json

import pytest

from harness import Client, Reply, free_port, in_parallel, wait_until
from harness.budgets import hourly, one_tier, problem
from harness.tokens import Issuer
from heap import needs_own_allocator, probe_heap


def probed_decider(gateway):
    port = free_port()
    gw = gateway({"decisions": f"127.0.0.1:{port}", "listen": None, "upstream": None, "workers": 1},
                 port=port, start=False)
    heap = probe_heap(gw)
    return gw.start(), heap


@needs_own_allocator
def test_decisions_recover_from_one(gateway, connect):
    gw, heap = probed_decider(gateway)
    client = connect(gw)

    def ask(**fields):
        body = json.dumps({"subject": "ann"} | fields).ljust(4000)
        return client.send(gw.encode("POST", "/v1/decide", body=body)).read_response().status

    assert ask() == gw.admin.get("/v1/status").status == 200
    heap.fail_one_in = 1
    with contextlib.suppress(EOFError):
        assert ask(tier="ë" * 600) == 503  # its escapes need a larger buffer
    heap.fail_one_in = 0
    assert gw.post("/v1/decide", json={"subject": "ann"}).status == 200


@needs_own_allocator
def test_a_key_that_cannot_be_decoded_does_not_pass_as_anonymous(gateway, upstream, connect):
    gw = gateway({"key_from": ["bearer", "query:key"], "workers": 1}, start=False)
    heap = probe_heap(gw)
    key = gw.start().issue_key()
    basic = {"Authorization": "Basic " + base64.b64encode(f"{'u' * 2000}:{key}".encode()).decode()}
    asks = [("/", basic), ("/?key=" + "%20" * 600 + key, {})]
    for target, headers in asks:
        client = connect(gw)
        assert client.send(gw.encode("GET", "/", headers={"X-Padding": "x" * 4000})).read_response().status == 200
        heap.fail_one_in = 1
        with contextlib.suppress(EOFError):  # the answer needs memory too
            assert client.send(gw.encode("GET", target, headers=headers)).read_response().status == 503
        heap.fail_one_in = 0
    assert [gw.get(target, headers=headers).status for target, headers in asks] == [200, 200]
    assert ["X-Weir-Key-Id" in request.headers for request in upstream.requests] == [False, False, True, True]


@needs_own_allocator
def test_every_kind_of_request_works_after_many(secure_gateway, upstream):
    asker = Client(free_port())
    gw = secure_gateway(one_tier({"decisions": asker.address, "access_log": "access.log"}, hour=hourly(100_000),
                                 mail=hourly(100_000, per="body:email", hidden=False)), start=False)
    heap = probe_heap(gw)
    gw.start().wait_for_port(asker.port)
    key, admin, tls = gw.issue_key(), gw.admin, gw.certificate.client()
    upstream.answer(Reply(headers={"X-RateLimit-Remaining-Day": 500_000}))
    kinds = [lambda n: gw.post(tls=tls, key=key, json={"email": "Zoë"}),
             lambda n: gw.post(tls=tls, key=key, headers={"Idempotency-Key": f"k{n}"}, body="1"),
             lambda n: gw.get("/_weir/usage", tls=tls, key=key),
             lambda n: asker.post("/v1/decide", json=[{"subject": "zoë"}] * 9),
             lambda n: admin.get("/v1/usage?range=1h"),
             lambda n: admin.get("/metrics")]

    def call(number):
        with contextlib.suppress(EOFError, OSError):
            return kinds[number % len(kinds)](number).status

    heap.fail_one_in = 100
    seen = in_parallel(900, call, threads=4)
    heap.fail_one_in = 0
    assert heap.failures > 100 and set(seen) <= {200, 502, 503, None}
    numbers = iter(range(900, 100_000))
    wait_until(lambda: {call(next(numbers)) for _ in range(24)} == {200}, "every kind to be answered")


def run_out_at_every_point(gw, heap, ask):
    """Memory lasts a little longer in each request, so it runs out in whatever a first request sets up."""
    assert gw.admin.get("/v1/status").status == 200  # its ports open before it has finished starting
    calm = 0
    for spared in itertools.count():
        failures, heap.spared, heap.fail_one_in = heap.failures, spared, 1
        with contextlib.suppress(EOFError, OSError):
            ask()
        heap.fail_one_in = 0
        calm = calm + 1 if heap.failures == failures else 0
        if calm == 20:
            assert heap.failures > 20
            return


@needs_own_allocator
def test_a_listener_recovers_from_failures_in_its_first_handshakes(secure_gateway):
    gw = secure_gateway({"workers": 1}, start=False)
    heap, tls = probe_heap(gw), gw.certificate.client()
    gw.start()
    run_out_at_every_point(gw, heap, lambda: gw.get("/_weir/healthz", tls=tls))
    assert gw.get(tls=tls).status == 200


@needs_own_allocator
def test_an_upstream_recovers_from_failures_in_its_first_handshakes(gateway, nginx, certificate):
    own = certificate()
    api = nginx(f"ssl_certificate {own.cert}; ssl_certificate_key {own.key}; keepalive_timeout 0; return 200;",
                listen="ssl")
    gw = gateway(one_tier({"workers": 1, "upstream": {"url": f"https://{api.address}", "ca": own.cert}},
                          hour=hourly(100_000)), start=False)
    heap = probe_heap(gw)
    key = gw.start().issue_key()
    run_out_at_every_point(gw, heap, lambda: gw.get(key=key))
    assert gw.get(key=key).status == 200


@needs_own_allocator
@pytest.mark.parametrize("algorithm", ["RS256", "PS256"])
def test_tokens_are_verified_after_failures_among_the_first(gateway, cleanup, tmp_path, algorithm):
    issuer = cleanup.enter_context(Issuer(algorithm))
    (tmp_path / "keys.json").write_text(json.dumps(issuer.jwks))
    gw = gateway(one_tier({"workers": 1, "auth": "required", "jwt": issuer.setting(jwks=tmp_path / "keys.json")},
                          hour=hourly(100_000)), start=False)
    heap = probe_heap(gw)
    gw.start()
    run_out_at_every_point(gw, heap, lambda: gw.get(key=issuer.token()))
    assert gw.get(key=issuer.token()).status == 200


@needs_own_allocator
@pytest.mark.parametrize("algorithm", ["RS256", "PS256"])  # under ES256, cjose 0.6.2 would crash
def test_a_good_token_is_never_called_bad(gateway, cleanup, tmp_path, algorithm):
    issuer = cleanup.enter_context(Issuer(algorithm))
    (tmp_path / "keys.json").write_text(json.dumps(issuer.jwks))
    gw = gateway(one_tier({"workers": 1, "auth": "required", "jwt": issuer.setting(jwks=tmp_path / "keys.json")},
                          hour=hourly(100_000)), start=False)
    heap, seen = probe_heap(gw), set()
    assert gw.start().get(key=issuer.token()).status == 200
    heap.once = 1  # so that there is memory for an answer
    run_out_at_every_point(gw, heap, lambda: seen.add(gw.get(key=issuer.token()).status))
    assert 503 in seen and not seen & {401, 429}


@needs_own_allocator
def test_a_budget_that_cannot_be_allocated_is_not_called_spent(gateway, connect):
    gw, heap = probed_decider(gateway)
    client = connect(gw)

    def ask(subject):
        return client.send(gw.encode("POST", "/v1/decide", json={"subject": subject})).read_response()

    assert ask("first").status == gw.admin.get("/v1/status").status == 200
    details = []
    for subject in map(str, range(1000, 1040)):  # most of them are the first in their shards
        heap.fail_one_in = 1
        try:
            response = ask(subject)
            if response.status == 200:
                assert response.json()["allowed"]
            else:
                details.append(problem(response, 503)["detail"])
        except (EOFError, OSError):
            heap.fail_one_in = 0
            client = connect(gw)
        heap.fail_one_in = 0
        assert ask(subject).json()["allowed"]
    assert heap.failures and all("memory" in detail for detail in details)
