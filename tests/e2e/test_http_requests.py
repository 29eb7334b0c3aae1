"""What the gateway owes to each shape of HTTP/1 request. In the messages here, ~ is CR LF."""

import pytest

from harness import Reply, free_port

GET = "GET / HTTP/1.1~Host: a~"
POST = "POST / HTTP/1.1~Host: a~"
CHUNKED = POST + "Transfer-Encoding: chunked~~"
ONE_AN_HOUR = {"routes": [{"match": "/dear", "limits": {"dear": {"sliding_window": "1/h"}}}]}

MALFORMED = [
    ("GET / HTTP/1.1\nHost: a\n\n", 400),
    (GET + "X: a\rb~~", 400),
    (GET + "X: a\0b~~", 400),
    ("GET / HTTP/1.1~ X: y~Host: a~~", 400),
    ("GET /a b HTTP/1.1~Host: a~~", 400),
    ("GET /~~", 400),
    ("GET / HTTP/9.9~Host: a~~", 505),
    (f"GET /{'a' * 33000} HTTP/1.1~Host: a~~", 414),
    (GET + f"X: {'a' * 330000}~~", 431),
    (GET + "X: y~" * 100 + "~", 431),
    ("GET / HTTP/1.1~~", 400),
    (GET + "Host: b~~", 400),
    ("GET / HTTP/1.1~Host: a b~~", 400),
    ("CONNECT a:1 HTTP/1.1~Host: a~~", 501),
    *((GET + line + "~~", 400) for line in ["X : y", "X[]: y", ": y", "X: a~ b"]),
    *((POST + f"Content-Length: {length}~~", 400) for length in ["-1", "+5", "0x5", "abc", "1" * 25, ""]),
    (POST + "Content-Length: 5~Content-Length: 6~~hello!", 400),
    (POST + "Content-Length: 5~Content-Length: 5~~hello", 400),
    (POST + "Content-Length: 5~Transfer-Encoding: chunked~~0~~", 400),
    (POST + "Transfer-Encoding: chunked, gzip~~", 400),
    (POST + "Transfer-Encoding: foo, chunked~~", 501),
    ("POST / HTTP/1.0~Transfer-Encoding: chunked~~0~~", 400),
]


def wire(text):
    return text.replace("~", "\r\n").encode("latin-1")


def test_malformed_requests_are_refused_with_a_cause_and_never_forwarded(gateway, upstream, connect):
    gw = gateway()
    for text, status in MALFORMED:
        client = connect(gw).send(wire(text))
        response = client.read_response()
        assert (response.status, response.json()["status"]) == (status, status), text[:80]
        assert response.json()["detail"]
        assert response.headers["Content-Type"] == "application/problem+json"
        assert client.at_end()
        client.close()
    assert upstream.requests == []
    assert gw.get().headers["X-RateLimit-Remaining"] == "99"


def test_a_head_request_that_is_turned_away_gets_no_body(gateway, connect):
    gw = gateway({"timeouts": {"request_head": "300ms"}})
    for text, status in [("HEAD / HTTP/1.1~~", 400), ("~HEAD / HTTP/3.0~", 505), ("HEAD / HTTP/1.1~", 408)]:
        client = connect(gw).send(wire(text))
        assert client.read_response(body=False).status == status
        assert client.read_to_end() == b""


def test_a_bad_chunk_never_completes_the_request(gateway, scripted, connect):
    upstream = scripted()
    gw = gateway({"upstream": upstream.url})
    for bad in ["g~", "f" * 17 + "~", "5\nhello~", "5~helloXX", "5;" + "x" * 2000, "0~X : y~~", "0~X: " + "y" * 9000]:
        client = connect(gw).send(wire(CHUNKED + "2~hi~"))
        peer = upstream.accept()
        peer.read_until(b"hi\r\n")
        client.send(wire(bad + "0~~"))
        assert client.read_response().status == 400, bad[:20]
        assert client.at_end()
        assert not peer.read_to_end().endswith(b"0\r\n\r\n")
        client.close()


def test_nothing_is_forwarded_before_the_head_ends(gateway, upstream, connect):
    client = connect(gateway()).trickle(wire("~" + GET) + b"\r")
    assert client.is_silent() and upstream.requests == []
    assert client.send("\n").read_response().body == b"ok"
    assert client.trickle(wire(CHUNKED + "5;x=y~hello~0~X-Sum: 1~~")).read_response().status == 200
    assert upstream.requests[1].body == b"hello"
    assert "X-Sum" not in upstream.requests[1].headers


