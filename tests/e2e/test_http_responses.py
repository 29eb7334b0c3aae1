"""What the gateway makes of each shape of response, and of upstreams that fail. Here ~ is CR LF."""

import socket
import subprocess
import threading
import time

import pytest

from harness import PATIENCE_S, Reply, free_port
from harness.http2 import Http2Client
from test_http_requests import GET, POST, wire

OK = "HTTP/1.1 200 OK~"
HI = wire(OK + "Content-Length: 2~~hi")


@pytest.fixture
def behind(gateway, scripted):
    """A gateway with one pool, and an upstream that the test plays."""
    def make(*scripts, **config):
        upstream = scripted(*scripts)
        return gateway({"upstream": upstream.url, "workers": 1, **config}), upstream
    return make


def ask(client, upstream, request=GET + "~"):
    """Returns the new connection on which the request arrives."""
    client.send(wire(request))
    peer = upstream.accept()
    peer.read_request(body=False)
    return peer


def test_interim_responses_and_trailers_are_relayed(behind, connect):
    gw, _ = behind(wire("HTTP/1.1 103 Early Hints~Link: </a>~~" + OK + "Transfer-Encoding: chunked~~2~hi~0~X-Sum: 1~~"))
    client = connect(gw).send(wire(GET + "~"))
    early, final = client.read_response(), client.read_response()
    assert (early.status, early.headers["Link"]) == (103, "</a>")
    assert (final.body, final.trailers["X-Sum"]) == (b"hi", "1")
    assert final.headers["Date"].endswith(" GMT")


def test_hop_by_hop_trailers_stop_here(behind):
    gw, _ = behind(wire(OK + "Connection: close, x-hop~Transfer-Encoding: chunked~~"
                        "0~X-Hop: 1~Content-Length: 9~X-Sum: 1~Connection: close~~"))
    assert gw.get().trailers.fields == [("X-Sum", "1")]


def test_a_426_still_names_the_websocket_upgrade(behind):
    gw, _ = behind(*(wire(f"HTTP/1.1 426 X~Connection: upgrade, close~Upgrade: {to}~~") for to in ["websocket", "h2c"]))
    assert [gw.get().headers.get("Upgrade") for _ in range(2)] == ["websocket", None]


def test_responses_without_a_body_leave_both_connections_usable(behind, connect):
    gw, upstream = behind()
    client = connect(gw)
    peer = ask(client, upstream, "HEAD / HTTP/1.1~Host: a~~")
    for head, length in [(OK + "Content-Length: 5~~", "5"), ("HTTP/1.1 304 Same~Content-Length: 5~~", "5"),
                         ("HTTP/1.1 204 None~~", None)]:
        peer.send(wire(head))
        assert client.read_response(body=False).headers.get("Content-Length") == length
        client.send(wire(GET + "~"))
        peer.read_request()
    peer.send(HI)
    assert client.read_response().body == b"hi"


def test_a_bodiless_response_with_wrong_framing_passes_and_retires_its_connection(behind, connect):
    gw, upstream = behind()
    client = connect(gw)
    for status, framing in [(204, "Content-Length: 5"), (204, "Transfer-Encoding: chunked"),
                            (204, "Content-Length: 0~Transfer-Encoding: chunked"), (304, "Content-Length: -1")]:
        peer = ask(client, upstream).send(wire(f"HTTP/1.1 {status} X~{framing}~~"))
        response = client.read_response()
        assert response.status == status, framing
        assert "Content-Length" not in response.headers and "Transfer-Encoding" not in response.headers
        assert peer.at_end()


def test_a_body_that_ends_with_its_connection_arrives_whole(behind):
    body = bytes(range(256)) * 20_000
    gw, _ = behind(wire(OK + "~") + body)
    assert gw.get().body == body and gw.get().body == body


def test_a_malformed_response_is_502_and_its_connection_is_dropped(behind, connect):
    gw, upstream = behind()
    client = connect(gw)
    for head in [OK + "Content-Length: 5~Content-Length: 6~~", "HTTP/1.1 20 OK~~", "hello~~",
                 OK + "Content-Length: 5~Transfer-Encoding: chunked~~", OK + "X: a~ b~~", OK + "X : y~~",
                 OK + f"X: {'y' * 66000}~~", "HTTP/1.1 101 Go~Connection: upgrade~Upgrade: websocket~~"]:
        peer = ask(client, upstream).send(wire(head))
        response = client.read_response()
        assert response.status == 502 and "X-RateLimit-Remaining" in response.headers, head[:60]
        assert peer.at_end()
    for cause in ["Content-Length must appear once", "no HTTP/1 status line", "no folding", "too large", "a 101"]:
        gw.wait_for_log(cause)


