"""Tenants share an HTTP/2 connection to an upstream, and what one of them does there costs the others nothing."""

import pytest

from harness import wait_until
from harness.budgets import hourly, one_tier
from harness.crowd import wait_for_capacity
from harness.http2 import DATA, HEADERS, OK_BLOCK, PREFACE, RST_STREAM, SETTINGS, Http2Client, frame, next_request
from harness.http2_api import Http2Api
from test_shares import metric, with_files

ROOMY = one_tier({"workers": 1}, hour=hourly(1_000_000))


@pytest.fixture
def api(supervise, new_folder):
    return supervise(Http2Api(new_folder("api"))).start()


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def test_many_cancellations_do_not_make_the_server_end_anothers_request(gateway, api, connect):
    gw = gateway(ROOMY | {"upstream": api.setting})
    noisy, quiet = gw.issue_key(), connect(gw).send(gw.encode(target="/hold", key=gw.issue_key()))
    wait_until(lambda: api.ask()["held"] == 1)
    for _ in range(4):
        client = Http2Client(connect(gw))
        streams = [client.start("/begin", headers=bearer(noisy)) for _ in range(90)]
        assert client.pump_until(lambda: len(client.responses) + len(client.resets) >= 90)
        assert [client.responses[stream].status for stream in streams] == [200] * 90
        client.socket.close()
        wait_until(lambda: metric(gw, "connections") == 1)
    wait_until(lambda: api.ask()["connections"] == 2, "the retired connections to close")
    assert api.ask("/release")["held"] == 1
    assert quiet.read_response().status == 200
    assert not gw.records(level="warning")


