"""What RFC 9113 asks of a server, frame by frame."""

import signal
import socket
import struct
import time

import hpack
from h2.errors import ErrorCodes as Error

from harness.http2 import (CONTINUATION, DATA, GET_BLOCK, GOAWAY, HEADERS, PING, PREFACE, PRIORITY, PUSH_PROMISE,
                           RST_STREAM, SETTINGS, WINDOW_UPDATE, frame)

ACK = END_STREAM = 1
END_HEADERS, PADDED, WHOLE = 4, 8, 5
METHOD, SCHEME, AUTHORITY, PATH = GET = [(":method", "GET"), (":scheme", "http"), (":authority", "a"), (":path", "/")]


def head(*fields, flags=WHOLE, stream=1):
    return frame(HEADERS, flags, stream, hpack.Encoder().encode(fields))


def post(*fields):
    return head((":method", "POST"), *GET[1:], *fields, flags=END_HEADERS)


def setting(name, value):
    return frame(SETTINGS, 0, 0, struct.pack(">HI", name, value))


def frames(connection):
    source = connection.socket.makefile("rb")
    while header := source.read(9):
        yield *struct.unpack(">BBI", header[3:]), source.read(int.from_bytes(header[:3]))


def outcome(connection):
    """The first status, reset or end of the connection."""
    for kind, _flags, _stream, payload in frames(connection):
        if kind == HEADERS:
            return int(dict(hpack.Decoder().decode(payload))[":status"])
        if kind in (RST_STREAM, GOAWAY):
            return kind, Error(int.from_bytes(payload[4:8] if kind == GOAWAY else payload))
    return None


ENDS, MALFORMED = (GOAWAY, Error.PROTOCOL_ERROR), (RST_STREAM, Error.PROTOCOL_ERROR)
CASES = {
    "4.1 an unknown frame": (frame(0x40, 0, 0, b"x") + head(*GET), 200),
    "4.2 a frame that is too large": (post() + frame(DATA, 0, 1, bytes(16385)), (GOAWAY, Error.FRAME_SIZE_ERROR)),
    "4.3 a block that cannot be decoded": (frame(HEADERS, WHOLE, 1, b"\x80"), (GOAWAY, Error.COMPRESSION_ERROR)),
    "4.3 a frame inside a block": (head(*GET, flags=0) + frame(PING, 0, 0, bytes(8)), ENDS),
    "4.3 a block in pieces": (frame(HEADERS, END_STREAM, 1, GET_BLOCK[:4]) + frame(CONTINUATION, 0, 1) +
                              frame(CONTINUATION, END_HEADERS, 1, GET_BLOCK[4:]), 200),
    "5.1 data on an idle stream": (frame(DATA, 0, 1, b"x"), ENDS),
    "5.1 data after the end": (head(*GET) + frame(DATA, 0, 1, b"x"), (GOAWAY, Error.STREAM_CLOSED)),
    "5.1.1 an even stream": (head(*GET, stream=2), ENDS),
    "5.1.2 too many streams": (b"".join(frame(HEADERS, END_HEADERS, n, GET_BLOCK) for n in range(1, 259, 2)),
                               (RST_STREAM, Error.REFUSED_STREAM)),
    "5.3.2 a priority": (frame(PRIORITY, 0, 1, bytes(5)) + head(*GET), 200),
    "6.1 padding": (post(("content-length", "1")) + frame(DATA, PADDED | END_STREAM, 1, b"\2x\0\0"), 200),
    "6.1 more padding than data": (post() + frame(DATA, PADDED, 1, b"\5x"), ENDS),
    "6.5.2 an unknown setting": (setting(0xff, 1) + head(*GET), 200),
    "6.5.2 a window that is too large": (setting(4, 1 << 31), (GOAWAY, Error.FLOW_CONTROL_ERROR)),
    "6.9 an empty window update": (frame(WINDOW_UPDATE, 0, 0, bytes(4)), ENDS),
    "8.1 trailers that do not end": (post() + head(("a", "b"), flags=END_HEADERS), MALFORMED),
    "8.1.1 less than the length": (post(("content-length", "2")) + frame(DATA, END_STREAM, 1, b"x"), MALFORMED),
    "8.1.1 more than the length": (post(("content-length", "1")) + frame(DATA, 0, 1, b"xy"), MALFORMED),
    "8.2.1 a capital in a name": (head(*GET, ("A", "b")), MALFORMED),
    "8.2.1 a colon in a name": (head(*GET, ("a:b", "c")), MALFORMED),
    "8.2.1 an empty name": (head(*GET, ("", "c")), MALFORMED),
    "8.2.1 a blank before a value": (head(*GET, ("a", " b")), MALFORMED),
    "8.2.2 a field of the connection": (head(*GET, ("keep-alive", "1")), MALFORMED),
    "8.2.2 TE": (head(*GET, ("te", "gzip")), MALFORMED),
    "8.3 a late pseudo-field": (head(*GET[:3], ("a", "b"), PATH), MALFORMED),
    "8.3 a repeated pseudo-field": (head(*GET, PATH), MALFORMED),
    "8.3.1 no scheme": (head(METHOD, AUTHORITY, PATH), MALFORMED),
    "8.3.1 Host in place of the authority": (head(METHOD, SCHEME, PATH, ("host", "a")), 200),
    "8.3.1 a user in the authority": (head(METHOD, SCHEME, (":authority", "u@a"), PATH), 400),
    "8.3.1 a URL for a path": (head(*GET[:3], (":path", "http://b/")), MALFORMED),
    "8.3.1 the same in another scheme": (head(METHOD, (":scheme", "x"), AUTHORITY, (":path", "http://b/")), MALFORMED),
    "8.4 a promise from a client": (post() + frame(PUSH_PROMISE, END_HEADERS, 1, b"\0\0\0\2" + GET_BLOCK), ENDS),
    "8.5 CONNECT": (head((":method", "CONNECT"), (":authority", "a:1"), flags=END_HEADERS), 501),
}