@pytest.mark.parametrize("start", ["Content-Length: 10~~hello", "Transfer-Encoding: chunked~~5~hello~"])
def test_an_upstream_that_dies_mid_body_is_not_covered_for(behind, start):
    gw, _ = behind(wire(OK + start))
    with pytest.raises(EOFError):
        gw.get()


def test_bytes_after_a_response_retire_its_connection(behind, connect):
    gw, upstream = behind()
    client = connect(gw)
    peer = ask(client, upstream).send(HI + b"EXTRA")
    assert client.read_response().body == b"hi"
    assert peer.at_end() and client.is_silent()


def test_after_a_reused_connection_dies_only_what_is_safe_is_sent_again(behind, connect):
    gw, upstream = behind()
    client = connect(gw)
    peer = ask(client, upstream).send(HI)
    client.read_response()
    for spent, request in enumerate([GET + "~", "PUT / HTTP/1.1~Host: a~Content-Length: 2~~ab"], 2):
        client.send(wire(request))
        first = peer.read_request()
        peer.close()
        peer = upstream.accept()
        assert peer.read_request().body == first.body
        peer.send(HI)
        assert f"r={10000 - spent};" in client.read_response().headers["RateLimit"]
    client.send(wire(POST + "~"))
    peer.read_request()
    peer.close()
    assert client.read_response().status == 502
    ask(client, upstream).close()  # a new connection's death is the upstream's answer
    assert client.read_response().status == 502


def test_a_dead_upstream_is_502_and_a_silent_one_504(gateway, behind):
    dead = gateway({"upstream": f"http://127.0.0.1:{free_port()}"})
    assert dead.get().status == 502
    dead.wait_for_log("Connection refused")
    silent, _ = behind(timeouts={"response": "300ms"})
    assert silent.get().status == 504


def test_an_early_answer_is_relayed_and_stops_the_upload(behind, connect):
    gw, upstream = behind()
    client = connect(gw)
    peer = ask(client, upstream, POST + "Content-Length: 100000000~~")
    client.send(bytes(100_000))
    peer.read(1)
    peer.send(wire("HTTP/1.1 413 Too Large~Content-Length: 0~~")).close()
    assert client.read_response().status == 413
    assert client.at_end()


ACCEPTED = "HTTP/1.1 202 Accepted~"


@pytest.mark.parametrize("answer", ["Content-Length: 2~~hi", "Transfer-Encoding: chunked~~2~hi~0~~"])
def test_an_upload_that_is_accepted_early_still_arrives_whole(behind, connect, answer):
    gw, upstream = behind()
    client, size = connect(gw), 3_000_000
    peer = ask(client, upstream, POST + f"Content-Length: {size}~~").send(wire(ACCEPTED + answer))
    response = client.read_response(body=False)
    assert response.status == 202 and "Connection" not in response.headers
    threading.Thread(target=client.send, args=[bytes(size) + wire(GET + "~")], daemon=True).start()
    assert peer.read(size) == bytes(size)
    assert client.read_body(response).body == b"hi"
    assert peer.read_request().method == "GET"


@pytest.mark.parametrize("give_up", [lambda peer: peer.close(), lambda peer: peer.send("HTTP/1.1 400 "), lambda _: 0],
                         ids=["closes", "objects", "stalls"])
def test_an_early_acceptance_ends_whole_if_the_upstream_reads_no_more(behind, connect, give_up):
    gw, upstream = behind(timeouts={"response": "2s"})
    client = connect(gw)
    peer = ask(client, upstream, POST + "Content-Length: 100000000~~")
    peer.send(wire(ACCEPTED + "Transfer-Encoding: chunked~~2~hi~0~~"))
    response = client.read_response(body=False)
    give_up(peer)
    client.send(bytes(40_000_000))  # more than the kernel's buffers hold
    assert client.read_body(response).body == b"hi" and client.at_end()


def test_an_http_2_upload_that_is_accepted_early_goes_on_too(behind, connect):
    gw, upstream = behind()
    client = Http2Client(connect(gw))
    stream = client.start(method="POST", end=False)
    client.flush()
    peer = upstream.accept()
    peer.read_request(body=False)
    peer.send(HI)
    client.pump_until(lambda: stream in client.responses)
    client.h2.send_data(stream, b"late", end_stream=True)
    assert client.response(stream).body == b"hi"
    assert peer.read_chunk() == b"late"


