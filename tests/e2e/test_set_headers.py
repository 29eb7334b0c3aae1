"""With `set_headers`, the caller's credential never goes upstream, and the provider's never comes back."""

import gzip
import urllib.parse
import uuid

import pytest

from harness import Reply, wait_until

SECRET = "sk-provider-0123456789abcdef"


@pytest.fixture
def lending(gateway, upstream):
    def start(**more):
        headers = {"Authorization": "Bearer ${PROVIDER_KEY}", "X-Stage": "production-europe"}
        return gateway({"upstream": {"url": upstream.url, "set_headers": headers}} | more, env={"PROVIDER_KEY": SECRET})
    return start


def test_the_callers_credential_is_replaced_wherever_it_was(lending, upstream):
    weir = lending(key_from=["bearer", "header:X-Token", "cookie:key", "query:key"])
    key = weir.issue_key()
    for target, headers in [("/", {"Authorization": f"Bearer {key}", "x-stage": "test"}), (f"/?key={key}", {}),
                            ("/", {"X_Token": key, "X-API-Key": key}), ("/", {"Cookie": f"key={key}"}),
                            (f"/?a=1&k%65y={key}&b=2", {})]:
        assert weir.get(target, headers=headers).status == 200
    assert [request.target for request in upstream.requests] == ["/", "/", "/", "/", "/?a=1&b=2"]
    for request in upstream.requests:
        assert key not in str(request.headers.items())
        assert request.headers.all("Authorization") == [f"Bearer {SECRET}"]
        assert request.headers.all("X-Stage") == ["production-europe"]


@pytest.mark.parametrize("settings, status", [
    ({}, 401), ({"auth": "upstream"}, 401), ({"routes": [{"match": "/a", "exempt": True}]}, 401),
    ({"routes": [{"match": "/b", "auth": "optional"}]}, 401), ({"auth": "optional"}, 200),
    ({"routes": [{"match": "/a", "auth": "optional"}]}, 200),
    ({"routes": [{"match": "/a", "auth": "optional", "exempt": True}]}, 200)])
def test_strangers_are_served_only_if_that_is_written_outright(lending, upstream, settings, status):
    weir = lending(**settings)
    assert [weir.get("/a").status, weir.get("/a", key="invented").status] == [status] * 2
    assert len(upstream.requests) == (2 if status == 200 else 0)
    assert weir.get("/a", key=weir.issue_key()).status == 200


def test_only_the_route_with_such_an_upstream_needs_a_key(gateway, upstream):
    provider = {"url": upstream.url, "set_headers": {"X-Key": SECRET}}
    weir = gateway({"routes": [{"match": "/ai/*", "upstream": provider}]})
    assert [weir.get(path).status for path in ("/other", "/ai/chat", "/other/../ai/chat")] == [200, 401, 401]
    assert "X-Key" not in upstream.requests[0].headers


def test_a_preflight_goes_without_the_providers_key(lending, upstream):
    asked = {"Origin": "https://app.example.com", "Access-Control-Request-Method": "POST"}
    assert lending().request("OPTIONS", "/", headers=asked).status == 200
    assert "Authorization" not in upstream.requests[0].headers


def test_the_providers_budgets_and_organisation_do_not_come_back(lending, upstream):
    weir = lending()
    private = {"x-ratelimit-remaining-tokens": "7771", "X-RateLimit-Remaining": "1", "RateLimit": '"theirs";r=1;t=1',
               "anthropic-ratelimit-requests-limit": "7771", "OpenAI-Organization": "theirs",
               "openai-project": "theirs", "anthropic-organization-id": "theirs", "X-Echo": f"Bearer {SECRET}"}
    upstream.answer(Reply(headers=private | {"x-request-id": "req_1"}))
    headers = weir.get(key=weir.issue_key()).headers
    assert not any(word in str(headers.items()) for word in ("'7771'", "theirs", SECRET))
    assert (headers["x-request-id"], headers["X-RateLimit-Remaining"]) == ("req_1", "99")


TEXT = f"sk-sk-provider- production-europe {SECRET}{SECRET} sk-prov".encode()


@pytest.mark.parametrize("reply", [
    Reply(body=TEXT), Reply(body=[TEXT[at:at + 1] for at in range(len(TEXT))]), Reply(body=[TEXT[:40], TEXT[40:]]),
    Reply(401, gzip.compress(TEXT), {"Content-Encoding": "gzip"}),
    Reply(200, [bytes([byte]) for byte in gzip.compress(TEXT)], [("Content-Encoding", "identity"),
                                                                 ("Content-Encoding", "gzip")])])
