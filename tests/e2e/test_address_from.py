"""`address_from`: only a trusted proxy names the client, and only in the one place that is configured."""

import os
import socket
import ssl
import struct
import subprocess

import pytest

from harness import Client, Connection, Process, free_port, wait_until
from harness.budgets import budget, hourly, one_tier, problem

HAPROXY = """
defaults
    mode tcp
    timeout connect 20s
    timeout client 20s
    timeout server 20s
    timeout check 20s
listen front
    bind 127.0.0.1:{port} {bind}
    option httpchk GET {probe}
    option log-health-checks
    log stdout format raw daemon
    server weir 127.0.0.1:{behind} {send} check inter 100ms rise 1 fall 1000 {check}
"""


@pytest.fixture
def haproxy(supervise, new_folder):
    """A TCP balancer that has found the gateway healthy."""
    def start(gw, send, bind="", check="", probe="/_weir/readyz"):
        folder, port = new_folder("haproxy"), free_port()
        (folder / "haproxy.cfg").write_text(
            HAPROXY.format(port=port, behind=gw.port, send=send, bind=bind, check=check, probe=probe))
        front = supervise(Process(folder, ["haproxy", "-db", "-f", "haproxy.cfg"], port,
                                  {"PATH": f"{os.environ['PATH']}:/usr/sbin"})).start()
        front.wait_for_log("Layer7 check passed")
        return front
    return start


def behind(source, **settings):
    return one_tier({"address_from": source, "trusted_proxies": ["127.0.0.1", "10.0.0.0/8"], **settings},
                    hour=hourly(50))


def told(upstream):
    return upstream.requests[-1].headers["X-Forwarded-For"]


def version_2(client, command=0x21, extensions=b""):
    family, code = (socket.AF_INET6, 0x21) if ":" in client else (socket.AF_INET, 0x11)
    body = socket.inet_pton(family, client) * 2 + struct.pack(">HH", 5000, 443) + extensions
    return b"\r\n\r\n\0\r\nQUIT\n" + struct.pack(">BBH", command, code, len(body)) + body


