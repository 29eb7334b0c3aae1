"""A request is charged by the status that its client was sent, and usage shows what it was charged."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness import PATIENCE_S, Reply, wait_until
from harness.budgets import hourly, one_tier, remaining

MONTH = {"fixed_window": "50/month"}
MINUTE = {"sliding_window": "50/min"}
REFUND = {"refund": ["4xx", "5xx"]}


def logged(gw, count):
    log = gw.folder / "access.log"
    wait_until(lambda: log.exists() and log.read_text().count("\n") >= count, "the access log")
    return [(line["status"], line["cost"]) for line in map(json.loads, log.read_text().splitlines())]


@pytest.mark.parametrize("limits, cost", [
    ({"month": MONTH | REFUND}, 0),
    ({"month": MONTH | REFUND, "minute": MINUTE, "slots": {"concurrent": 5}}, 0),
    ({"month": MONTH, "minute": MINUTE | REFUND}, 3),
])
def test_usage_shows_what_the_longest_limit_kept(gateway, upstream, limits, cost):
    gw = gateway({"tiers": {"t": limits}, "cost_header": "X-Cost", "access_log": "access.log"})
    upstream.answer(Reply(500, headers={"X-Cost": 3}), Reply(200))
    assert gw.statuses(2) == [500, 200]
    assert sorted(logged(gw, 2)) == [(200, 1), (500, cost)]
    wait_until(lambda: gw.admin.get("/v1/usage").json()["totals"]["admitted"] == 2, "usage")
    assert gw.admin.get("/v1/usage").json()["totals"]["units"] == cost + 1
    assert f"weir_cost_spent_total {cost + 1}\n".encode() in gw.admin.get("/metrics").body


def left(gw, key):
    return remaining(gw.get("/_weir/usage", key=key))["month"]


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("ending", ["malformed upload", "cut stream", "client gone"])
@pytest.mark.parametrize("status, cost", [(200, 7), (500, 0)])
def test_what_goes_wrong_after_the_status_changes_no_charge(gateway, scripted, connect, status, cost, ending,
                                                            idempotent):
    api = scripted()
    gw = gateway(one_tier({"upstream": api.url, "cost": 9, "cost_header": "X-Cost", "access_log": "access.log"},
                          month=MONTH | REFUND))
    key = gw.issue_key()
    headers = {"Transfer-Encoding": "chunked"} | ({"Idempotency-Key": "k"} if idempotent else {})
    client = connect(gw).send(gw.encode("POST", key=key, headers=headers, body="1\r\na\r\n"))
    with api.accept() as peer:
        peer.read_until(b"1\r\na\r\n")
        peer.send(f"HTTP/1.1 {status} \r\nX-Cost: 7\r\nTransfer-Encoding: chunked\r\n\r\n4\r\ndata\r\n")
        client.read_until(b"data")
        if ending == "malformed upload":
            client.send("zz\r\n")
        else:
            (peer if ending == "cut stream" else client).reset()
        assert logged(gw, 1) == [(status, cost)]
    assert left(gw, key) == 50 - cost


def test_leaving_before_a_promised_trailer_does_not_dodge_its_cost(gateway, scripted, connect):
    api = scripted()
    gw = gateway(one_tier({"upstream": api.url, "cost_header": "X-Cost", "access_log": "access.log"}, month=MONTH))
    key = gw.issue_key()
    client = connect(gw).send(gw.encode(key=key))
    with api.accept() as peer:
        peer.read_request()
        peer.send("HTTP/1.1 200 OK\r\nTrailer: x-cost\r\nTransfer-Encoding: chunked\r\n\r\n4\r\ndata\r\n")
        client.read_until(b"data")
        client.reset()
        wait_until(lambda: b"\nweir_connections 0\n" in gw.admin.get("/metrics").body, "the client to be missed")
        peer.send("0\r\nX-Cost: 30\r\n\r\n")
        assert logged(gw, 1) == [(200, 30)]
    assert left(gw, key) == 20


def test_a_grpc_call_is_charged_by_its_own_status_until_it_has_had_a_message(gateway, cleanup):
    def answer(request, context):
        if b"head" in request:
            context.send_initial_metadata([("a", "b")])
        if b"message" in request:
            yield b"data"
        context.abort(grpc.StatusCode.UNAUTHENTICATED if b"who" in request else grpc.StatusCode.INTERNAL, "no")

    service = grpc.method_handlers_generic_handler("Test", {"Get": grpc.unary_stream_rpc_method_handler(answer)})
    server = grpc.server(ThreadPoolExecutor(2), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    cleanup.callback(server.stop, 0)
    gw = gateway(one_tier({"upstream": f"h2c://127.0.0.1:{port}", "auth": "upstream", "failed_auth": "2/h"},
                          month=MONTH | {"refund": ["5xx"]}))
    key = gw.issue_key()
    channel = cleanup.enter_context(grpc.insecure_channel(gw.address, [("grpc.enable_http_proxy", 0)]))

    def call(request, key):
        with pytest.raises(grpc.RpcError) as failure:
            list(channel.unary_stream("/Test/Get")(request, PATIENCE_S, [("authorization", f"Bearer {key}")]))
        return failure.value.code().name

    assert [(call(request, key), left(gw, key)) for request in (b"", b"head", b"message")] == [
        ("INTERNAL", 50), ("INTERNAL", 50), ("INTERNAL", 49)]
    assert [call(b"who", f"invented-{n}") for n in range(3)] == ["UNAUTHENTICATED"] * 2 + ["RESOURCE_EXHAUSTED"]


@pytest.fixture
def tokens(upstream):
    """The tokens that the API accepts; /login also wants its password."""
    good = set()

    def check(request):
        known = request.headers.get("Authorization", "").removeprefix("Bearer ") in good
        return Reply(200 if known and request.target != "/login" else 401)
    upstream.handler = check
    return good


@pytest.mark.both_stores
@pytest.mark.parametrize("per", ["account", "ip", "global"])
def test_a_401_spends_only_the_budget_of_failures(gateway, tokens, per):
    gw = gateway({"auth": "upstream", "limits": {"month": {"fixed_window": "5/month", "per": per}}})
    tokens.add("lapsing")
    assert gw.get(key="lapsing").status == 200
    tokens.clear()
    assert [gw.get(key=token).status for token in ["lapsing", *"abcdef"]] == [401] * 7
    tokens.add("good")
    assert gw.statuses(5, key="good") == [200] * 4 + [429]


def test_a_missing_token_spares_the_neighbours_accounts_while_failures_are_counted(gateway, tokens):
    gw = gateway({"auth": "upstream", "failed_auth": "6/h",
                  "limits": {"month": {"fixed_window": "2/month", "per": "account"}}})
    assert gw.statuses(9) == [401] * 8 + [429]


def test_an_issued_key_pays_for_its_401s(gateway, tokens):
    gw = gateway(one_tier({"auth": "upstream"}, hour=hourly(2)))
    assert gw.statuses(3, key=gw.issue_key(), headers={"X-API-Key": "junk"}) == [401, 401, 429]


@pytest.mark.parametrize("per", ["ip", "body:email", "key"])
def test_a_token_does_not_make_guesses_at_a_password_free(gateway, tokens, per):
    gw = gateway({"auth": "upstream", "routes": [{"match": "/login", "limits": {"guesses": hourly(3, per=per)}}]})
    tokens.add("stolen")
    assert gw.get(key="stolen").status == 200
    tokens.clear()
    assert gw.get(key="stolen").status == 401
    assert [gw.post("/login", key="stolen" if per == "key" else f"junk-{n}", json={"email": "a@example.com"}).status
            for n in range(4)] == [401] * 3 + [429]
