"""The gateway's own errors reach clients of gRPC-Web and Connect in their protocols."""

import json
import struct
import subprocess
from urllib.parse import unquote

import pytest

from harness import Client, free_port
from harness.budgets import hourly, one_tier

CODES = {8: "resource_exhausted", 14: "unavailable", 16: "unauthenticated"}


def grpc_web(content_type):
    def call(gw, path):
        response = gw.post(path, headers={"Content-Type": content_type}, body="")
        assert (response.status, response.headers["Content-Type"], response.body) == (200, content_type, b"")
        assert "Grpc-Status, Grpc-Message" in response.headers["Access-Control-Expose-Headers"]
        return response, CODES[int(response.headers["grpc-status"])], unquote(response.headers["grpc-message"])
    return call


def connect_stream(gw, path):
    response = gw.post(path, headers={"Content-Type": "application/connect+proto"}, body="")
    assert (response.status, response.headers["Content-Type"]) == (200, "application/connect+proto")
    assert struct.unpack(">BI", response.body[:5]) == (2, len(response.body) - 5)
    error = json.loads(response.body[5:])["error"]
    return response, error["code"], error["message"]


def unary_error(response):
    assert response.status >= 400 and response.headers["Content-Type"] == "application/json"
    return response, response.json()["code"], response.json()["message"]


CALLS = {
    "grpc-web": grpc_web("application/grpc-web+proto"),
    "grpc-web-text": grpc_web("application/grpc-web-text"),
    "connect stream": connect_stream,
    "connect post": lambda gw, path: unary_error(gw.post(path, headers={"Connect-Protocol-Version": 1}, json={})),
    "connect get": lambda gw, path: unary_error(gw.get(path + "?encoding=json&connect=v1&message=%7B%7D")),
}


@pytest.mark.parametrize("protocol", CALLS)
def test_each_protocol_reads_the_code_and_the_reason(gateway, protocol):
    support = "https://example.com/a%20b"
    gw = gateway(one_tier({"upstream": f"http://127.0.0.1:{free_port()}", "support_url": support,
                           "access_log": "access.log", "routes": [{"match": "/private", "auth": "required"}]},
                          hour=hourly(1)))
    answers = [CALLS[protocol](gw, path) for path in ("/private", "/a.B/C", "/a.B/C")]
    assert [code for _, code, _ in answers] == ["unauthenticated", "unavailable", "resource_exhausted"]
    refusal, _, message = answers[-1]
    assert "'hour'" in message and support in message
    assert refusal.headers["X-RateLimit-Remaining"] == "0" and int(refusal.headers["Retry-After"]) > 3500
    gw.stop()
    assert sorted(json.loads(line)["status"] for line in (gw.folder / "access.log").open()) == [401, 429, 502]


@pytest.mark.parametrize("content_type", ["application/grpc", "application/grpc-web", "application/connect+json"])
def test_a_proxy_that_asks_is_never_refused_with_a_200(gateway, content_type):
    asker = Client(free_port())
    gateway({"decisions": asker.address, "auth": "required"}).wait_for_port(asker.port)
    done = subprocess.run(["curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", "--noproxy", "*",
                           "--http2-prior-knowledge", "-H", f"Content-Type: {content_type}",
                           "-H", "X-Forwarded-Method: POST", "-H", "X-Forwarded-Uri: /a.B/C",
                           asker.url + "/forward-auth"], capture_output=True, text=True, check=True)
    assert done.stdout == "401"
