"""A request with an Idempotency-Key runs once, whoever seems to send it, and its reply goes to its sender alone."""

import base64
import gzip
import json
import subprocess
import sys
import uuid

import pytest

from harness import Client, Reply, free_port, in_parallel
from harness.fleet import shared

CONFIG = {"tiers": {"only": {"hour": {"sliding_window": "100000/h"}}},
          "routes": [{"match": "/hook", "exempt": True}, {"match": "/must", "idempotency": "required"},
                     {"match": "/off", "idempotency": "off"}]}
both_stores = pytest.mark.both_stores(always=True)


def fresh():
    return str(uuid.uuid4())


def outcome(response):
    if response.headers.get("Idempotent-Replayed") == "true":
        return "replayed"
    return "ran" if response.status == 200 else response.status


@pytest.fixture
def gw(gateway):
    return gateway(CONFIG)


@pytest.fixture
def send(gw, upstream):
    """send(name, attempt, ...) sends each attempt with that Idempotency-Key, and says what became of each.

    An attempt is a dict of arguments for Client.request(), where a name with a capital is a header.
    """
    def attempt(name, parts):
        headers = {"Idempotency-Key": name} | {key: value for key, value in parts.items() if key[0].isupper()}
        options = {"method": "POST", "target": "/pay", "body": "amount=5"}
        options |= {key: value for key, value in parts.items() if key not in headers}
        before = len(upstream.requests)
        result = outcome(gw.request(headers=headers, **options))
        assert len(upstream.requests) - before == (result == "ran")
        return result
    return lambda name, *attempts: [attempt(name, parts) for parts in attempts]


def jwt(**claims):
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
                    for part in ({"alg": "HS256"}, claims, fresh()))


