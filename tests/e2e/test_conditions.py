"""Routes with `when`, `unless`, `deny` and `scope`. The unit tests have the many spellings of each value."""

import gzip
import json
import uuid

import pytest

from harness import Client, Reply, free_port
from harness.budgets import budget, hourly, one_tier, problem, remaining
from harness.fleet import shared, wait_for_key
from harness.http2 import Http2Client
from harness.program import run_weir
from harness.tokens import Issuer

TIERS = {"tiers": {"free": {"hour": hourly(1000)}, "enterprise": {"hour": hourly(5000)}}, "default_tier": "free"}
JSON = {"Content-Type": "application/json"}
BIG = {"body:model": ["big", "big-*"]}


def cost(send):
    """What the request that `send` makes is charged, by making it twice."""
    return budget(send())[1] - budget(send())[1]


def from_address(address):
    return {"X-Forwarded-For": address}


@pytest.fixture
def files(make_upstream):
    return make_upstream(lambda request: Reply(body="files"))


@pytest.mark.both_stores
def test_each_kind_of_rule_together(gateway, upstream, files):
    gw = gateway(TIERS | {"trusted_proxies": "127.0.0.1", "routes": [
        {"match": "/*", "when": {"ip": ["10.0.0.0/8"]}, "exempt": True},
        {"match": "/*", "when": {"ip": ["192.0.2.0/24"]}, "deny": True},
        {"match": "/*", "when": {"host": "files.example.com"}, "upstream": files.url},
        {"match": "/admin/*", "scope": "admin"},
        {"match": "POST /v1/chat", "when": BIG, "unless": {"tier": "enterprise"}, "cost": 10}]})
    free, admin = gw.issue_key(), gw.issue_key(tier="enterprise", scopes=["read", "admin"])
    assert "X-RateLimit-Limit" not in gw.get(headers=from_address("10.1.2.3")).headers
    assert problem(gw.get(key=admin, headers=from_address("192.0.2.9")), 403)
    assert "admin" in problem(gw.get("/admin/users", key=free), 403)["detail"]
    assert gw.get("/x/../ADMIN").status == gw.get("/admin", headers=from_address("10.1.2.3")).status == 403
    assert len(upstream.requests) == 1
    assert gw.get("/admin", key=admin).status == 200
    assert gw.get("/admin", key=admin, headers=from_address("10.1.2.3")).status == 200
    assert upstream.requests[-1].headers["X-Weir-Key-Id"] == admin.id
    assert gw.get(headers={"Host": "Files.example.com.:80"}).text == gw.get("http://files.example.com/").text == "files"
    assert [cost(lambda: gw.post("/v1/chat", key=key, json={"model": model}))
            for key in (free, admin) for model in ("big-2", "small")] == [10, 1, 1, 1]
    assert upstream.requests[-1].body == b'{"model": "small"}'


def test_a_denial_that_needs_no_caller_shows_nobodys_budget(gateway):
    gw = gateway(TIERS | {"routes": [{"match": "/old", "deny": True},
                                     {"match": "/new", "when": {"tier": "enterprise"}, "deny": True}]})
    key = gw.create_key(tier="enterprise")
    denied = gw.get("/old", key=key)
    assert denied.status == 403 and "X-RateLimit-Limit" not in denied.headers
    assert budget(gw.get("/new", key=key))[:2] == (5000, 5000)


def test_an_allow_list_admits_only_what_is_plainly_on_it(gateway, upstream):
    gw = gateway(one_tier({"auth": "required", "routes": [
        {"match": "GET /status", "deny": False, "auth": "optional"},
        {"match": "/*", "unless": {"header:X-Internal": "open-sesame"}, "deny": True}]}))
    assert gw.get("/status").status == 200
    assert gw.get("/status", headers={"X-HTTP-Method-Override": "DELETE"}).status == 403
    for headers in [{}, {"X_Internal": "open-sesame"}, {"X-Internal": "OPEN-SESAME"}, {"X-Internal": "x, open-sesame"},
                    {"X-Internal": "open-sesame", "Connection": "X-Internal"}]:
        assert gw.get("/", headers=headers).status == 403
    assert gw.get("/", headers={"X-Internal": "open-sesame"}).status == 401
    assert len(upstream.requests) == 1


