"""TLS binds both ends: to the protocol that ALPN chose, and to the alert that says a response is whole."""

import contextlib

import pytest

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"


@pytest.mark.parametrize("alert", [True, False])
def test_a_body_that_ends_with_its_connection_is_whole_only_after_close_notify(gateway, scripted, certificate, alert):
    def answer(connection):
        api.requests.append(connection.read_request())
        connection.send("HTTP/1.1 200 OK\r\n\r\npaid 10")
        if alert:
            with contextlib.suppress(OSError):
                connection.socket.unwrap()

    own = certificate()
    api = scripted(answer, tls=own.server())
    gw = gateway({"upstream": {"url": api.url, "ca": own.cert}})
    payment = {"key": gw.issue_key(), "headers": {"Idempotency-Key": "k"}, "body": "10"}
    if alert:
        assert [gw.post(**payment).text for _ in range(2)] == ["paid 10"] * 2
    else:
        with pytest.raises(EOFError):
            gw.post(**payment)
        assert gw.post(**payment).status == 410
        gw.wait_for_log("close_notify")
    assert len(api.requests) == 1


def test_http1_after_alpn_chose_h2_ends_the_connection(secure_gateway, upstream, connect):
    gw = secure_gateway()
    client = connect(gw, tls=gw.certificate.client("h2")).send(gw.encode(headers={"Connection": "close"}))
    assert b"HTTP/1.1" not in client.read_to_end()
    assert upstream.requests == []


def test_http2_after_alpn_chose_http1_is_refused(secure_gateway, connect):
    gw = secure_gateway()
    client = connect(gw, tls=gw.certificate.client("http/1.1")).send(PREFACE)
    assert client.read(12) == b"HTTP/1.1 505"
