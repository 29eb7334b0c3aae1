"""HTTP/2 towards clients and towards upstreams."""

import contextlib
import filecmp
import os
import signal
import socket
import struct
import subprocess
import threading
import time
from types import SimpleNamespace

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from harness import PATIENCE_S, Reply, free_port, wait_until
from harness.browser import Browser
from harness.http2 import (CONTINUATION, DATA, GET_BLOCK, HEADERS, OK_BLOCK, PING, PREFACE, RST_STREAM, WINDOW_UPDATE,
                           Http2Client, frame)

ROOMY = {"tiers": {"any": {"second": {"token_bucket": "100000/s"}}}}


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout


@pytest.fixture
def http2(connect):
    return lambda gw: Http2Client(connect(gw))


def test_each_stream_is_counted(gateway, upstream, http2):
    client = http2(gateway({"tiers": {"any": {"hour": {"sliding_window": "40/h"}}}}))
    responses = [client.response(stream) for stream in [client.start() for _ in range(100)]]
    assert sorted(int(r.headers["x-ratelimit-remaining"]) for r in responses if r.status == 200) == list(range(40))
    assert [r.json()["status"] for r in responses if r.status != 200] == [429] * 60
    assert len(upstream.requests) == 40


def test_a_request_reaches_an_http_1_upstream_in_its_terms(gateway, upstream, http2):
    client = http2(gateway())
    stream = client.start("/a?b", "POST", [("cookie", "a=1"), ("x-weir-tier", "gold"), ("cookie", "b=2")], end=False)
    client.h2.send_data(stream, b"hello")
    client.h2.send_headers(stream, [("x-weir-tier", "gold")], end_stream=True)
    assert client.response(stream).body == b"ok"
    seen = upstream.requests[0]
    assert (seen.target, seen.body, seen.trailers.items()) == ("/a?b", b"hello", [])
    assert [seen.headers.get(name) for name in ("Host", "Cookie", "Via", "X-Weir-Tier")] == [
        "a", "a=1; b=2", "2 weir", None]
    head = client.response(client.start(method="HEAD"))
    assert (head.headers["content-length"], head.body) == ("2", b"")


def test_a_malformed_request_ends_its_stream_alone(gateway, upstream, http2):
    client = http2(gateway())
    for headers, status in [({"host": "b"}, 400), ({"x": "y" * 40_000}, 431), ([("x", "y")] * 101, 431)]:
        assert client.response(client.start(headers=headers)).json()["status"] == status
    for path, headers in [("/", {"x": "a\r\nb: c"}), ("/ HTTP/1.1\r\nx: y", {}), ("/", {"content-length": "5"}),
                          ("/", {"transfer-encoding": "chunked"})]:
        stream = client.start(path, headers=headers)
        client.pump_until(lambda: stream in client.resets)
        assert client.resets[stream] == ErrorCodes.PROTOCOL_ERROR
    assert upstream.requests == []
    assert client.response(client.start()).status == 200


def test_slow_streams_stall_no_other_and_are_cut_off(gateway, upstream, http2):
    upstream.handler = lambda request: Reply(body=bytes(30_000_000 if request.path == "/large" else 300_000))
    client = http2(gateway({"timeouts": {"request_body": "1500ms"}}))
    unread, unsent = client.start("/large"), client.start(method="POST", end=False)
    client.unread.add(unread)
    client.pump_until(lambda: unread in client.responses)
    assert len(client.response(client.start()).body) == 300_000
    assert client.response(unsent).status == 408
    assert client.pump_until(lambda: unread in client.resets)
    assert len(client.responses[unread].body) < 100_000


def test_a_reset_stream_frees_its_slot_and_a_broken_response_resets_its_stream(gateway, scripted, http2):
    upstream = scripted()
    client = http2(gateway({"upstream": upstream.url, "limits": {"slots": {"concurrent": 1}}}))
    stream = client.start()
    client.flush()
    peer = upstream.accept()
    peer.read_request()
    client.h2.reset_stream(stream)
    client.flush()
    assert peer.at_end()
    stream = client.start()
    client.flush()
    peer = upstream.accept()
    peer.read_request()
    peer.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n").close()
    assert client.pump_until(lambda: stream in client.resets) and stream not in client.ended