def test_targets_and_methods_go_upstream_as_they_came(gateway, upstream, connect):
    client = connect(gateway())
    for sent, target, host in [
        ("GET /a%2Fb//c?x=%20", "/a%2Fb//c?x=%20", "a"),
        ("PURGE /caf\xc3\xa9?{}|", "/café?{}|", "a"),
        ("OPTIONS *", "*", "a"),
        ("GET http://b/x", "/x", "b"),
        ("GET HTTP://b:81?x", "/?x", "b:81"),
        ("GET https://b", "/", "b"),
        ("OPTIONS http://b", "*", "b"),
        ("OPTIONS http://b/", "/", "b"),
    ]:
        assert client.send(wire(sent + " HTTP/1.1~Host: a~~")).read_response().status == 200
        seen = upstream.requests[-1]
        assert (seen.method, seen.target, seen.headers["Host"]) == (sent.split()[0], target, host)


def test_fields_keep_their_order_and_bytes(gateway, upstream, connect):
    upstream.answer(Reply(headers=[("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]))
    response = connect(gateway()).send(wire(GET + "X: 1~E:~Y:\t\xe9 ~X: 2~Via: 1.0 old~~")).read_response()
    seen = upstream.requests[0].headers
    assert seen.fields[1:5] == [("X", "1"), ("E", ""), ("Y", "\udce9"), ("X", "2")]
    assert seen.all("Via") == ["1.0 old", "1.1 weir"]
    assert response.headers.all("Set-Cookie") == ["a=1", "b=2"]


def test_hop_by_hop_fields_stop_here(gateway, upstream, connect):
    hops = {"Connection": "x", "X": "1", "Keep-Alive": "5"}
    upstream.answer(Reply(headers=hops))
    client = connect(gateway())
    response = client.send(wire(GET + "Connection: x, upgrade~X: 1~Keep-Alive: 5~Upgrade: h2c~~")).read_response()
    for name in [*hops, "Upgrade"]:
        assert name not in upstream.requests[0].headers and name not in response.headers

    client.send(wire(POST + "Connection: host, content-length, x-forwarded-for~Content-Length: 2~~hi")).read_response()
    seen = upstream.requests[1]
    assert (seen.headers["Host"], seen.headers["X-Forwarded-For"], seen.body) == ("a", "127.0.0.1", b"hi")


def test_http_1_0_gets_no_chunks_and_no_interim_response(gateway, scripted, connect):
    ok = "HTTP/1.1 200 OK~Connection: close~"
    upstream = scripted(wire(f"HTTP/1.1 103 Early~~{ok}Transfer-Encoding: chunked~~2~hi~0~~"),
                        wire(ok + "Content-Length: 2~~hi"))
    gw = gateway({"upstream": upstream.url})
    response = connect(gw).send(wire("GET / HTTP/1.0~~")).read_response()
    assert (response.status, response.body, "Transfer-Encoding" in response.headers) == (200, b"hi", False)
    assert (upstream.requests[0].version, upstream.requests[0].headers["Host"]) == ("HTTP/1.1", upstream.url[7:])

    client = connect(gw).send(wire("GET / HTTP/1.0~Connection: keep-alive~~"))
    assert client.read_response().headers["Connection"] == "keep-alive"
    assert client.send(wire("GET / HTTP/1.0~~")).read_response().body == b"hi"
    assert client.at_end()


def test_max_forwards_is_counted_down(gateway, upstream):
    gw = gateway()
    assert gw.request("OPTIONS", headers={"Max-Forwards": 0}).status == 200
    assert gw.request("TRACE", headers={"Max-Forwards": 0}).json()["status"] == 501
    assert upstream.requests == []
    gw.request("OPTIONS", headers={"Max-Forwards": 3})
    assert upstream.requests[0].headers["Max-Forwards"] == "2"


def test_gateways_that_lead_to_each_other_say_so(gateway):
    port = free_port()
    other = gateway({"upstream": f"http://127.0.0.1:{port}"})
    response = gateway({"upstream": other.url}, port=port).get()
    assert response.status == 508 and "upstream" in response.json()["detail"]
    assert gateway().get(headers={"Via": ", ".join(["1.1 weir"] * 7 + ["1.1 weirdo"])}).status == 200


def test_no_path_leads_out_of_the_upstreams_prefix(gateway, nginx):
    origin = nginx()
    (origin.files / "public").mkdir()
    (origin.files / "public/page").write_text("page")
    (origin.files / "secret").write_text("secret")
    gw = gateway({"upstream": origin.url + "/public"})
    assert gw.get("/a/../page?../..").body == b"page"
    for path in ["/../secret", "/%2e%2e/secret", "/..%2fsecret", "/a//../../secret"]:
        assert gw.get(path).status == 400, path


def test_pipelined_requests_are_answered_in_order(gateway, upstream, connect):
    upstream.handler = lambda request: Reply(body=request.method)
    gw = gateway(ONE_AN_HOUR)
    client = connect(gw).send(wire("POST /dear HTTP/1.1~Host: a~~POST /dear HTTP/1.1~Host: a~Content-Length: 3~~GET"
                                   "HEAD /dear HTTP/1.1~Host: a~~" + GET + "Connection: close~~" + GET + "~"))
    responses = [client.read_response(body=body) for body in (True, True, False, True)]
    assert [response.status for response in responses] == [200, 429, 429, 200]
    assert (responses[0].body, responses[3].body) == (b"POST", b"GET")
    assert client.at_end() and len(upstream.requests) == 2
    assert gw.get().headers["RateLimit"].count("r=9997") == 1


def test_expect_is_left_to_the_upstream_and_a_refusal_invites_no_body(gateway, upstream, connect):
    client = connect(gateway(ONE_AN_HOUR))
    head = wire("POST /dear HTTP/1.1~Host: a~Expect: 100-continue~Content-Length: 5~~")
    assert client.send(head).read_response().status == 100
    assert client.send("hello").read_response().status == 200
    assert client.send(head).read_response().status == 429
    assert client.at_end() and len(upstream.requests) == 1


def test_only_a_100_continue_that_means_nothing_is_dropped_from_expect(gateway, upstream, connect):
    client = connect(gateway())
    for request in [GET + "Expect: 100-continue~~", GET + "Expect: x~~",
                    "POST / HTTP/1.0~Expect: 100-continue~Content-Length: 2~~hi"]:
        assert client.send(wire(request)).read_response().status == 200
    assert [seen.headers.get("Expect") for seen in upstream.requests] == [None, "x", None]


@pytest.mark.parametrize("size", [100_000, 20_000_000])
def test_a_refused_upload_still_reads_its_429(gateway, size):
    gw = gateway(ONE_AN_HOUR)
    gw.get("/dear")
    assert gw.post("/dear", body=bytes(size)).status == 429


def test_a_body_cut_short_closes_both_sides(gateway, scripted, connect):
    upstream = scripted()
    client = connect(gateway({"upstream": upstream.url})).send(wire(POST + "Content-Length: 10~~hello"))
    peer = upstream.accept()
    peer.read_until(b"hello")
    client.finish_sending()
    assert client.at_end() and peer.at_end()


def test_a_client_that_closes_its_sending_half_is_still_answered(gateway, connect):
    client = connect(gateway()).send(wire(POST + "Content-Length: 2~~hi" + GET + "~"))
    client.finish_sending()
    assert client.read_to_end().count(b"200 OK") == 2


def test_it_is_also_answered_if_its_request_waits_for_the_store(gateway, connect):
    gw = gateway()
    client = connect(gw).send(gw.encode("POST", key=gw.create_key(), headers={"Idempotency-Key": "a"}, body="hi"))
    client.finish_sending()
    assert client.read_response().status == 200


def test_slow_clients_are_cut_off(gateway, connect):
    gw = gateway({"timeouts": {"request_head": "400ms", "request_body": "400ms", "keep_alive": "400ms"}})
    silent, in_head, resting = connect(gw), connect(gw).send(wire(GET)), connect(gw).send(wire(GET + "~"))
    in_body = connect(gw).send(wire(POST + "Content-Length: 10~~hello"))
    for client, status in [(in_head, 408), (in_body, 408), (resting, 200)]:
        assert client.read_response().status == status
        assert client.at_end()
    assert silent.at_end()


def test_an_empty_line_after_a_body_does_not_start_a_request(gateway, connect):
    client = connect(gateway({"timeouts": {"request_head": "500ms"}})).send(wire(POST + "Content-Length: 2~~hi~"))
    assert client.read_response().status == 200
    assert client.is_silent(0.8)
    assert client.send(wire(GET + "~")).read_response().status == 200