@pytest.mark.parametrize("size", [260_000, 330_000])  # a little more than a Unix socket holds
@pytest.mark.parametrize("answer", ["Content-Length: 0~~", "Transfer-Encoding: chunked~~0~~"])
def test_an_early_acceptance_ends_at_once_and_its_upload_outlasts_the_client(gateway, connect, tmp_path, answer, size):
    path = str(tmp_path / "api")
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE_S)
        client = connect(gateway({"upstream": f"unix:{path}"})).send(wire(POST + f"Content-Length: {size}~~"))
        peer, _ = listener.accept()
    with peer, peer.makefile("rb") as request:
        peer.settimeout(PATIENCE_S)
        while request.readline().strip():
            pass
        peer.sendall(wire(ACCEPTED + answer))
        assert client.read_response().status == 202
        client.send(bytes(size)).close()
        time.sleep(1.5)  # longer than a half-closed client is waited for
        assert len(request.read(size)) == size


@pytest.mark.parametrize("answer", ["Content-Length: 0~~", "Content-Length: 2~~hi"])
def test_an_http_2_client_may_wait_for_an_early_acceptance_to_end_before_it_goes_on(behind, connect, answer):
    gw, upstream = behind()
    client = Http2Client(connect(gw))
    stream = client.start(method="POST", end=False)
    client.flush()
    peer = upstream.accept()
    peer.read_request(body=False)
    peer.send(wire(ACCEPTED + answer))
    assert client.response(stream).status == 202
    client.h2.send_data(stream, b"late", end_stream=True)
    client.flush()
    assert (peer.read_chunk(), peer.read_chunk()) == (b"late", b"")


@pytest.mark.parametrize("version", ["--http1.1", "--http2-prior-knowledge"])
@pytest.mark.parametrize("answer", ["Content-Length: 0~~", "Content-Length: 2~~hi", "Transfer-Encoding: chunked~~0~~"])
def test_curl_finishes_an_upload_that_is_accepted_early(behind, tmp_path, version, answer):
    (gw, upstream), body = behind(), bytes(4_000_000)
    (tmp_path / "body").write_bytes(body)
    command = ["curl", "-fs", "-m", str(PATIENCE_S), version, "-H", "Expect:", "-T", tmp_path / "body", gw.url]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as curl:
        peer = upstream.accept()
        peer.read_request(body=False)
        assert peer.send(wire(ACCEPTED + answer)).read(len(body)) == body
        assert curl.wait() == 0


def test_each_event_arrives_before_the_next_is_sent(behind, connect):
    gw, upstream = behind()
    client = connect(gw)
    peer = ask(client, upstream).send(wire(OK + "Content-Type: text/event-stream~~"))
    assert client.read_response(body=False).status == 200
    for number in range(3):
        peer.send(f"data: {number}\n\n")
        assert client.read_chunk() == b"data: %d\n\n" % number
    client.close()
    assert peer.at_end()


def test_a_websocket_is_tunnelled_only_after_101(behind, connect):
    gw, upstream = behind()
    client = connect(gw)
    upgrade = GET + "Connection: upgrade~Upgrade: websocket~~"
    peer = ask(client, upstream, upgrade).send(HI)
    assert client.read_response().status == 200
    client.send(wire(upgrade + "early"))
    assert peer.read_request().headers["Upgrade"] == "websocket"
    assert peer.is_silent()
    peer.send(wire("HTTP/1.1 101 Go~Connection: upgrade~Upgrade: websocket~~ping"))
    response = client.read_response()
    assert (response.status, response.headers["Upgrade"]) == (101, "websocket")
    assert "r=9998;" in response.headers["RateLimit"]
    assert (client.read(4), peer.read(5)) == (b"ping", b"early")
    client.finish_sending()
    assert peer.at_end()
    peer.send("bye").close()
    assert client.read_to_end() == b"bye"


def test_a_reader_that_stalls_holds_the_upstream_back_and_is_cut_off(behind, connect):
    gw, upstream = behind(timeouts={"request_body": "500ms"})
    peer = ask(connect(gw), upstream).send(wire(OK + "~"))
    with pytest.raises(ConnectionError):
        for _ in range(64):  # more than the kernel's buffers hold
            peer.send(bytes(1 << 20))


def test_a_route_may_have_its_own_upstream_with_a_prefix_or_on_a_unix_socket(gateway, upstream, tmp_path, cleanup):
    listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(tmp_path / "s"))
    listener.listen()

    def answer():
        with listener.accept()[0] as peer:
            peer.recv(65536)
            peer.sendall(HI)
    threading.Thread(target=answer, daemon=True).start()
    gw = gateway({"routes": [{"match": "/socket", "upstream": f"unix:{tmp_path}/s"},
                             {"match": "/old/*", "upstream": upstream.url + "/base/"}]})
    assert gw.get("/socket").body == b"hi"
    gw.get("/old/a?b")
    assert upstream.requests[0].target == "/base/old/a?b"


def test_the_pool_is_reused(gateway, upstream):
    upstream.answer(Reply(body="ok"))
    gateway({"workers": 1}).statuses(5)
    assert {request.connection for request in upstream.requests} == {0}