def test_the_providers_key_is_overwritten_in_a_body(lending, upstream, reply):
    weir = lending()
    upstream.answer(reply)
    assert weir.get(key=weir.issue_key()).body == TEXT.replace(SECRET.encode(), b"*" * len(SECRET))


@pytest.mark.parametrize("codings", [["br"], ["zstd"], ["gzip, gzip"], ["gzip", "br"], ["identity", "br"]])
def test_a_body_that_cannot_be_searched_is_not_passed_on(lending, upstream, codings):
    weir = lending()
    upstream.answer(Reply(200, SECRET, [("Content-Encoding", coding) for coding in codings]))
    key = weir.issue_key()
    response = weir.get(key=key, headers={"Accept-Encoding": "br, gzip, zstd"})
    assert response.status == 502 and "Content-Encoding" in response.json()["detail"]
    assert upstream.requests[0].headers["Accept-Encoding"] == "identity"
    assert weir.request("HEAD", key=key).status == 200


def lend_to(gateway, server, secret=SECRET):
    weir = gateway({"upstream": {"url": server.url, "set_headers": {"Authorization": "Bearer ${PROVIDER_KEY}"}}},
                   env={"PROVIDER_KEY": secret})
    return weir, weir.issue_key()


def test_the_providers_key_is_in_no_part_of_an_answer_or_its_replay(gateway, scripted, connect):
    secret = "c2stcHJvdmlkZXI/a2V5+w=="
    in_url, in_json = urllib.parse.quote(secret, safe=""), secret.replace("/", r"\/")
    body = f"{secret} {in_url} {in_json}"
    server = scripted((
        f"HTTP/1.1 103 {secret}\r\nLink: </{secret}>\r\nOpenAI-Organization: theirs\r\n\r\n"
        f"HTTP/1.1 201 {secret}\r\nLocation: /a?key={in_url}\r\nTransfer-Encoding: chunked\r\n\r\n"
        f"{len(body):x};{in_url}\r\n{body}\r\n"
        f"0\r\nX-Echo: {secret}\r\nOpenAI-Organization: theirs\r\nX-Sum: 1\r\n\r\n").encode())
    weir, key = lend_to(gateway, server, secret)
    answers = []
    for _ in range(2):
        client = connect(weir)
        client.send(weir.encode("POST", key=key, body="x",
                                headers={"Idempotency-Key": "once", "TE": "trailers", "Connection": "close"}))
        answers.append(client.read_to_end().decode())
    assert "103 Early Hints" in answers[0] and "X-Sum: 1" in answers[0] and "Idempotent-Replayed" in answers[1]
    for answer in answers:
        assert "*" * len(secret) in answer and secret[:12] not in answer and "theirs" not in answer


