"""Which protocol an https:// upstream is spoken to in."""

import asyncio
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import h2.config
import h2.connection
import hpack
import pytest
import websockets

from harness import free_port
from harness.budgets import problem
from harness.http2 import HEADERS, PREFACE, frame, next_request
from harness.process import Process

ROOMY = {"tiers": {"any": {"hour": {"sliding_window": "1000000/h"}}}, "workers": 1}

NODE = """
const fs = require("fs"), http2 = require("http2"), [port, cert, key, options] = process.argv.slice(1);
http2.createSecureServer({cert: fs.readFileSync(cert), key: fs.readFileSync(key), ...JSON.parse(options)},
    (request, response) => {
        if (request.url === "/old" && request.stream)
            request.stream.on("error", () => {}).close(http2.constants.NGHTTP2_HTTP_1_1_REQUIRED);
        else
            request.resume().on("end", () => setTimeout(() => response.end(request.httpVersion), 5));
    }).listen(Number(port), "127.0.0.1");
"""

CADDY = """{{
    admin off
    auto_https off
    servers {{
        protocols h1 h2
    }}
}}
https://:{port} {{
    bind 127.0.0.1
    tls {own.cert} {own.key}
    reverse_proxy /socket 127.0.0.1:{echo_port}
    respond /protocol {{http.request.proto}}
    respond /port {{http.request.remote.port}}
}}
"""


def load(gw, count, *flags):
    report = subprocess.run(["h2load", f"-n{count}", *flags, gw.url], capture_output=True, text=True, check=True).stdout
    assert f"{count} 2xx" in report


@pytest.fixture
def before_nginx(gateway, nginx, certificate):
    """A gateway whose nginx answers with the protocol and the number of the connection."""
    def start(listen="ssl http2", server="", **settings):
        own = certificate()
        origin = nginx(f"ssl_certificate {own.cert}; ssl_certificate_key {own.key}; {server}"
                       "location / { return 200 '$server_protocol $connection'; }"
                       "location /put/ { create_full_put_path on; }", listen=listen)
        return gateway({**ROOMY, "upstream": {"url": f"https://{origin.address}", "ca": own.cert, **settings}})
    return start


@pytest.mark.parametrize("listen, settings, protocol", [
    ("ssl http2", {}, "HTTP/2.0"), ("ssl", {}, "HTTP/1.1"), ("ssl http2", {"http2": False}, "HTTP/1.1")])
def test_the_first_handshake_settles_the_protocol(before_nginx, listen, settings, protocol):
    gw = before_nginx(listen, **settings)
    first = gw.get().body.decode()
    assert first.split()[0] == protocol
    assert gw.post(body="x").body.decode() == first
    load(gw, 300, "-c1", "-m100")


def test_a_burst_shares_one_handshake(before_nginx):
    gw = before_nginx()
    load(gw, 50, "-c1", "-m50")
    connection = int(gw.get().body.split()[1])
    gw.reload()  # which retires the connections that `ca` vouched for
    assert int(gw.get().body.split()[1]) == connection + 1


def test_nothing_fails_when_connections_are_retired_often(before_nginx):
    gw, large = before_nginx(server="keepalive_requests 20;"), os.urandom(300_000)
    with ThreadPoolExecutor(3) as pool:
        uploads = [pool.submit(gw.request, "PUT", f"/put/{number}", body=large) for number in range(20)]
        load(gw, 1000, "-c1", "-m40")
    assert [upload.result().status for upload in uploads] == [201] * 20


def test_a_field_too_long_for_the_server_costs_nobody_else_their_connection(before_nginx):
    gw = before_nginx()
    first = gw.get().body
    assert gw.get(headers={"Cookie": "a=" + "~" * 12_000}).status == 400
    assert gw.get("/" + "~" * 12_000).status == 414
    assert gw.get().body == first


def test_fields_that_only_http_1_allows_do_not_cost_the_response(before_nginx):
    gw = before_nginx(server="add_header Connection keep-alive; add_header Upgrade h2; add_header Policy 'a; ';")
    response = gw.post(body="x")
    assert response.body.startswith(b"HTTP/2.0") and response.headers["Policy"] == "a;"
    assert "Upgrade" not in response.headers
    load(gw, 2)


def test_pace_speaks_http_2_too(pace, nginx, certificate):
    own, large = certificate(), os.urandom(300_000)
    api = nginx(f"ssl_certificate {own.cert}; ssl_certificate_key {own.key};"
                "location = /who { return 200 '$server_protocol $http_host'; }", listen="ssl http2")
    proxy = pace("--cacert", own.cert, url=f"https://{api.address}")
    assert proxy.get("/who").text == f"HTTP/2.0 {api.address}"
    assert proxy.request("PUT", "/large", body=large).status == 201
    assert proxy.get("/large").body == large