FLOODS = {
    "resets": lambda n: frame(HEADERS, 5, 2 * n + 1, GET_BLOCK) + frame(RST_STREAM, 0, 2 * n + 1, bytes(4)),
    "empty fragments": lambda n: frame(CONTINUATION if n else HEADERS, 0, 1),
    "full fragments": lambda n: frame(CONTINUATION if n else HEADERS, 0, 1, b"\0\1x\1y" * 2000 if n else GET_BLOCK),
    "pings": lambda n: frame(PING, 0, 0, bytes(8)),
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_is_cut_off_while_others_are_served(gateway, upstream, connect, flood):
    gw = gateway({**ROOMY, "workers": 1})
    client = connect(gw).send(PREFACE)
    with contextlib.suppress(ConnectionError):
        client.send(b"".join(map(FLOODS[flood], range(3000))))
    assert gw.get().status == 200
    assert len(client.read_to_end()) < 100_000
    assert len(upstream.requests) < 5


def test_an_unfinished_head_and_an_idle_connection_are_closed(gateway, connect):
    for timeout, frames in [("request_head", frame(HEADERS, 0, 1, GET_BLOCK)), ("keep_alive", b"")]:
        client = connect(gateway({"timeouts": {timeout: "300ms"}})).send(PREFACE + frames)
        assert client.read_to_end()[-14] == 7  # a GOAWAY frame


@pytest.mark.threads
def test_sigterm_lets_a_stream_finish(gateway, upstream):
    release = threading.Event()
    upstream.handler = lambda request: release.wait(30) and Reply(body="late")
    gw = gateway()
    with subprocess.Popen(["nghttp", "-v", gw.url], stdout=subprocess.PIPE, text=True) as client:
        upstream.wait_for_requests(1)
        gw.signal(signal.SIGTERM)
        wait_until(lambda: "recv GOAWAY" in client.stdout.readline())
        release.set()
        assert "late" in client.stdout.read()
    assert gw.wait() == 0


@pytest.mark.parametrize("scheme", ["http", "h2c", "https"])
def test_real_clients_reach_nginx(secure_gateway, nginx, certificate, tmp_path, scheme):
    own = certificate()
    origin = nginx(f"ssl_certificate {own.cert}; ssl_certificate_key {own.key}; keepalive_requests 500;",
                   "log_format short $server_protocol; access_log protocols.log short;",
                   {"http": "", "h2c": "http2", "https": "ssl http2"}[scheme])
    trust = {"ca": own.cert, "http2": True} if scheme == "https" else {}
    gw = secure_gateway({**ROOMY, "upstream": {"url": f"{scheme}://{origin.address}", **trust}})
    source, copy = tmp_path / "source", tmp_path / "copy"
    source.write_bytes(os.urandom(10_000_000))
    (origin.files / "small").write_text("small")

    for version in ("2", "1.1"):
        curl = ["curl", "-fsS", f"--http{version}", "--cacert", gw.certificate.cert, "-w", "%{http_version}"]
        assert run(*curl, "-T", source, f"{gw.https_url}/{version}") == version
        assert run(*curl, "-o", copy, f"{gw.https_url}/{version}") == version
        assert filecmp.cmp(source, copy, shallow=False)
    assert run("nghttp", "-y", gw.https_url + "/small") == "small"
    assert "2000 2xx" in run("h2load", "-n2000", "-c4", "-m40", gw.https_url + "/small")
    protocols = set((origin.folder / "protocols.log").read_text().split())
    assert protocols == {"HTTP/1.1" if scheme == "http" else "HTTP/2.0"}


@pytest.mark.parametrize("scheme", ["http", "h2c"])
def test_stopping_one_of_two_upstreams_under_load_fails_no_get(gateway, nginx, scheme):
    listen = "http2" if scheme == "h2c" else ""
    # With no body, since nothing can mend a response whose server is killed between its head and its body.
    origins = [nginx("return 204; keepalive_requests 1000000;", listen=listen) for _ in range(2)]
    gw = gateway({**ROOMY, "upstream": [f"{scheme}://{origin.address}" for origin in origins]})
    with subprocess.Popen(["h2load", "--h1", "-n10000", "-c8", gw.url], stdout=subprocess.PIPE, text=True) as load:
        wait_until(lambda: len(origins[0].access_log()) > 500)
        origins[0].kill()
        assert "10000 2xx" in load.stdout.read()
    assert len(origins[0].access_log()) < 4500


def test_an_http_1_server_named_as_h2c_is_502(gateway, nginx):
    assert gateway({"upstream": f"h2c://{nginx().address}"}).get().status == 502
    assert gateway({"upstream": f"h2c://127.0.0.1:{free_port()}"}).get().status == 502


def test_chromium_chooses_http_2_and_reads_a_429(secure_gateway, upstream):
    upstream.answer(Reply(body="<!doctype html><link rel=icon href=data:,>", headers={"Content-Type": "text/html"}))
    gw = secure_gateway({"tiers": {"any": {"hour": {"sliding_window": "6/h"}}}})
    with Browser() as browser:
        browser.execute_cdp_cmd("Security.setIgnoreCertificateErrors", {"ignore": True})
        browser.get(gw.https_url)
        assert browser.execute_script("return performance.getEntriesByType('navigation')[0].nextHopProtocol") == "h2"
        statuses = browser.execute_script(
            "return Promise.all([...Array(8).keys()].map(n => fetch('/' + n).then(response => response.status)))")
    assert sorted(statuses) == [200] * 5 + [429] * 3


def test_a_body_too_long_to_search_may_end_while_its_upstream_is_dialled(gateway, upstream, http2):
    client = http2(gateway({"limits": {"each": {"sliding_window": "5/min", "per": "body:user", "shadow": True}}}))
    client.pump_until(lambda: client.h2.remote_settings.initial_window_size > 100_000)
    stream = client.start(method="POST", headers={"content-type": "application/json"}, end=False)
    for _ in range(4):
        client.h2.send_data(stream, bytes(16_384))
    client.flush()
    time.sleep(0.2)
    client.h2.send_data(stream, b"the end", end_stream=True)
    assert client.response(stream).status == 200
    assert len(upstream.requests[0].body) == 65_543


def test_a_dropped_head_does_not_time_its_connection_out(gateway, upstream, http2):
    upstream.handler = lambda request: time.sleep(1) or Reply(body="late")
    client = http2(gateway({"timeouts": {"request_head": "300ms"}}))
    client.response(client.start("/_weir/healthz"))
    waiting = client.start()
    client.start(headers={"x": "a\r\nb"})
    assert client.response(waiting).body == b"late"


def unix_client(gateway, cleanup, tmp_path, config):
    """A Unix socket's buffer is small, so that a client which does not read is soon felt."""
    path, port = tmp_path / "s", free_port()
    gateway({**ROOMY, "listen": [f"unix:{path}", port], **config}, port=port)
    sock = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    sock.settimeout(PATIENCE_S)
    sock.connect(str(path))
    client = Http2Client(SimpleNamespace(socket=sock))
    client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30})
    return client