@pytest.mark.parametrize("is_verified", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_tenant_cannot_take_every_descriptor_with_uploads(gateway, api, connect, is_verified):
    gw = with_files(gateway(ROOMY | {"upstream": api.setting}, start=False), 128)
    cap, key, big = metric(gw, "resource_cap", "sockets"), gw.issue_key(), bearer(gw.issue_key()) if is_verified else {}
    quiet = [connect(gw).send(gw.encode(target="/hold", key=key))]
    wait_until(lambda: api.ask()["held"] == 1)
    hoarder = Http2Client(connect(gw))
    # A body of unknown length starts on a connection of its own.
    for _ in range(cap):
        stream = hoarder.start("/begin", "POST", big, end=False)
        assert hoarder.pump_until(lambda: stream in hoarder.responses or stream in hoarder.resets)
    assert 503 in {response.status for response in hoarder.responses.values()}
    for _ in range(5):
        quiet.append(connect(gw).send(gw.encode("POST", "/hold", key=key, body=bytes(70_000))))
        wait_until(lambda: api.ask()["held"] == len(quiet))
    api.ask("/release")
    assert [each.read_response().status for each in quiet] == [200] * 6
    assert "for want of open files" not in gw.log()
    hoarder.socket.close()


def test_a_capacity_counts_streams_and_a_cancelled_one_frees_its_seat(gateway, api, connect):
    gw = gateway(ROOMY | {"upstream": api.setting, "capacity": {"requests": 3, "wait": "60s"}})
    noisy, key = Http2Client(connect(gw)), gw.issue_key()
    streams = [noisy.start("/hold", headers=bearer(key)) for _ in range(20)]
    noisy.flush()
    wait_for_capacity(gw, waiting=17)
    wait_until(lambda: api.ask()["held"] == 3)
    quiet = connect(gw).send(gw.encode(key=gw.issue_key()))
    wait_for_capacity(gw, waiting=18)
    for stream in streams[:2]:
        noisy.h2.reset_stream(stream)
    noisy.flush()
    assert quiet.read_response().status == 200
    wait_for_capacity(gw, waiting=15)
    assert api.ask("/release")["most"] == 3
    assert [noisy.response(stream).status for stream in streams[2:]] == [200] * 18


def test_a_body_that_the_server_does_not_read_holds_up_no_other(gateway, scripted, connect):
    upstream = scripted()
    gw = gateway(ROOMY | {"upstream": f"h2c://{upstream.address}"})

    def next_peer():
        peer = upstream.accept()
        peer.read(24)
        assert next_request(peer.send(PREFACE[24:])) == 1
        return peer

    connect(gw).send(gw.encode("POST", body=bytes(65_535)))  # all of a connection's first window
    stalled, received = next_peer(), 0
    while received < 65_535:
        head = stalled.read(9)
        payload = stalled.read(int.from_bytes(head[:3], "big"))
        received += len(payload) if head[3] == DATA else 0
    quiet, peer = connect(gw).send(gw.encode("POST", body="hello")), next_peer()
    peer.read_until(b"hello")
    peer.send(frame(HEADERS, 5, 1, OK_BLOCK))
    assert quiet.read_response().status == 200
    stalled.close()


def test_a_long_head_that_must_take_http_2_gets_no_server_skipped(gateway, nginx, certificate):
    own = certificate()
    servers = [nginx(f"ssl_certificate {own.cert}; ssl_certificate_key {own.key};"
                     "return 200 $server_port;", listen="ssl http2") for _ in range(2)]
    gw = gateway(ROOMY | {"upstream": [{"url": f"https://{each.address}", "ca": own.cert} for each in servers]})
    grpc = {"Content-Type": "application/grpc"}
    assert gw.post(headers=grpc | {"X-Long": "~" * 12_000}).status == 502
    assert len({gw.post(headers=grpc | {"X-Long": "a" * 5000}).text for _ in range(2)}) == 2
    assert "reachable again" not in gw.log()


def test_a_long_head_starts_on_no_busy_connection_and_is_joined_only_once_answered(gateway, scripted, connect):
    upstream = scripted()
    gw = gateway(ROOMY | {"upstream": f"h2c://{upstream.address}"})
    asked = []
    for headers in ({"X-Long": "a" * 5000}, {}, {"X-Long": "a" * 5000}):
        client, peer = connect(gw).send(gw.encode(headers=headers)), upstream.accept()
        peer.read(24)
        assert next_request(peer.send(PREFACE[24:])) == 1
        asked.append((client, peer))
    client, peer = asked[0]
    peer.send(frame(HEADERS, 4, 1, OK_BLOCK))
    assert client.read_response(body=False).status == 200
    connect(gw).send(gw.encode())
    assert next_request(peer) == 3
    upstream.drop_connections()


@pytest.mark.parametrize("length, connections", [(6000, 1), (9000, 5)])
def test_large_tokens_share_a_connection_once_one_has_been_answered(gateway, api, connect, length, connections):
    gw = gateway(ROOMY | {"upstream": api.setting | {"http2": True}})
    long = {"Cookie": "a" * length}
    assert [gw.get("/first", headers=long).json()["connections"] for _ in range(3)] == [1] * 3
    clients = [connect(gw).send(gw.encode(target="/hold", headers={"Cookie": "b" * (length - 100)})) for _ in range(5)]
    wait_until(lambda: api.ask()["held"] == 5)
    wait_until(lambda: api.ask()["connections"] == connections + 1)
    api.ask("/release")
    assert [each.read_response().status for each in clients] == [200] * 5


def test_a_reset_is_the_clients_error_only_if_nothing_else_explains_it(gateway, scripted, connect):
    upstream = scripted()
    gw = gateway(ROOMY | {"upstream": f"h2c://{upstream.address}"})
    clients, peer = [connect(gw).send(gw.encode())], upstream.accept()
    peer.read(24)
    assert next_request(peer) == 1
    for stream in (3, 5):
        clients.append(connect(gw).send(gw.encode()))
        assert next_request(peer) == stream
    at_most_two, early_hints = frame(SETTINGS, 0, 0, b"\0\3\0\0\0\2"), frame(HEADERS, 4, 3, b"\x08\x03103")
    peer.send(at_most_two + early_hints + b"".join(frame(RST_STREAM, 0, n, b"\0\0\0\1") for n in (1, 3, 5)))

    def final_status(client):
        return status if (status := client.read_response().status) >= 200 else final_status(client)

    assert [final_status(client) for client in clients] == [400, 502, 502]
