"""A request that only looks like an override or a respelling spends no budget but its own."""

import gzip
import json
import random
import zlib

import pytest

from harness.budgets import hourly, one_tier, problem, remaining

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}
CHUNKED = {"Transfer-Encoding": "chunked"}
GZIP = {"Content-Encoding": "gzip"}
OVERRIDE = b'Content-Disposition: form-data; name="_method"\r\n\r\nDELETE'


@pytest.fixture
def gw(gateway):
    return gateway(one_tier({"routes": [{"match": "DELETE /items", "limits": {"delete": hourly(100)}}]},
                            hour=hourly(1000)))


def overrides(gw, headers, body):
    response = gw.post("/items", headers=headers, body=body)
    assert response.status == 200
    return "delete" in remaining(response)


def chunks(body, size):
    pieces = [body[at:at + size] for at in range(0, len(body), size)]
    return b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces + [b""])


@pytest.mark.parametrize("coding, compress", [
    ("gzip", gzip.compress), ("deflate", zlib.compress), ("deflate", lambda body: zlib.compress(body)[2:-4]),
    ("X-GZIP", lambda body: gzip.compress(body[:-3]) + gzip.compress(body[-3:]))])
def test_a_compressed_body_overrides_only_if_it_says_so(gw, upstream, coding, compress):
    rows = json.dumps({"rows": [random.Random(row).random() for row in range(20_000)]}).encode()
    for kind, body, expected in [
            (JSON, b'{"a": 1}', False), (FORM, b"a=1", False), (JSON, rows, False),
            (FORM, b"a=" + b"x" * 500_000, False),
            (JSON, b'{"_method": "DELETE"}', True), (FORM, b"a=1&_method=DELETE", True),
            (FORM, b"a=" + b"x" * 60_000 + b"&_method=DELETE", True), (FORM, b"_method=DELETE&a=" + rows, True)]:
        headers, sent = kind | {"Content-Encoding": coding}, compress(body)
        assert overrides(gw, headers, sent) == expected, body[:30]
        assert overrides(gw, headers | CHUNKED, chunks(sent, 1 + len(sent) // 50)) == expected, body[:30]
        assert [request.body for request in upstream.requests[-2:]] == [sent, sent]


def test_compression_hides_no_override(gw, upstream):
    for body in [b"a=" + b"x" * 80_000 + b"&_method=DELETE", b"a=" + b"x" * 20_000_000]:
        assert "_method" in problem(gw.post("/items", headers=FORM | GZIP, body=gzip.compress(body)), 400)["detail"]
    assert upstream.requests == []
    packed = gzip.compress(b"a=1")
    with_file_name = packed[:3] + b"\x08" + packed[4:10] + b"&_method=DELETE&\0" + packed[10:]
    for coding, body in [("gzip", b"_method=DELETE"), ("gzip", with_file_name), ("br", b"unread"),
                         ("gzip, gzip", gzip.compress(gzip.compress(b"_method=DELETE")))]:
        assert overrides(gw, FORM | {"Content-Encoding": coding}, body), body


@pytest.mark.parametrize("kind", ["application/json", "application/vnd.api+json; charset=utf-8"])
def test_chunked_json_is_charged_for_its_override(gw, kind):
    headers = {"Content-Type": kind} | CHUNKED
    for size in [1, 1000]:
        assert overrides(gw, headers, chunks(b'{"a": {"b": ["}"]}, "_method": "DELETE"}', size))
        assert not overrides(gw, headers, chunks(b'{"a": {"_method": "DELETE"}}', size))


@pytest.mark.parametrize("kind, start", [("application/json", b'{"a": 1}'), ("application/json", b"[1,"),
                                         ("application/x-ndjson", b""), ("application/json-seq", b"")])
def test_a_stream_is_judged_before_it_ends(gateway, connect, kind, start):
    gw = gateway(one_tier({"routes": [{"match": "DELETE /items", "limits": {"delete": hourly(1)}}]}, hour=hourly(1)))
    assert gw.get("/").status == 200
    unfinished = gw.encode("POST", "/items", headers={"Content-Type": kind} | CHUNKED, body=chunks(start, 100))
    assert connect(gw).send(unfinished.removesuffix(b"0\r\n\r\n")).read_response().status == 429


@pytest.mark.parametrize("boundary", ["outer", "----WebKitFormBoundary7MA4YWxk", '"===12=="', "o" * 70])
def test_a_files_text_is_no_override(gw, boundary):
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    delimiter = b"--" + boundary.strip('"').encode()
    upload = (delimiter + b'\r\nContent-Disposition: form-data; name="f"; filename="a.har"\r\n\r\n'
              b"--inner\r\n" + OVERRIDE + b"\r\n--inner--\r\n\r\n")
    end = delimiter + b"--\r\n"
    assert not overrides(gw, headers, upload + end)
    assert not overrides(gw, headers, upload.replace(b"--inner\r\n", b"x" * 100_000 + b"\r\n--inner\r\n") + end)
    for before, after in [(b"\r\n", b"\r\n"), (b"\r\n\r\n", b"\r\n"), (b"\r\n", b"")]:
        assert overrides(gw, headers, upload + delimiter + before + OVERRIDE + after + end)


@pytest.mark.parametrize("parameters", ["boundary=a1; boundary=b2", "xboundary=b2; boundary=a1", "boundary=b2,a1"])
def test_a_doubtful_boundary_hides_no_override(gw, parameters):
    assert overrides(gw, {"Content-Type": f"multipart/form-data; {parameters}"},
                     b"--b2\r\n" + OVERRIDE + b"\r\n--b2--\r\n")


def test_a_dot_in_a_parameter_makes_another_subject(gateway):
    gw = gateway(one_tier({"routes": [{"match": "/u/{id}", "limits": {"u": hourly(9, per="param:id", hidden=False)}}]},
                          hour=hourly(100)))

    def left(*values):
        return [remaining(gw.get(f"/u/{value}"))["u"] for value in values]

    uuid = "123e4567-e89b-12d3-a456-426614174000"
    distinct = ["1", "1.2", "1.3", "vue", "vue.js", "a.com", "a.net", "notes.txt", "notes.pdf", uuid]
    assert left(*distinct) == [8] * len(distinct)
    assert left("1.json", "1.2.json", "vue.js.json", "vue.XML", f"{uuid}.x1") == [7] * 5