@pytest.fixture
def websocket(gateway, scripted, connect):
    server = scripted()
    weir, key = lend_to(gateway, server)
    client, upgrade = connect(weir), {"Connection": "Upgrade", "Upgrade": "websocket"}
    client.send(weir.encode(key=key, headers=upgrade | {"Sec-WebSocket-Key": "a" * 22 + "==",
                                                        "Sec-WebSocket-Extensions": "permessage-deflate"}))
    peer = server.accept()
    assert "Sec-WebSocket-Extensions" not in peer.read_request().headers
    peer.send(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x03yes")
    assert client.read_response(body=False).status == 101 and client.read(5) == b"\x81\x03yes"
    with client, peer:
        yield client, peer


def frame(flags, payload):
    if len(payload) < 126:
        return bytes([flags, len(payload)]) + payload
    return bytes([flags, 127]) + len(payload).to_bytes(8, "big") + payload


def read_message(client):
    """The flags and payload of each frame, up to the end of a message."""
    frames = []
    while not frames or frames[-1][0] not in (0x80, 0x81, 0x82):
        flags, length = client.read(2)
        if length >= 126:
            length = int.from_bytes(client.read(2 if length == 126 else 8), "big")
        frames.append((flags, client.read(length)))
    return frames


def test_the_providers_key_is_overwritten_in_a_websocket(websocket):
    client, peer = websocket
    secret = SECRET.encode()
    peer.trickle(frame(0x81, secret))
    assert read_message(client) == [(0x81, b"*" * len(secret))]
    peer.send(frame(0x81, secret[:8]))
    assert read_message(client) == [(0x81, secret[:8])]


def test_the_providers_key_is_overwritten_across_a_messages_frames(websocket):
    client, peer = websocket
    secret, stars = SECRET.encode(), b"*" * len(SECRET)
    for at in range(len(secret) + 1):
        before = b"x" * [0, 300, 70_000][at % 3]
        peer.send(frame(0x02, before + secret[:at]) + frame(0x89, secret) + frame(0, b"") +
                  frame(0, secret[at:] + secret[:5]) + frame(0x80, b""))
        frames = read_message(client)
        frames.remove((0x89, stars))
        assert b"".join(payload for _, payload in frames) == before + stars + secret[:5]
        assert [flags for flags, _ in frames] == [0x02] + [0] * (len(frames) - 2) + [0x80]


def test_the_head_of_a_decompressed_answer_describes_what_is_sent(lending, upstream):
    weir = lending()
    key, packed = weir.issue_key(), gzip.compress(b"hello")
    coded = {"Content-Encoding": "gzip", "Accept-Ranges": "bytes", "Content-Digest": "sha-256=:AA==:"}
    for method, status, body in ("GET", 200, packed), ("HEAD", 200, packed), ("GET", 304, b""), ("GET", 200, b""):
        upstream.answer(Reply(status, body, coded | {"ETag": '"1"'}))
        response = weir.request(method, key=key)
        assert (response.status, response.headers["ETag"]) == (status, '"1"')
        assert not any(name in response.headers for name in coded)
        assert response.headers.all("Content-Length") in ([], ["0"] if not body else [])


def test_part_of_a_compressed_body_does_not_pass_for_an_answer(lending, upstream):
    weir = lending()
    key, part = weir.issue_key(), gzip.compress(bytes(range(256)))[:100]
    upstream.answer(Reply(206, part, {"Content-Encoding": "gzip", "Content-Range": "bytes 0-99/279"}),
                    Reply(200, part, {"Content-Encoding": "gzip"}))
    assert weir.get(key=key).status == 502
    with pytest.raises((OSError, EOFError)):
        weir.get(key=key)


def test_the_providers_key_is_in_no_log_report_or_file(lending, upstream):
    weir = lending(access_log="access.log")
    upstream.answer(Reply(401, json={"error": f"bad key {SECRET}"}), Reply(500, SECRET))
    key = weir.issue_key()
    weir.get(key=key), weir.post(key=key, headers={"Idempotency-Key": "once"}, body="x")
    wait_until(lambda: (weir.folder / "access.log").read_text().count("\n") == 2, "the access log")
    checked = weir.cli("check").stdout
    assert "sets the header Authorization" in checked
    shown = [checked, weir.log(), *(weir.admin.get(path).text for path in ("/v1/status", "/v1/usage", "/metrics"))]
    weir.stop()
    files = [path.read_bytes().decode("latin-1") for path in weir.folder.rglob("*") if path.is_file()]
    assert not any(SECRET in text for text in shown + files)


@pytest.mark.parametrize("headers, cause", [
    ({"Content-Length": SECRET}, "sets this header itself"), ({"Bad Name": SECRET}, "not a header's name"),
    ({"X-Key": f"{SECRET}\r\nX: y"}, "line break"), ({"X-Key": "${NOT_SET}"}, "NOT_SET"), ({}, "from 1 to 32")])
def test_a_mistake_names_its_cause_and_not_the_value(gateway, upstream, headers, cause):
    failed = gateway({"upstream": {"url": upstream.url, "set_headers": headers}}, start=False).cli("check", status=2)
    assert cause in failed.stderr and SECRET not in failed.stderr


@pytest.mark.parametrize("settings", [{}, {"idempotency": "off"}, {"routes": [{"match": "/*", "exempt": True}]}])
def test_two_callers_idempotency_keys_do_not_collide_upstream(lending, upstream, settings):
    weir = lending(**settings)
    ada, bob = weir.issue_key(), weir.issue_key()
    upstream.answer(*[Reply(429)] * 4)
    for key, name in (ada, "order-1"), (ada, "order-1"), (bob, "order-1"), (ada, "order-2"):
        weir.post("/", key=key, headers={"Idempotency-Key": name}, json={})
    (first,), (retry,), (bobs,), (second,) = (request.headers.all("Idempotency-Key") for request in upstream.requests)
    assert first == retry and len({first, bobs, second}) == 3 and uuid.UUID(first).version == 4


def test_check_says_that_a_key_is_required(lending):
    assert "an issued key is required" in lending().cli("check").stdout
    assert "a key is optional" in lending(auth="optional").cli("check").stdout