def test_a_host_cannot_be_hidden_or_borrowed(gateway):
    gw = gateway(one_tier({"routes": [{"match": "/*", "when": {"host": "free.example.com"}, "exempt": True},
                                      {"match": "/*", "when": {"host": "old.example.com"}, "deny": True}]},
                          hour=hourly(100)))
    assert gw.get("http://OLD.example.com/", headers={"Host": "free.example.com"}).status == 403
    assert gw.get("http://free.example.com/", headers={"Host": "old.example.com"}).status == 403
    assert gw.get(headers={"Host": "old.example.com", "X-Forwarded-Host": "free.example.com"}).status == 403
    assert budget(gw.get(headers={"X-Forwarded-Host": "free.example.com"}))[1] == 99
    assert budget(gw.get("http://free.example.com/", headers={"Host": "api.example.com"}))[1] == 98


def test_a_method_override_escapes_no_denial_or_scope(gateway, upstream):
    gw = gateway(one_tier({"routes": [{"match": "DELETE /a", "deny": True}, {"match": "DELETE /b", "scope": "admin"},
                                      {"match": "DELETE /c", "when": {"body:all": True}, "deny": True}]}))
    for path in ["/a", "/b", "/c"]:
        assert gw.post(path + "?_method=delete", json={"all": True}).status == 403
        assert gw.post(path, json={"_method": "DELETE", "all": True}).status == 403
    assert not upstream.requests
    assert gw.post("/a", json={"text": "x" * 1_000_000, "_method": "DELETE"}).status == 400
    assert gw.post("/c", json={"_method": "DELETE", "all": False}).status == 200


def test_a_body_that_cannot_be_read_might_hold_anything(gateway, upstream, files):
    gw = gateway(one_tier({"routes": [
        {"match": "/cost", "when": BIG, "cost": 10}, {"match": "/free", "when": BIG, "exempt": True},
        {"match": "/deny", "when": BIG, "deny": True}, {"match": "/other", "when": BIG, "upstream": files.url}]},
        hour=hourly(1000)))
    text = json.dumps({"model": "big"})
    large = json.dumps({"text": "x" * 100_000, "model": "big"}).encode()
    for headers, body, status in [
            ({"Content-Encoding": "gzip"}, gzip.compress(text.encode()), 415), ({}, text.encode("utf-16"), 415),
            ({}, large, 413), ({"Transfer-Encoding": "chunked"}, b"%x\r\n%s\r\n0\r\n\r\n" % (len(large), large), 413)]:
        def send(path):
            return gw.post(path, headers=JSON | headers, body=body)
        assert cost(lambda: send("/cost")) == 10 and cost(lambda: send("/free")) == 1
        assert upstream.requests[-1].body in (body, large)
        assert "cannot be read" in problem(send("/deny"), 403)["detail"]
        assert problem(send("/other"), status)
    assert gw.post("/other", json={"model": "big"}).text == "files"
    assert gw.get("/deny").status == 200


def test_a_body_is_not_awaited_where_it_could_change_nothing(gateway, connect):
    gw = gateway(one_tier({"auth": "required", "routes": [
        {"match": "/open", "when": {"body:kind": "signup"}, "auth": "optional"},
        {"match": "/*", "when": BIG, "cost": 10}]}))
    connection = connect(gw)
    connection.send(b"POST /chat HTTP/1.1\r\nHost: a\r\nContent-Length: 20\r\n\r\n")
    assert connection.read_response().status == 401
    assert [gw.post("/open", json={"kind": kind}).status for kind in ("signup", "other")] == [200, 401]


@pytest.mark.both_stores
def test_a_body_read_for_a_condition_still_tells_idempotent_requests_apart(gateway, upstream):
    gw = gateway(one_tier({"routes": [{"match": "/*", "when": BIG, "cost": 10}]}, hour=hourly(100)))
    headers = {"Idempotency-Key": str(uuid.uuid4())}
    first, again, other = (gw.post(headers=headers, json={"model": model}) for model in ("big", "big", "big-2"))
    assert (budget(first)[1], budget(again)[1], other.status) == (90, 89, 422)
    assert again.headers["Idempotent-Replayed"] == "true" and len(upstream.requests) == 1


