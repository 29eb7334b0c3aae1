"""RFC 9113 section 8, for what an HTTP/2 upstream answers."""

import hpack
import pytest

from harness.http2 import DATA, HEADERS, PREFACE, frame, next_request

OK, EARLY = (":status", "200"), (":status", "103")
LENGTH_2 = ("content-length", "2")

# A list is a block of headers, and bytes are data. The last of each ends the stream.
MALFORMED = {
    "no status": [[("a", "b")]],
    "two statuses": [[OK, OK]],
    "a late status": [[("a", "b"), OK]],
    "a status with a reason": [[(":status", "200 OK")]],
    "an upgrade": [[(":status", "101")], b""],
    "a request's field": [[OK, (":path", "/")]],
    "a line end in a value": [[OK, ("a", "b\r\nc: d")]],
    "a field of the connection": [[OK, ("transfer-encoding", "chunked")]],
    "two lengths": [[OK, LENGTH_2, LENGTH_2], b"ab"],
    "a signed length": [[OK, ("content-length", "+2")], b"ab"],
    "a length and no body": [[OK, LENGTH_2]],
    "a short body": [[OK, LENGTH_2], b"a"],
    "a long body": [[OK, LENGTH_2], b"abc"],
    "a short body before trailers": [[OK, LENGTH_2], b"a", [("a", "b")]],
    "a body after 204": [[(":status", "204")], b"a"],
    "only an interim answer": [[EARLY]],
    "a status in trailers": [[OK], b"a", [OK]],
    "a length in trailers": [[OK], b"ab", [LENGTH_2]],
    "trailers that do not end": [[OK], [("a", "b")], b""],
}
WELL_FORMED = [("HEAD", [[OK, LENGTH_2]], 200), ("GET", [[(":status", "304"), LENGTH_2]], 304),
               ("GET", [[EARLY], [OK, LENGTH_2], b"a", b"b", [("a", "b")]], 200)]


def encode(stream, parts):
    frames = b""
    for number, part in enumerate(parts, 1):
        end = int(number == len(parts))
        if isinstance(part, bytes):
            frames += frame(DATA, end, stream, part)
        else:
            frames += frame(HEADERS, 4 | end, stream, hpack.Encoder().encode(part))
    return frames


def final_status(client, body=True):
    """None if the response is cut short."""
    try:
        status = client.read_response(body).status
    except EOFError:
        return None
    return status if status >= 200 else final_status(client, body)


@pytest.mark.threads
def test_a_malformed_answer_ends_its_stream_alone(gateway, scripted, connect):
    upstream = scripted()
    gw = gateway({"upstream": f"h2c://{upstream.address}", "workers": 1, "tiers": {"any": {}}})
    bystander = connect(gw).send(gw.encode("POST"))
    peer = upstream.accept()
    peer.read(24)
    first = next_request(peer.send(PREFACE[24:]))

    for name, parts in MALFORMED.items():
        client = connect(gw).send(gw.encode("POST"))
        peer.send(encode(next_request(peer), parts))
        assert final_status(client) in (502, 204, None), name
    for method, parts, status in WELL_FORMED:
        client = connect(gw).send(gw.encode(method))
        peer.send(encode(next_request(peer), parts))
        assert final_status(client, body=method != "HEAD") == status

    peer.send(encode(first, [[OK], b"whole"]))
    assert bystander.read_response().body == b"whole" and upstream.connections == 1