def test_each_case_ends_as_the_rfc_says(gateway, connect):
    gw = gateway({"tiers": {"any": {"second": {"token_bucket": "1000/s"}}}})
    assert {name: outcome(connect(gw).send(PREFACE + sent)) for name, (sent, _) in CASES.items()} == {
        name: expected for name, (_, expected) in CASES.items()}


def test_a_request_from_far_away_that_crosses_the_first_goaway_is_served(gateway, connect):
    gw = gateway()
    client = connect(gw).send(PREFACE)
    arriving = frames(client)
    next(each for each in arriving if each[0] == WINDOW_UPDATE)
    gw.signal(signal.SIGTERM)
    warning, ping = next(arriving), next(arriving)
    assert (warning, ping[0]) == ((GOAWAY, 0, 0, struct.pack(">II", 2**31 - 1, 0)), PING)
    time.sleep(0.3)
    client.send(head(*GET) + frame(PING, ACK, 0, ping[3]))
    rest = list(arriving)
    assert (GOAWAY, 0, 0, struct.pack(">II", 1, 0)) in rest and (DATA, END_STREAM, 1, b"ok") in rest


def test_a_field_that_is_never_to_be_indexed_is_passed_on_so(gateway, scripted, connect):
    def secrets(arriving, decoder):
        block = next(payload for kind, _, _, payload in arriving if kind == HEADERS)
        return {field[0] for field in decoder.decode(block) if not field.indexable} & {"x-a", "x-b", "x-c", "x-open"}

    upstream, secret, public = scripted(), hpack.NeverIndexedHeaderTuple, ("x-open", "1")
    client = connect(gateway({"upstream": f"h2c://{upstream.address}"}))
    client.send(PREFACE + head(*GET, secret("x-a", "1"), public))
    peer = upstream.accept()
    peer.socket.recv(24, socket.MSG_WAITALL)
    assert secrets(frames(peer), hpack.Decoder()) == {"x-a"}
    arriving, decoder = frames(client), hpack.Decoder()
    peer.send(PREFACE[24:] + head((":status", "200"), secret("x-b", "1"), public, flags=END_HEADERS))
    assert secrets(arriving, decoder) == {"x-b"}
    peer.send(head(secret("x-c", "1"), public))
    assert secrets(arriving, decoder) == {"x-c"}