def test_conditions_on_the_caller(gateway, upstream):
    gw = gateway(TIERS | {"auth": "required", "routes": [
        {"match": "/health", "exempt": True},
        {"match": "/*", "when": {"account": "staff-*"}, "exempt": True},
        {"match": "/reports", "unless": {"tier": "enterprise"}, "deny": True},
        {"match": "/*", "when": {"tier": "free"}, "limits": {"small": hourly(5)}}]})
    free, staff, paid = gw.issue_key(), gw.issue_key(account="staff-eu"), gw.issue_key(tier="enterprise")
    assert remaining(gw.get(key=free)) == {"hour": 999, "small": 4}
    assert remaining(gw.get("/reports", key=paid)) == {"hour": 4999}
    assert "RateLimit" not in gw.get(key=staff).headers
    assert upstream.requests[-1].headers["X-Weir-Account"] == "staff-eu"
    assert [gw.get("/reports", key=key).status for key in (free, staff, "unknown", None)] == [403, 403, 401, 401]
    assert gw.get("/health", key="unknown").status == 200
    assert gw.get("/reports", key=paid, headers={"X-API-Key": free}).status == 403
    assert "RateLimit" in gw.get(key=staff, headers={"X-API-Key": free}).headers
    preflight = {"Origin": "https://app.example.com", "Access-Control-Request-Method": "GET"}
    assert gw.request("OPTIONS", "/reports", headers=preflight).status == 200


def test_every_matching_routes_scope_is_needed_and_a_list_means_any(gateway):
    gw = gateway(one_tier({"auth": "required", "routes": [{"match": "/*", "scope": ["read", "write"]},
                                                          {"match": "/admin", "scope": "admin"}]}))
    keys = [None] + [gw.issue_key(scopes=scopes) for scopes in (["write"], ["admin"], ["read", "admin"])]
    assert [gw.get("/", key=key).status for key in keys] == [401, 200, 403, 200]
    assert [gw.get("/admin", key=key).status for key in keys] == [401, 403, 403, 200]


def test_forward_auth_judges_the_described_host_and_cannot_see_a_body(gateway):
    port = free_port()
    gw = gateway(one_tier({"decisions": f"127.0.0.1:{port}", "routes": [
        {"match": "/*", "when": {"host": "free.example.com"}, "exempt": True},
        {"match": "/*", "when": {"ip": "192.0.2.0/24", "param:x": "1"}, "deny": True},
        {"match": "/admin", "scope": "admin"}, {"match": "/chat", "when": BIG, "cost": 10}]}, hour=hourly(100)))
    gw.wait_for_port(port)

    def ask(method, uri, key=None, **headers):
        described = {"X-Forwarded-Method": method, "X-Forwarded-Uri": uri, "Host": "weir.svc.cluster.local"}
        return Client(port).get("/forward-auth", key=key, headers=described | {
            f"X-Forwarded-{name}": value for name, value in headers.items()})

    assert "RateLimit" not in ask("GET", "/", Host="free.example.com").headers
    assert [ask("GET", uri, For="192.0.2.1").status for uri in ("/?x=1", "/?x=2")] == [403, 200]
    assert [ask("GET", "/admin", key).status for key in (None, gw.issue_key(scopes=["admin"]))] == [403, 200]
    assert [cost(lambda: ask(method, "/chat")) for method in ("GET", "POST")] == [1, 10]


def test_limits_of_one_name_are_told_apart_by_their_conditions_in_a_fleet_and_across_a_reload(gateway, redis):
    routes = [{"match": "/*", "when": {"host": f"{count}.example.com"}, "limits": {"site": hourly(count)}}
              for count in (1, 2, 3)]
    config = one_tier(shared(redis) | {"routes": routes})
    nodes = [gateway(config) for _ in range(2)]
    key = nodes[0].issue_key()
    wait_for_key(nodes, key)
    assert [node.get(key=key, headers={"Host": "2.example.com"}).status for node in nodes * 2] == [200, 200, 429, 429]
    nodes[0].reload(config | {"routes": routes + [{"match": "/*", "when": {"host": "4.example.com"}, "deny": True}]})
    assert [nodes[0].get(key=key, headers={"Host": f"{count}.example.com"}).status
            for count in (1, 2, 3, 4)] == [200, 429, 200, 403]