@pytest.mark.parametrize("send", ["send-proxy", "send-proxy-v2"])
def test_each_client_of_haproxy_has_its_own_budget_whatever_it_claims(gateway, haproxy, upstream, send):
    front = haproxy(gateway(behind("proxy-protocol")), send)
    forged = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "https", "X-Real-IP": "192.0.2.1"}
    for client in "127.0.0.5", "127.0.0.6", "127.0.0.1":
        assert [budget(front.get(source=client, headers=headers))[1] for headers in ({}, forged)] == [49, 48]
        seen = upstream.requests[-1].headers
        assert (told(upstream), seen["X-Forwarded-Proto"], "X-Real-IP" in seen) == (client, "http", False)
    with Connection.to(front.port, "127.0.0.7") as twice:
        assert twice.send(b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n" + front.encode()).read_response().status == 400


@pytest.mark.parametrize("send", ["send-proxy", "send-proxy-v2"])
def test_the_header_comes_before_tls_and_http2(secure_gateway, haproxy, upstream, send):
    front = haproxy(secure_gateway(behind("proxy-protocol")), send, check="check-ssl verify none")
    for version, number in ("--http2", "2"), ("--http1.1", "1.1"):
        done = subprocess.run(["curl", "-sk", version, "--interface", "127.0.0.5", "-o", "/dev/null", "-w",
                               "%{http_version} %{http_code}", f"https://127.0.0.1:{front.port}/"],
                              capture_output=True, text=True)
        assert (done.stdout, told(upstream)) == (f"{number} 200", "127.0.0.5")


def test_a_balancer_may_end_tls_and_check_the_api_itself(gateway, haproxy, upstream, certificate, tmp_path):
    own = certificate().setting
    (tmp_path / "both.pem").write_text(open(own["cert"]).read() + open(own["key"]).read())
    gw = gateway(behind("proxy-protocol", routes=[{"match": "/health", "exempt": True}]))
    front = haproxy(gw, "send-proxy-v2-ssl", bind=f"ssl crt {tmp_path}/both.pem", probe="/health")
    assert front.get("/mine", source="127.0.0.5", tls=ssl._create_unverified_context()).status == 200
    assert {(request.target, request.headers["X-Forwarded-For"], request.headers["X-Forwarded-Proto"])
            for request in upstream.requests} == {("/health", "127.0.0.1", "http"), ("/mine", "127.0.0.5", "https")}


def test_a_header_may_come_in_any_pieces(gateway, connect, upstream):
    gw = gateway(behind("proxy-protocol"))
    for header, client in [(b"PROXY TCP6 2001:db8::1 ::1 5000 443\r\n", "2001:db8::1"),
                           (b"PROXY UNKNOWN\r\n", "127.0.0.1"),
                           (version_2("2001:db8::2", extensions=b"\xea\0\2ab"), "2001:db8::2"),
                           (version_2("192.0.2.1", command=0x20), "127.0.0.1")]:
        for connection in connect(gw).send(header + gw.encode()), connect(gw).trickle(header + b"P").send(
                gw.encode("OST")):
            assert (connection.read_response().status, told(upstream)) == (200, client)
    long = version_2("192.0.2.1", extensions=b"\4" + struct.pack(">H", 65000) + bytes(65000))
    assert (connect(gw).send(long + gw.encode()).read_response().status, told(upstream)) == (200, "192.0.2.1")
    direct = connect(gw, source="127.0.0.5").trickle(gw.encode("PROPFIND"))
    assert (direct.read_response().status, upstream.requests[-1].method) == (200, "PROPFIND")


@pytest.mark.parametrize("source, headers, hint", [
    ("127.0.0.5", [b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n", version_2("192.0.2.1")], "add it to trusted_proxies"),
    ("127.0.0.1", [b"PROXY TCP4 192.0.2 192.0.2.2 1 2\r\n", b"PROXY TCP4 192.0.2.1\r\n", b"PROXY " + b"x" * 200,
                   version_2("192.0.2.1", command=0x31)], "is malformed"),
])
def test_an_untrusted_or_malformed_header_ends_the_connection(gateway, connect, upstream, source, headers, hint):
    gw = gateway(behind("proxy-protocol"))
    for header in headers:
        assert connect(gw, source=source).send(header + gw.encode()).read_to_end() == b""
    gw.wait_for_log(hint)
    assert not upstream.requests


def test_without_a_header_a_balancer_gets_only_probes_until_a_reload(gateway):
    gw = gateway(behind("proxy-protocol"))
    assert [gw.get(path).status for path in ("/_weir/healthz", "/_weir/readyz")] == [200, 200]
    assert "PROXY header" in problem(gw.get(), 400)["detail"]
    gw.wait_for_log("sends no PROXY header")
    gw.reload(behind("x-forwarded-for"))
    assert gw.get().status == 200


@pytest.mark.parametrize("header", [b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n", version_2("192.0.2.1")], ids=["1", "2"])
def test_the_log_names_the_setting_that_a_balancer_needs(gateway, connect, header):
    gw = gateway()
    assert connect(gw).send(header + gw.encode()).read_response().status >= 400
    gw.wait_for_log("address_from: proxy-protocol")


def test_forwarded_is_read_from_its_end(gateway, upstream):
    gw = gateway(behind("forwarded"))
    for values, client in [
        (["for=192.0.2.1"], "192.0.2.1"),
        (['by=_a;For="[2001:db8::1]:4711"'], "2001:db8::1"),
        (['for="192.0.2.1:_hidden"'], "192.0.2.1"),
        (["for=192.0.2.9, for=192.0.2.1", "for=10.0.0.1"], "192.0.2.1"),
        (['for=192.0.2.9;x="open, for=192.0.2.1'], "192.0.2.1"),
        (['host="a,for=192.0.2.9;for=192.0.2.9";for=192.0.2.1'], "192.0.2.1"),
        (["for=192.0.2.9, for=unknown, for=10.0.0.1"], "10.0.0.1"),
        (["for=192.0.2.9, proto=http"], None),
    ]:
        gw.get(headers=[("X-Forwarded-For", "192.0.2.9")] + [("Forwarded", value) for value in values])
        assert told(upstream) == (f"{client}, 127.0.0.1" if client else "127.0.0.1"), values
    assert budget(gw.get(headers={"Forwarded": "for=192.0.2.1;proto=https"}))[1] == 44
    assert upstream.requests[-1].headers["X-Forwarded-Proto"] == "https"


def test_a_named_header_is_believed_only_as_the_proxy_spells_it(gateway, upstream):
    gw = gateway(behind("header:CF-Connecting-IP"))
    headers = {"cf-connecting-ip": "192.0.2.1", "CF_Connecting_IP": "192.0.2.9", "X-Forwarded-For": "192.0.2.9"}
    assert [budget(gw.get(headers=headers | {"cf-connecting-ip": client}))[1]
            for client in ("192.0.2.2", "192.0.2.1", "192.0.2.1")] == [49, 49, 48]
    assert told(upstream) == "192.0.2.1, 127.0.0.1" and "192.0.2.9" not in str(upstream.requests[-1].headers.items())
    gw.get(source="127.0.0.5", headers=headers)
    assert told(upstream) == "127.0.0.5" and "192.0.2." not in str(upstream.requests[-1].headers.items())
    gw.get(headers={"CF-Connecting-IP": "2001:db8:0:0:0:0:0:1:46532"})
    assert told(upstream) == "2001:db8::1, 127.0.0.1"


@pytest.mark.parametrize("source, name, form", [("forwarded", "Forwarded", "for={}"), ("header:X-Who", "X-Who", "{}"),
                                                ("proxy-protocol", "X-Forwarded-For", "{}")])
def test_forward_auth_reads_the_same_place(gateway, source, name, form):
    asker = Client(free_port(), {"X-Forwarded-Uri": "/", "X-Forwarded-For": "192.0.2.9"})
    gateway(behind(source, decisions=asker.address))
    for peer in "127.0.0.1", "127.0.0.5":
        assert [budget(asker.get("/forward-auth", source=peer, headers={name: form.format(client)}))[1]
                for client in ("192.0.2.1", "192.0.2.2")] == [49 if peer == "127.0.0.1" else 48] * 2


def test_with_no_trusted_proxy_nobody_is_believed_and_weir_says_so(gateway, upstream):
    gw = gateway({"address_from": "forwarded"})
    gw.get(headers={"Forwarded": "for=192.0.2.1"})
    assert told(upstream) == "127.0.0.1"
    assert "trusted_proxies is empty" in gw.cli("check").stdout
    wait_until(lambda: "trusted_proxies is empty" in gw.log(), "the warning")
    gw.configure({"address_from": "x-real-ip"})
    assert "header:NAME" in gw.cli("check", status=2).stderr