def test_a_reader_that_pauses_still_gets_its_trailers(gateway, scripted, cleanup, tmp_path):
    upstream = scripted(b"HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
                        b"3000\r\n%s\r\n0\r\nX-Sum: 1\r\n\r\n" % bytes(0x3000))
    client = unix_client(gateway, cleanup, tmp_path, {"upstream": upstream.url})
    streams = [client.start() for _ in range(60)]
    client.flush()
    wait_until(lambda: len(upstream.requests) == 60)
    time.sleep(2.5)
    assert [client.response(stream).trailers["x-sum"] for stream in streams] == ["1"] * 60


def test_a_client_that_sends_and_never_reads_is_cut_off(gateway, upstream, cleanup, tmp_path):
    upstream.answer(Reply(body=bytes(3_000_000)))
    client = unix_client(gateway, cleanup, tmp_path, {"timeouts": {"request_body": "300ms"}})
    client.start()
    client.flush()
    with pytest.raises(ConnectionError):
        wait_until(lambda: client.socket.sendall(frame(WINDOW_UPDATE, 0, 0, b"\0\0\0\1")), timeout=10)


def h2_peer(upstream):
    """Accepts a connection to a scripted h2c upstream."""
    peer = upstream.accept()
    peer.read(24)
    return peer.send(PREFACE[24:])