def test_a_last_attempt_trusts_no_idle_connection(gateway, scripted, certificate, connect):
    own = certificate()
    context = own.server()
    context.set_alpn_protocols(["h2"])
    upstream = scripted(tls=context)
    gw = gateway({**ROOMY, "upstream": {"url": upstream.url, "ca": own.cert}})

    def next_peer():
        peer = upstream.accept()
        peer.read(24)
        assert next_request(peer.send(PREFACE[24:])) == 1
        return peer

    def answer(client, peer):
        peer.send(frame(HEADERS, 5, 1, hpack.Encoder().encode([(":status", "204")])))
        assert client.read_response().status == 204

    # A body of unknown length starts on no connection that is busy, so there are two.
    upload = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
    pairs = [(connect(gw).send(upload), next_peer()) for _ in range(2)]
    for pair in pairs:
        answer(*pair)
    client, first = connect(gw).send(gw.encode()), pairs[0][1]
    next_request(first)
    first.close()
    answer(client, next_peer())


@pytest.fixture
def before_node(gateway, certificate, supervise, tmp_path):
    def start(**options):
        own, port = certificate(), free_port()
        supervise(Process(tmp_path, ["node", "-e", NODE, port, own.cert, own.key, json.dumps(options)], port)).start()
        return gateway({**ROOMY, "upstream": {"url": f"https://127.0.0.1:{port}", "ca": own.cert}})
    return start


def test_a_server_that_demands_http_1_gets_it(before_node):
    gw = before_node(allowHTTP1=True)
    assert [gw.post(path, body="x").body for path in ("/", "/old")] == [b"2.0", b"1.1"]


def test_a_server_that_allows_few_streams_and_no_http_1_serves_a_burst(before_node):
    gw = before_node(settings={"maxConcurrentStreams": 5})
    load(gw, 200, "-c1", "-m40")
    assert gw.post(body=os.urandom(200_000)).body == b"2.0"


def test_a_download_gets_a_wider_window(gateway, scripted, certificate, connect):
    own = certificate()
    context = own.server()
    context.set_alpn_protocols(["h2"])
    upstream = scripted(tls=context)
    gw = gateway({"upstream": {"url": upstream.url, "ca": own.cert}})
    client = connect(gw).send(gw.encode())
    peer, server = upstream.accept(), h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))

    def talk_until(condition):
        peer.send(server.data_to_send())
        while not condition():
            data = peer.socket.recv(1 << 16)
            assert data
            server.receive_data(data)

    server.initiate_connection()
    talk_until(lambda: server.open_inbound_streams)
    assert server.local_flow_control_window(1) == 128 << 10
    server.send_headers(1, [(":status", "200"), ("content-length", "9000000")])
    for _ in range(8):
        server.send_data(1, bytes(16 << 10))
    peer.send(server.data_to_send())
    client.read_response(body=False)
    client.read(128 << 10)
    talk_until(lambda: server.local_flow_control_window(1) > 512 << 10)


@pytest.fixture
def before_caddy(gateway, certificate, supervise, tmp_path):
    """A gateway, and the port to which its Caddy passes /socket on."""
    own, port, echo_port = certificate(), free_port(), free_port()
    (tmp_path / "Caddyfile").write_text(CADDY.format(port=port, own=own, echo_port=echo_port))
    homes = dict.fromkeys(["HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"], str(tmp_path))
    supervise(Process(tmp_path, ["caddy", "run", "--config", tmp_path / "Caddyfile"], port, homes)).start()
    return gateway({**ROOMY, "upstream": {"url": f"https://localhost:{port}", "ca": own.cert}}), echo_port


def test_a_request_that_the_server_finds_malformed_is_the_callers_error(before_caddy):
    gw, _ = before_caddy
    connection = int(gw.get("/port").text)
    for response in (gw.get("/a%zz"), gw.get("/100%"), gw.post("/%a", body="x")):
        assert "malformed" in problem(response, 400)["detail"]
    assert int(gw.get("/port").text) == connection
    assert not gw.records(level="warning")


def test_a_websocket_takes_http_1_beside_http_2(before_caddy):
    gw, echo_port = before_caddy

    async def echo(peer):
        await peer.send(await peer.recv())

    async def talk():
        async with websockets.serve(echo, "127.0.0.1", echo_port):
            async with websockets.connect(f"ws://{gw.address}/socket") as client:
                await client.send("hello")
                return await client.recv()

    assert gw.get("/protocol").body == b"HTTP/2.0"
    assert asyncio.run(talk()) == "hello"
    assert gw.get("/protocol").body == b"HTTP/2.0"