def test_a_new_or_rotated_secret_is_the_same_caller_on_every_gateway(gateway, redis, upstream):
    first, second = (gateway(CONFIG | shared(redis)) for _ in range(2))
    for number in range(6):
        def pay(gw, secret):
            return outcome(gw.post(["/pay", "/hook"][number % 2], key=secret, headers={"Idempotency-Key": "order-1"}))
        key = first.issue_key()
        assert [pay(gw, key) for gw in [[first, second], [second, first]][number // 2 % 2]] == ["ran", "replayed"]
        assert pay(second, first.admin.post(f"/v1/keys/{key.id}/rotate", json={}).json()["key"]) == "replayed"
    assert len(upstream.requests) == 6


def test_no_step_of_a_record_waits_for_a_timer(gateway, redis, make_clock, connect):
    clock = make_clock(0, True)
    gw = gateway(CONFIG | shared(redis) | {"workers": 1}, env=clock.env)
    client = connect(gw)

    def pay(name):
        request = gw.encode("POST", "/hook", headers={"Idempotency-Key": name}, body="amount=5")
        return outcome(client.send(request).read_response())
    pay("first")
    clock.set(0, speed=0.0001)
    try:
        assert [pay(name) for name in "aabb"] == 2 * ["ran", "replayed"]
    finally:
        gw.kill()


@both_stores
def test_a_credential_is_the_same_caller_after_its_import(gw, send):
    names, attempts = [fresh(), "order-1"], [{"key": "an-old-secret-01"}, {"Authorization": "Token an-old-secret-02"}]
    assert [send(f"{name}{at}", attempt) for name in names for at, attempt in enumerate(attempts)] == 4 * [["ran"]]
    gw.cli("key", "import", "-", input="key\nan-old-secret-01\nan-old-secret-02\n")
    for name in names:
        for at, attempt in enumerate(attempts):
            assert send(f"{name}{at}", attempt, attempt | {"body": "amount=6"}) == ["replayed", 422]


@both_stores
def test_a_stranger_cannot_block_a_key_through_a_credential_sent_beside_it(gw, send):
    owner = {"X-API-Key": gw.issue_key(), "key": "null"}
    assert send("order-1", {"key": "null"}, owner, owner) == ["ran", "ran", "replayed"]


@both_stores
def test_a_random_key_runs_once_whoever_seems_to_send_it(gw, send):
    callers = [{"key": "token-1"}, {"key": "token-2"}, {"key": gw.issue_key()}, {"Cookie": "session=1"}, {},
               {"X-Auth-Token": "1"}, {"target": "/pay?access_token=1"}]
    for first in callers:
        others = [caller for caller in callers if caller is not first]
        assert send(fresh(), first, *others, first) == ["ran", *[422] * len(others), "replayed"]


@both_stores
def test_another_request_of_another_caller_may_have_the_same_random_key(gw, send):
    name, second = fresh(), {"key": "b", "body": "amount=6"}
    assert send(name, {"key": "a"}, second, {"key": "c", "target": "/ship"}) == 3 * ["ran"]
    assert send(name, second, second | {"key": "d"}, {"key": "d"}) == ["replayed", 422, 422]
    assert send(name, *({"key": f"k{n}", "body": str(n)} for n in range(15))) == 14 * ["ran"] + [422]


@both_stores
def test_many_callers_with_one_random_key_at_once_run_it_once(gw, upstream):
    headers = {"Idempotency-Key": fresh()}
    statuses = in_parallel(24, lambda number: gw.post(key=f"token-{number}", headers=headers, body="amount=5").status)
    assert (len(upstream.requests), statuses.count(200)) == (1, 1) and set(statuses) <= {200, 409, 422}


@both_stores
def test_a_refreshed_token_runs_a_request_only_if_the_old_one_was_refused(gw, send, upstream):
    upstream.answer(Reply(401), Reply(), None)
    refused, interrupted = fresh(), fresh()
    assert gw.post("/pay", key="old", headers={"Idempotency-Key": refused}, body="amount=5").status == 401
    assert send(refused, {"key": "new"}) == ["ran"]
    assert gw.post("/pay", key="old", headers={"Idempotency-Key": interrupted}, body="amount=5").status == 502
    gw.restart()
    assert send(refused, {"key": "newer"}) + send(interrupted, {"key": "new"}) == [422, 422]


def test_a_copy_to_a_shared_store_keeps_all_that_tells_requests_apart(gw, send, redis, upstream):
    upstream.answer(Reply(headers={"Vary": "X-Flavor"}))
    name, first, second = fresh(), {"key": "a", "X-User": "ann"}, {"key": "b", "body": "amount=6"}
    assert send(name, first, second) == ["ran", "ran"]
    gw.stop()
    gw.configure(CONFIG | shared(redis))
    gw.cli("store", "copy")
    gw.start()
    assert send(name, first, second) == ["replayed", "replayed"]
    assert send(name, first | {"X-User": "bob"}, first | {"X-Flavor": "sour"}, second | {"key": "c"}) == 3 * [422]


def test_random_keys_are_told_from_those_that_people_make(send):
    for name in ["3b241101-e2bb-4255-8caf-4136c566a962", "order-3B241101E2BB42558CAF4136C566A962", "9f86d081884c7d65",
                 "01ARZ3NDEKTSV4RRFFQ69G5FAV", "V1StGXR8_Z5jdHi6B-myT", "q3Jv+0xZk1mPbT7cWu9aHg==",
                 "xkqzjhwbtrmplvcdsnfgyoeuxkwq"]:
        assert send(name, {"key": "ann"}, {"key": "bob"}) == ["ran", 422], name
    for name in ["order-1", "1", "1798881347000", "order-2027-01-02T10:00:00Z", "CreateOrderForCustomerNumber12",
                 "00000000-0000-0000-0000-000000000001", "invoice_2027_01_customer_000123456", "a" * 40]:
        assert send(name, {"key": "ann"}, {"key": "bob"}) == ["ran", "ran"], name


@both_stores
def test_a_refreshed_jwt_does_not_run_a_guessable_key_again(gw, send, upstream):
    def token(sub, **parts):
        return {"key": jwt(iss="idp", sub=sub, jti=fresh()), **parts}
    assert send("order-1", token("ann"), token("ann"), token("bob")) == ["ran", 422, "ran"]
    upstream.answer(Reply(400), Reply())
    assert gw.post("/pay", **token("ann"), headers={"Idempotency-Key": "order-2"}, body="amount=5").status == 400
    assert send("order-2", token("ann")) == ["ran"]


@pytest.mark.parametrize("target", ["/must", "/hook"])
def test_each_caller_has_its_own_guessable_keys_however_it_is_known(send, target):
    for known_by in [lambda who: {"Cookie": f"session={who}"}, lambda who: {"Cookie": f"lang=en; PHPSESSID={who}"},
                     lambda who: {"X-Auth-Token": who}, lambda who: {"Private-Token": who}, lambda who: {"key": who},
                     lambda who: {"target": f"{target}?access_token={who}"}]:
        ann, bob = ({"target": target} | known_by(who) for who in ("ann", "bob"))
        assert send("order-1", ann, bob, ann | {"source": "127.0.0.2"}, bob) == ["ran", "ran", "replayed", "replayed"]
    for header in ("X-Forwarded-User", "Cookie"):
        ann, bob = ({"target": target, header: f"u={who}"} for who in ("ann", "bob"))
        assert send("order-1", ann, bob, ann, bob) == ["ran", "ran", "replayed", "replayed"]


def test_an_anonymous_caller_is_known_by_a_random_key_or_else_by_its_address(send):
    assert send(fresh(), {}, {"source": "127.0.0.2"}) == ["ran", "replayed"]
    assert send("order-1", {}, {"source": "127.0.0.2"}, {}) == ["ran", "ran", "replayed"]
    shared_by_all = {"Cookie": "logged_in=no; cookies_ok=all", "target": "/pay?author=ann"}
    assert send("order-2", shared_by_all, shared_by_all | {"source": "127.0.0.2"}) == ["ran", "ran"]


def test_a_client_is_told_where_its_key_does_not_protect_it(gw):
    def notice(method, target, name, **options):
        response = gw.request(method, target, headers={"Idempotency-Key": name}, **options)
        return response.headers.get("X-Weir-Idempotency")
    assert [notice("POST", "/off", fresh()), notice("GET", "/", fresh()), notice("POST", "/", "order-1")] == [
        "off", "safe-method", "by-address"]
    assert [notice("POST", "/", fresh()), notice("POST", "/", "order-1", key=gw.issue_key())] == [None, None]
    assert notice("POST", "/", "order-1", key="k") == "by-credential"
    assert "X-Weir-Idempotency" not in gw.get().headers


def test_a_proxy_that_only_asks_is_told_that_nothing_is_recorded(gateway):
    port = free_port()
    gateway({"decisions": f"127.0.0.1:{port}"})
    asked = {"X-Forwarded-Uri": "/pay", "X-Forwarded-Method": "POST"}
    assert [Client(port).get("/forward-auth", headers=asked | more).headers.get("X-Weir-Idempotency")
            for more in ({}, {"Idempotency-Key": fresh()})] == [None, "off"]


def test_every_request_that_may_write_is_protected(send):
    for parts in [{"method": "PUT"}, {"method": "DELETE", "body": None}, {"method": "MOVE"},
                  {"method": "GET", "X-HTTP-Method-Override": "POST"}, {"method": "GET", "target": "/?_method=POST"}]:
        assert send(fresh(), *2 * [parts | {"key": "k"}]) == ["ran", "replayed"], parts
    assert send(fresh(), *({"key": "k", "X-HTTP-Method-Override": method} for method in ("PUT", "DELETE"))) == [
        "ran", 422]


def test_the_gateway_does_not_resend_a_protected_put(gateway, upstream):
    gw = gateway({"workers": 1})
    assert gw.get().status == 200
    upstream.answer(None)
    assert gw.request("PUT", key="k", headers={"Idempotency-Key": "a"}, body="x").status == 502
    assert [request.method for request in upstream.requests].count("PUT") == 1


def test_other_spellings_of_the_header_count(gw):
    names = ["X-Idempotency-Key", "Idempotency_Key", "Idempotence-Key", "x-idempotency-token", "Idempotency-Key"]
    assert [outcome(gw.post("/must", key="k", headers={name: "a"})) for name in names] == ["ran"] + 4 * ["replayed"]


ACTORS = """X-User X-User-Id X_userid X-Tenant X-Tenant-ID X-Account-Id X-On-Behalf-Of Stripe-Account Impersonate-User
    X-Auth-Token X-Forwarded-User X-Auth-Request-Email Remote-User OpenAI-Organization X-Org X-Act-As Sudo As-User
    X-Shopify-Access-Token X-Session-Id X-Clinic-Id MSCRMCallerID X-Goog-User-Project PayPal-Auth-Assertion
    X-Hmac-Username X-Hasura-Role X-Forwarded-Client-Cert X-Mandant X-Patient X-Wallet X-SSL-Client-S-DN From
    Connection-Id X-Parent X-Requesting-Party X-Forwarded-Name X-Forwarded-Badge""".split()
REGENERATED = """X-Request-Id Request-Id X-Correlation-ID Traceparent Tracestate Baggage X-B3-SpanId X-Amzn-Trace-Id
    Sentry-Trace X-Datadog-Parent-Id Date X-Amz-Date Amz-Sdk-Invocation-Id Amz-Sdk-Request X-Stainless-Retry-Count
    X-Retry-Attempt X-Signature X-Auth-Timestamp X-Auth-Nonce Signature-Input DPoP X-CSRF-Token Postman-Token
    X-Ms-Client-Request-Id X-Forwarded-For X-Client-IP CF-Ray X-Amz-Cf-Id Grpc-Timeout Content-Digest
    X-Goog-Api-Client X-Varnish CloudFront-Viewer-City""".split()


def test_a_header_that_says_who_is_acting_must_stay_the_same(send):
    for header in ACTORS:
        ann, bob = ({"key": "k", header: who} for who in ("ann", "bob"))
        assert send(header, ann, bob, {"key": "k"}, ann) == ["ran", 422, 422, "replayed"], header
    hosts = ["acme.example.com", "other.example.com", "ACME.example.com:8443"]
    assert send("host", *({"key": "k", "Host": host} for host in hosts)) == ["ran", 422, "replayed"]


def test_a_user_is_not_mistaken_for_a_signature_or_for_analytics(send):
    for number, (header, value) in enumerate([
            ("Signature-Input", 'sig1=("@path");created={n};keyid="{who}"'),
            ("Signature", 'keyId="{who}",signature="{n}"'),
            *(("Cookie", f"{name}={{who}}; _gat_UA-1={{n}}; ai_session={{n}}; __hssc={{n}}")
              for name in ["_gateway_session", "_hsbc", "_open_ai_session", "_ga_session", "my-amp-login"])]):
        attempts = ({"key": "k", header: value.format(who=who, n=n)} for n, who in enumerate(["ann", "bob", "ann"]))
        assert send(f"order-{number}", *attempts) == ["ran", 422, "replayed"], value


def test_a_retry_may_come_from_another_client(send):
    names = """Accept Accept-Language User-Agent Origin Referer Cache-Control Content-Type Sec-Fetch-Site DNT
        X-Requested-With X-Stainless-OS X-Client-Version X-Call-Site Via""".split()
    assert send("order-1", {"key": "k"}, {"key": "k"} | dict.fromkeys(names, "1")) == ["ran", "replayed"]


def test_what_a_client_regenerates_is_not_part_of_the_request(send, upstream):
    def attempt(number, caller):
        return {header: str(number) for header in REGENERATED} | caller | {
            "Cookie": f"_ga={number}; a=1; XSRF-TOKEN={number}; AWSALB={number}", "target": f"/pay?a=1&_={number}"}
    for number, (vary, caller) in enumerate([("Origin", {"key": "k"}), ("*", {"key": "k"}), ("Cookie", {})]):
        upstream.answer(Reply(headers={"Vary": vary}))
        assert send(f"order-{number}", attempt(1, caller), attempt(2, caller)) == ["ran", "replayed"]


def test_a_request_that_is_signed_anew_runs_once(send):
    for scheme in ["AWS4-HMAC-SHA256 Credential={who}/2027010{n}/eu/s3/aws4_request, SignedHeaders=host, Signature={n}",
                   'OAuth oauth_token="{who}", oauth_nonce="{n}", oauth_timestamp="{n}", oauth_signature="{n}"',
                   'Digest username="{who}", nonce="{n}", nc={n}, cnonce="{n}", response="{n}"',
                   'Hawk id="{who}", ts="{n}", nonce="{n}", mac="{n}"', "HMAC {who}:{n}"]:
        ann, again, bob = ({"Authorization": scheme.format(who=who, n=n)}
                           for n, who in enumerate(["ann", "ann", "bob"]))
        assert send(fresh(), ann, again, bob) == ["ran", "replayed", 422], scheme
        # Anybody could have made up that second signature, and guessed the key.
        assert send("order-1", ann, again, bob, ann) == ["ran", 422, "ran", "replayed"], scheme
    targets = [f"/pay?n={n}&timestamp={time}&signature={time}" for n, time in [(1, 1), (1, 2), (2, 1)]]
    assert send("query", *({"key": "k", "target": target} for target in targets)) == ["ran", "replayed", 422]
    assert send("data", *({"key": "k", "target": f"/pay?timestamp={n}"} for n in (1, 2))) == ["ran", 422]


def test_a_rotated_secret_is_the_same_caller_in_any_place(gw, send):
    gw.reload(CONFIG | {"key_from": ["bearer", "query:api_key", "cookie:k", "header:X-Token", "basic"]})
    key = gw.issue_key()
    new = gw.admin.post(f"/v1/keys/{key.id}/rotate", json={"grace": "1h"}).json()["key"]
    for number, place in enumerate([lambda secret: {"target": f"/pay?api_key={secret}"},
                                    lambda secret: {"Cookie": f"k={secret}"}, lambda secret: {"X-Token": secret}]):
        assert send(f"order-{number}", place(key), place(new)) == ["ran", "replayed"]


@both_stores
def test_a_header_that_the_reply_varies_by_must_stay_the_same(send, upstream):
    for number, headers in enumerate([[("Vary", "Origin, accept-flavor")], [("Vary", "TE"), ("Vary", "Accept-Flavor")],
                                      [("Vary", "*")], []]):
        upstream.answer(Reply(headers=headers))
        sweet, sour = ({"key": "k", "Accept_Flavor" if number else "Accept-Flavor": flavor}
                       for flavor in ("sweet", "sour"))
        other = 422 if headers else "replayed"
        assert send(f"order-{number}", sweet, sour, {"key": "k"}, sweet) == ["ran", other, other, "replayed"]


def test_a_replay_is_in_a_coding_that_its_client_reads(send, upstream):
    def accepting(*values):
        return [{"key": "k"} | ({"Accept-Encoding": value} if value else {}) for value in values]
    upstream.answer(Reply(body=gzip.compress(b"ok"), headers={"Content-Encoding": "gzip"}))
    assert send("packed", *accepting("gzip", "br, GZIP;q=0.5", "*", None, "br", "gzip;q=0, *")) == [
        "ran", "replayed", "replayed", 422, 422, 422]
    assert send("always packed", *accepting(None, None, "gzip")) == ["ran", "replayed", "replayed"]
    upstream.answer(Reply(headers={"Vary": "Accept-Encoding"}))
    assert send("plain", *accepting("gzip", None)) == ["ran", "replayed"]


@both_stores
def test_a_timeout_that_may_have_left_its_handler_running_is_saved(gw, upstream):
    for status in (503, 408):
        upstream.answer(Reply(status), Reply())
        replies = [gw.post(key="k", headers={"Idempotency-Key": status}, body="amount=5") for _ in range(2)]
        assert [(reply.status, outcome(reply)) for reply in replies] == [(status, status), (status, "replayed")]
    assert len(upstream.requests) == 2


def test_a_408_for_an_unfinished_upload_frees_the_key(gateway, scripted, connect):
    upstream = scripted()
    gw = gateway(CONFIG | {"upstream": upstream.url})
    request = gw.encode("POST", key="k", headers={"Idempotency-Key": "a"}, body="amount=5")
    for sent, status in [(request[:-2], 408), (request, 200)]:
        client, peer = connect(gw).send(sent), upstream.accept()
        peer.read_until(b"amount")
        peer.send(f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        assert client.read_response().status == status


NODE = """
const [url, path] = process.argv.slice(1), body = new FormData();
body.append("file", new Blob([require("fs").readFileSync(path)]), "f.txt");
fetch(url, { method: "POST", body, headers: { "Idempotency-Key": "a", Authorization: "Bearer k" } })
  .then((response) => process.stdout.write(String(response.status)));
"""
PYTHON = """
import sys, urllib3
url, path = sys.argv[1:]
print(urllib3.PoolManager().request("POST", url, fields={"file": ("f.txt", open(path, "rb").read())},
                                    headers={"Idempotency-Key": "a", "Authorization": "Bearer k"}).status, end="")
"""
UPLOADS = {
    "curl": lambda url, path: ["curl", "-so", "/dev/null", "-w", "%{http_code}", "-H", "Idempotency-Key: a",
                               "-H", "Authorization: Bearer k", "-F", f"file=@{path}", "-F", "note=x", url],
    "node": lambda url, path: ["node", "-e", NODE, url, path],
    "python": lambda url, path: [sys.executable, "-c", PYTHON, url, path],
}


@pytest.mark.parametrize("client", UPLOADS)
def test_an_upload_with_a_new_boundary_is_the_same_request(gw, upstream, tmp_path, client):
    def upload(content):
        (tmp_path / "f.txt").write_bytes(content)
        return subprocess.run(UPLOADS[client](gw.url, tmp_path / "f.txt"), capture_output=True, check=True).stdout
    content = b"line\r\n--\r\r\n-" * 30_000
    assert [upload(content), upload(content), upload(content + b"!")] == [b"200", b"200", b"422"]
    assert len(upstream.requests) == 1


def test_a_body_that_is_packed_anew_is_the_same_request(send):
    def packed(text, mtime):
        return {"key": "k", "Content-Encoding": "gzip", "body": gzip.compress(text, mtime=mtime)}

    def form(boundary, mtime):
        body = b"--%s\r\nA: b\r\n\r\n%s\r\n--%s--" % (boundary, gzip.compress(b"a", mtime=mtime), boundary)
        chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n"
        return {"key": "k", "Content-Type": f'multipart/mixed; boundary="{boundary.decode()}"'} | (
            {"body": body} if mtime == 1 else {"body": chunks, "Transfer-Encoding": "chunked"})
    assert send("body", packed(b"a", 1), packed(b"a", 1 << 30), packed(b"b", 1)) == ["ran", "replayed", 422]
    assert send("part", form(b"x", 1), form(b"--longer", 2)) == ["ran", "replayed"]