def next_frame(peer, wanted):
    """The stream of the next frame of this kind."""
    while True:
        length, kind, _, stream = struct.unpack(">IBBI", b"\0" + peer.read(9))
        peer.read(length)
        if kind == wanted:
            return stream


def test_a_reply_that_crosses_a_reset_does_not_time_the_upstream_out(gateway, scripted, connect):
    upstream = scripted()
    gw = gateway({"upstream": f"h2c://{upstream.address}", "workers": 1, "timeouts": {"request_head": "300ms"}})
    waiting = connect(gw).send(gw.encode("POST"))
    peer = h2_peer(upstream)
    first = next_frame(peer, HEADERS)
    leaving = connect(gw).send(gw.encode())
    next_frame(peer, HEADERS)
    leaving.reset()
    peer.send(frame(HEADERS, 5, next_frame(peer, RST_STREAM), OK_BLOCK))
    assert waiting.is_silent(0.8)
    peer.send(frame(HEADERS, 5, first, OK_BLOCK))
    assert waiting.read_response().status == 200


def test_an_upstream_connection_that_fell_silent_is_not_used_again(gateway, scripted, connect):
    upstream = scripted()
    gw = gateway({"upstream": f"h2c://{upstream.address}", "workers": 1, "timeouts": {"response": "500ms"}})
    assert gw.get().status == 504
    silent = upstream.accept()
    gw.get()
    assert upstream.connections == 2 and not silent.at_end()


def test_trailers_follow_an_empty_body_of_known_length(gateway, scripted, http2):
    upstream = scripted()
    client = http2(gateway({"upstream": f"h2c://{upstream.address}"}))
    stream = client.start()
    client.flush()
    peer = h2_peer(upstream)
    asked = next_frame(peer, HEADERS)
    peer.send(frame(HEADERS, 4, asked, OK_BLOCK + b"\0\x0econtent-length\x010") + frame(HEADERS, 5, asked, b"\0\1x\1y"))
    assert client.response(stream).trailers["x"] == "y"


def test_endless_interim_responses_are_502(gateway, scripted, connect):
    upstream = scripted()
    gw = gateway({"upstream": f"h2c://{upstream.address}"})
    client = connect(gw).send(gw.encode())
    peer = h2_peer(upstream)
    peer.send(frame(HEADERS, 4, next_frame(peer, HEADERS), b"\x08\x03103") * 40)
    assert [client.read_response().status for _ in range(33)] == [103] * 32 + [502]


@pytest.fixture
def accepted_early(gateway, scripted, http2):
    """An upload whose HTTP/2 upstream has answered it in full."""
    upstream = scripted()
    client = http2(gateway({"upstream": f"h2c://{upstream.address}", "timeouts": {"response": "2s"}}))
    stream = client.start(method="POST", end=False)
    client.flush()
    peer = h2_peer(upstream)
    asked = next_frame(peer, HEADERS)
    peer.send(frame(HEADERS, 4, asked, OK_BLOCK) + frame(DATA, 1, asked, b"hi"))
    client.pump_until(lambda: stream in client.responses)
    return client, stream, peer, asked


def test_an_upload_that_an_http_2_upstream_accepts_early_goes_on(accepted_early):
    client, stream, peer, asked = accepted_early
    assert client.response(stream).body == b"hi"
    client.h2.send_data(stream, b"late", end_stream=True)
    client.flush()
    assert next_frame(peer, DATA) == asked


@pytest.mark.parametrize("resets", [True, False], ids=["resets", "stalls"])
def test_its_answer_ends_whole_if_that_upstream_reads_no_more(accepted_early, resets):
    client, stream, peer, asked = accepted_early
    if resets:
        peer.send(frame(RST_STREAM, 0, asked, bytes(4)))
    for _ in range(6):  # more than its window
        client.h2.send_data(stream, bytes(16_000))
    assert client.response(stream).body == b"hi"
