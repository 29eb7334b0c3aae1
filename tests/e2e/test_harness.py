"""The harness agrees with a real server, and notices what it exists to notice."""

import time
from email.utils import parsedate_to_datetime

import pytest

from harness import Client, Reply, Upstream, wait_until
from harness.clock import DAY, HOUR
from harness.program import assert_no_sanitizer_report


def test_client_and_upstream_talk_through_nginx(nginx, upstream):
    upstream.answer(Reply(201, iter(["one ", "two"])), Reply(json={"n": 2}))
    proxy = nginx(f"location / {{ proxy_http_version 1.1; proxy_pass {upstream.url}; }}")

    first = proxy.post("/a?b=c", key="secret", body="hello")

    assert (first.status, first.text) == (201, "one two")
    assert proxy.get().json() == {"n": 2}
    seen = upstream.requests[0]
    assert (seen.target, seen.headers["authorization"], seen.body) == ("/a?b=c", "Bearer secret", b"hello")


def test_nginx_keeps_what_is_put(nginx):
    server = nginx()
    assert server.request("PUT", "/file", body="kept").status == 201
    assert server.restart().get("/file").text == "kept"


def test_a_test_can_play_the_upstream(scripted, connect):
    server = scripted()
    client = connect(server).trickle("GET /x HTTP/1.1\r\nHost: a\r\n\r\n")
    peer = server.accept()
    assert peer.read_request().target == "/x"
    assert client.is_silent(0.05)
    peer.send("HTTP/1.1 200 OK\r\n\r\nuntil the end").close()
    assert client.read_response().text == "until the end"


def test_a_handlers_mistake_fails_the_test():
    with pytest.raises(ZeroDivisionError), Upstream(lambda request: 1 / 0) as server:
        with pytest.raises(EOFError):
            Client(server.port).get()


@pytest.mark.parametrize("report", [
    "==7==ERROR: AddressSanitizer: heap-use-after-free",
    "WARNING: ThreadSanitizer: data race (pid=7)",
    "span.c:10:3: runtime error: signed integer overflow",
])
def test_a_sanitizers_report_fails_the_test(report):
    with pytest.raises(AssertionError):
        assert_no_sanitizer_report(f"a notice\n{report}\n")


def test_a_clock_steps_for_a_gateway_and_for_redis(gateway, make_redis, make_clock):
    clock = make_clock()
    weir, store = gateway(env=clock.env), make_redis(env=clock.env)
    for offset in (2 * DAY, -2 * DAY):
        clock.set(offset)
        assert abs(int(store.call("TIME")[0]) - time.time() - offset) < HOUR
        wait_until(lambda: abs(parsedate_to_datetime(weir.get("/_weir/healthz").headers["Date"]).timestamp()
                               - time.time() - offset) < HOUR)
