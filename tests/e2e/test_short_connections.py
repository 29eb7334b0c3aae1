"""A connection that asks to close after one request. Weir puts off watching it, which its client must not notice."""

import os
import signal

import pytest


@pytest.fixture
def forwarded(gateway, scripted, connect):
    """The client's and the upstream's ends of a request that was whole before its connection was accepted."""
    upstream = scripted()
    gw = gateway({"upstream": upstream.url, "workers": 1})
    first = connect(gw).send(gw.encode())
    peer = upstream.accept()
    peer.read_request()
    peer.send("HTTP/1.1 204 None\r\n\r\n")
    assert first.read_response().status == 204
    gw.signal(signal.SIGSTOP)
    try:
        client = connect(gw).send("GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
    finally:
        gw.signal(signal.SIGCONT)
    peer.read_request()
    return client, peer


def test_a_client_that_leaves_frees_its_upstream(forwarded):
    client, peer = forwarded
    client.reset()
    assert peer.at_end()


@pytest.mark.parametrize("size", [10, 200_000])
def test_bytes_that_follow_the_request_cost_none_of_the_response(forwarded, size):
    client, peer = forwarded
    body = os.urandom(size)
    client.send("\r\n")
    peer.send(f"HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n".encode() + body)
    assert client.read_response().body == body
    assert client.socket.recv(1) == b""  # a reset would raise