def test_claims_and_a_tokens_scopes(gateway):
    with Issuer() as issuer:
        gw = gateway(TIERS | {"jwt": issuer.setting(tier="plan"), "routes": [
            {"match": "/admin", "scope": "admin"},
            {"match": "/beta", "unless": {"claim:realm.groups": "beta-*"}, "deny": True},
            {"match": "/*", "when": {"claim:email_verified": False, "tier": "free"}, "cost": 5}]})
        ada = issuer.token("ada", scope="read admin", realm={"groups": ["staff", "beta-1"]}, email_verified=False)
        bob = issuer.token("bob", scope="administrator", plan="enterprise", email_verified=False)
        assert [gw.get(path, key=token).status for token in (ada, bob) for path in ("/admin", "/beta")] == [
            200, 200, 403, 403]
        assert [cost(lambda: gw.get(key=token)) for token in (ada, bob)] == [5, 1]
        assert gw.get("/beta", key=issuer.token("ada", exp=1, realm={"groups": ["beta-1"]})).status == 401


def test_the_authority_of_http2_is_the_host(gateway, connect):
    gw = gateway(one_tier({"routes": [{"match": "/*", "when": {"host": "a", "body:model": "big"}, "deny": True}]}))
    client = Http2Client(connect(gw))
    statuses = []
    for model in ("big", "small"):
        stream = client.start("/", "POST", {"content-type": "application/json"}, end=False)
        client.h2.send_data(stream, json.dumps({"model": model}).encode(), end_stream=True)
        statuses.append(client.response(stream).status)
    assert statuses == [403, 200]


def test_a_spent_caller_may_still_send_a_body_that_makes_its_request_free(gateway, connect):
    gw = gateway(one_tier({"routes": [{"match": "/*", "when": {"body:kind": "ping"}, "cost": 0}]}, hour=hourly(1)))
    assert gw.statuses(2) == [200, 429]
    head, body = gw.encode("POST", json={"kind": "ping"}, headers={"Expect": "100-continue"}).split(b"\r\n\r\n")
    connection = connect(gw)
    connection.send(head + b"\r\n\r\n")
    assert connection.read_response().status == 100
    connection.send(body)
    assert connection.read_response().status == 200


def test_a_holder_is_shown_only_the_routes_that_can_apply_to_it_and_no_secret(gateway):
    gw = gateway(TIERS | {"routes": [
        {"match": "/chat", "when": BIG, "unless": {"header:X-Partner": "open-sesame"}, "cost": 10},
        {"match": "/*", "when": {"account": "acme"}, "limits": {"acme": hourly(5)}},
        {"match": "/admin", "scope": "admin", "cost": 2}, {"match": "/old", "deny": True}]})
    plain, acme = (gw.get("/_weir/usage", key=gw.issue_key(**fields))
                   for fields in ({}, {"account": "acme", "scopes": ["admin"]}))
    assert [(route["match"], route["conditions"]) for route in plain.json()["routes"]] == [
        (["/chat"], "when body field model is big or big-*, unless header x-partner is a listed one")]
    assert "acme" not in plain.text and "sesame" not in acme.text
    assert [route["match"] for route in acme.json()["routes"]] == [["/chat"], ["/*"], ["/admin"]]
    routes = gw.admin.get("/v1/status").json()["routes"]
    assert (routes[1]["conditions"], routes[2]["scope"], routes[3]["deny"]) == (
        "when the account is acme", ["admin"], True)


@pytest.fixture
def check(tmp_path):
    def run(routes, status=0, **options):
        (tmp_path / "weir.yaml").write_text(f"upstream: http://127.0.0.1:3000\nroutes: [{routes}]")
        return run_weir("check", "-c", "weir.yaml", cwd=tmp_path, status=status, **options)
    return run


def limits(prefix, count):
    return "limits: {" + ", ".join(f"{prefix}{number}: {{concurrent: 1}}" for number in range(count)) + "}"


