"""However far a response inflates, the gateway holds little of it at a time."""

import gzip
import hashlib
import time
import zlib

import pytest

from harness import Reply
from harness.http2 import Http2Client
from harness.http2_api import Http2Api
from heap import probe_heap

MIB = 1 << 20
STEP = 254  # how much of a compressed body is inflated at a time
SECRET = "sk-provider-0123456789abcdef"
LENDING = {"set_headers": {"Authorization": f"Bearer {SECRET}"}}
EVENT = b'data: {"choices":[{"delta":{"content":"' + b"a" * 8000 + b'"}}]}\n\n'


def digest(data):
    return hashlib.sha256(data).hexdigest()


def warm(connect, gw):
    """A connection to a gateway that has allocated all that it needs at rest."""
    assert gw.start().get("/_weir/readyz").status == gw.admin.get("/v1/status").status == 200
    return connect(gw)


def read_with_little_memory(heap, client, request):
    """The heap is measured after each chunk."""
    before, most, chunks = heap.bytes, 0, []
    assert client.send(request).read_response(body=False).status == 200
    while chunk := client.read_chunk():
        most = max(most, heap.bytes)
        chunks.append(chunk)
    assert most - before < 8 * MIB
    return b"".join(chunks)


@pytest.mark.parametrize("framing", ["chunks", *(pytest.param(each, marks=pytest.mark.slow)
                                                 for each in ("length", "close"))])
def test_a_body_that_is_searched_for_secrets(gateway, scripted, connect, framing):
    packed = gzip.compress(bytes(32 * MIB) + SECRET.encode())
    rest = {"length": b"Content-Length: %d\r\n\r\n%s" % (len(packed), packed), "close": b"\r\n" + packed,
            "chunks": b"Transfer-Encoding: chunked\r\n\r\n%x;%s\r\n%s\r\n0\r\n\r\n" % (len(packed), b"e" * 500, packed)}
    upstream = scripted(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n" + rest[framing])
    gw = gateway({"upstream": {"url": upstream.url} | LENDING, "auth": "optional"}, start=False)
    heap = probe_heap(gw)
    body = read_with_little_memory(heap, warm(connect, gw), gw.encode())
    assert digest(body) == digest(bytes(32 * MIB) + b"*" * len(SECRET))


def test_the_same_over_http_2_on_both_sides(gateway, supervise, new_folder, connect):
    api = supervise(Http2Api(new_folder("api"))).start()
    (api.folder / "zeroes").write_bytes(gzip.compress(bytes(32 * MIB)))
    (api.folder / "digits").write_bytes(gzip.compress(digits := b" ".join(b"%d" % n for n in range(150_000))))
    gw = gateway({"upstream": api.setting | LENDING, "auth": "optional"}, start=False)
    heap = probe_heap(gw)
    client = Http2Client(warm(connect, gw))
    before, stalled = heap.bytes, client.start("/file/zeroes")
    client.unread.add(stalled)
    assert client.pump_until(lambda: stalled in client.responses and client.responses[stalled].body)
    assert digest(client.response(client.start("/file/digits")).body) == digest(digits)  # more than one window
    assert heap.bytes - before < 8 * MIB


def test_a_models_stream_that_is_edited(gateway, upstream, connect):
    events = EVENT * 3000 + b"data: [DONE]\n\n"
    headers = {"Content-Type": "text/event-stream", "Content-Encoding": "gzip"}
    upstream.answer(Reply(body=gzip.compress(events), headers=headers))
    gw = gateway({"llm": "openai", "tiers": {"only": {"tokens": {"fixed_window": "100000/year", "counts": "tokens"}}}},
                 start=False)
    heap = probe_heap(gw)
    asked = {"model": "big", "messages": [], "max_tokens": 50, "stream": True}
    request = gw.encode("POST", "/v1/chat/completions", json=asked)
    assert digest(read_with_little_memory(heap, warm(connect, gw), request)) == digest(events)


@pytest.mark.slow
def test_a_client_that_pauses_with_little_left_to_take_is_not_the_upstreams_silence(gateway, scripted, connect):
    packed = gzip.compress(bytes(MIB))
    head = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(packed)
    gw = gateway({"upstream": {"url": scripted(head + packed).url} | LENDING, "auth": "optional",
                  "timeouts": {"response": "3s"}})
    client = Http2Client(connect(gw))
    client.unread.add(stream := client.start())
    assert client.pump_until(lambda: stream in client.responses)
    taken = len(zlib.decompressobj(31).decompress(packed[:STEP])) - 10_000
    client.h2.increment_flow_control_window(taken - 65_535, stream)
    assert client.pump_until(lambda: len(client.responses[stream].body) == taken)
    time.sleep(3.5)
    client.h2.increment_flow_control_window(MIB, stream)
    assert digest(client.response(stream).body) == digest(bytes(MIB))