def test_check_explains_conditions_without_their_secrets(check):
    said = check("{match: /a, when: {ip: [10.0.0.0/8, private], host: a.org}, unless: {'header:X-S': '${S}'}, "
                 "deny: true}, {match: '/{id}:run', scope: [a, b]}", env={"S": "sesame"}).stdout
    assert ("Route /a, when the host is a.org and the address is 10.0.0.0/8 or private, unless header x-s is ${S}\n"
            "  denied, with 403\n") in said
    assert "Route /{id}:run\n  the caller needs the scope a or b\n" in said


def test_check_names_each_mistake(check):
    for route, words in [
            ("when: {hots: a}", "host"), ("when: {}", "1 to 16 entries"), ("when: a.org", "host: api.example.com"),
            ("when: {host: 'a.org:80'}", "no scheme, port"), ("when: {'header:Host': a}", "write host"),
            ("when: {ip: '10.*'}", "10.0.0.0/8"), ("when: {ip: []}", "empty"), ("when: {header: a}", "header:NAME"),
            ("unless: {tier: prodution}", 'did you mean "production"?'), ("scope: a b", "one word"),
            ("when: {'header:A': x, 'header:a': y}", "repeated"), ("deny: true, exempt: true", "remove one"),
            ("when: {host: a}, cost: 101", "never fit"), ("unless: {tier: production}, cost: 101", "never fit"),
            (f"when: {{host: a}}, {limits('a', 7)}}}, {{match: /a, {limits('b', 7)}", "over 14 limits")]:
        assert words in check(f"{{match: /*, {route}}}", status=2).stderr, route
    for match in ["/{a}.{b}", "/{id}*", "/{id:[0-9]+}", "/${id}", "/{id}(.:format)"]:
        assert "weir.yaml:2" in check(f"{{match: '{match}'}}", status=2).stderr


def test_check_accepts_what_no_request_meets_together(check):
    small = "limits: {small: {fixed_window: 5/h}}"
    for routes in [
            "{match: /*, when: {tier: production}, cost: 101}", "{match: /*, when: {account: big}, cost: 101}",
            "{match: /*, when: {tier: starter}, deny: true}, {match: /a, cost: 101}",
            f"{{match: /*, when: {{host: a}}, cost: 6}}, {{match: /*, when: {{host: b}}, {small}}}",
            f"{{match: '/{{a}}.csv', cost: 6}}, {{match: '/{{a}}.pdf', {small}}}",
            ", ".join(f"{{match: /*, when: {{host: {host}}}, {limits(host, 9)}}}" for host in "abc")]:
        check(routes)


def test_forward_auth_does_not_take_its_own_name_for_the_clients_host(gateway, files):
    port = free_port()
    gw = gateway(one_tier({"decisions": f"127.0.0.1:{port}", "routes": [
        {"match": "/*", "when": {"host": "files.example.com"}, "upstream": files.url},
        {"match": "/old", "when": {"host": "old.example.com"}, "deny": True}]}))
    gw.wait_for_port(port)

    def ask(uri, host):
        return Client(port).get("/forward-auth", headers={"X-Forwarded-Method": "GET", "X-Forwarded-Uri": uri,
                                                          "Host": host})

    for own in f"127.0.0.1:{port}", "weir", f"weir.svc.cluster.local:{port}":
        assert "X-Forwarded-Host" in problem(ask("/old", own), 400)["detail"]
        assert ask("/", own).status == 200
    assert [ask("/old", host).status for host in ("old.example.com", "new.example.com")] == [403, 200]
    gw.wait_for_log("without X-Forwarded-Host")


def test_a_capital_is_noticed_at_any_place_in_a_value(gateway):
    value = "az-@[`{-0123456789-az"
    gw = gateway(one_tier({"routes": [{"match": "/*", "when": {"header:X-A": f"*{value}*"}, "deny": True}]}))
    for shift in range(9):
        for sent in value.replace("a", "A", 1), value.replace("z", "Z", 1), value[:-1] + "Z", value:
            assert gw.get(headers={"X-A": "x" * shift + sent}).status == 403
