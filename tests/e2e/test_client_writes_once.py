"""`weir fetch` and `weir pace` send a write again only when that cannot make it take effect twice."""

import pytest

from consumer import fetch
from harness import Reply

SOON = {"Retry-After": "0.01"}
SECONDARY = '{"message": "You have exceeded a secondary rate limit. Please wait a few minutes."}'


@pytest.fixture(params=["fetch", "pace"])
def send(request, upstream, pace):
    """Makes one request through either tool, and returns the status that its caller sees, or 0."""
    def run(method="POST", target="/", headers={}, url=upstream.url):
        if request.param == "pace":
            return pace(url=url).request(method, target, headers=headers, body="pay").status
        flags = [word for name, value in headers.items() for word in ("-H", f"{name}: {value}")]
        printed = fetch("-i", "-X", method, "-d", "pay", *flags, url + target, status=None).stdout
        return int(printed.split()[1]) if printed else 0
    return run


@pytest.mark.parametrize("method", ["POST", "PATCH", "MERGE"])
def test_a_bare_503_may_come_from_a_handler_that_carries_on(send, upstream, method):
    upstream.answer(Reply(503, "ServiceUnavailableError: Response timeout"), Reply())
    assert send(method) == 503
    assert len(upstream.requests) == 1


def test_a_503_that_nginx_passes_on_is_not_repeated(send, upstream, nginx):
    upstream.answer(Reply(503, "Response timeout"), Reply())
    assert send(target="/api", url=nginx(f"location /api {{ proxy_pass {upstream.url}; }}").url) == 503
    assert len(upstream.requests) == 1


def test_a_503_of_nginxs_own_limit_is_repeated(send, upstream, nginx):
    server = nginx(f"location /api {{ limit_req zone=all; proxy_pass {upstream.url}; }}",
                   http="limit_req_zone $server_port zone=all:1m rate=1r/s;")
    server.get("/api")
    assert send(target="/api", url=server.url) == 200
    assert [request.method for request in upstream.requests] == ["GET", "POST"]


@pytest.mark.parametrize("method, name, value, status, sent", [
    ("PUT", "x-should-retry", "false", 500, 1), ("POST", "Stripe-Should-Retry", "false", 429, 1),
    ("POST", "X-Should-Retry", "true", 409, 2), ("POST", "Stripe-Should-Retry", "true", 400, 2),
    ("POST", "x-should-retry", "true", 200, 1)])
def test_the_servers_advice_is_obeyed(send, upstream, method, name, value, status, sent):
    upstream.answer(Reply(status, headers=SOON | {name: value}), Reply())
    assert send(method) == (status if sent == 1 else 200)
    assert len(upstream.requests) == sent


@pytest.mark.parametrize("target, headers", [("/", {"X-HTTP-Method-Override": "PATCH"}), ("/?_method=POST", {})])
def test_a_method_override_counts(send, upstream, target, headers):
    upstream.answer(Reply(500, headers=SOON), Reply())
    assert send("PUT", target, headers) == 500
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("method, headers", [("POST", {}), ("PUT", {"X-HTTP-Method": "MERGE"})])
def test_pace_resends_no_write_when_a_reused_connection_dies(pace, upstream, method, headers):
    upstream.answer(Reply(), None, Reply())
    proxy = pace()
    proxy.get()
    response = proxy.request(method, headers=headers, body="pay")
    assert (response.status, response.headers["X-Should-Retry"]) == (502, "false")
    assert [request.connection for request in upstream.requests] == [0, 0]


def test_pace_invites_no_retry_that_would_lack_its_key(pace, upstream):
    upstream.answer(Reply(500, headers=SOON), Reply(429, headers=SOON))
    response = pace("--idempotent", "--retry", "1").post(body="pay")
    assert response.status == 502 and "Retry-After" not in response.headers


@pytest.mark.parametrize("method, status, then", [("PATCH", 302, "GET"), ("PATCH", 307, "PATCH"), ("PUT", 302, "PUT")])
def test_a_redirect_after_a_write_does_not_repeat_it(upstream, method, status, then):
    upstream.answer(Reply(status, headers={"Location": "/orders/1"}), Reply())
    fetch("-L", "-X", method, "-d", "add=1", upstream.url)
    assert [request.method for request in upstream.requests] == [method, then]


@pytest.mark.parametrize("reply", [
    Reply(429, SECONDARY), Reply(403, SECONDARY), Reply(429, "You have triggered an abuse detection mechanism."),
    Reply(429, headers={"X-GitHub-Request-Id": "1"}),
    Reply(422, '{"errors": [{"message": "was submitted too quickly"}]}', {"X-GitHub-Request-Id": "1"}),
    Reply(200, SECONDARY, {"X-RateLimit-Resource": "graphql"})])
def test_a_secondary_limit_pauses_the_key_for_a_minute(upstream, pace, reply):
    upstream.answer(reply)
    proxy = pace("--max-wait", "30")
    assert proxy.post(key="a", body="{}").headers["Retry-After"] == "60"
    fetch("-m", "30", "-d", "{}", upstream.url, status=0 if reply.status == 200 else 22)
    assert "not sent" in fetch("-m", "30", upstream.url, status=28).stderr
    assert len(upstream.requests) == 2


def test_a_result_that_quotes_the_secondary_limit_is_a_result(upstream):
    upstream.answer(Reply(200, '{"data": {"title": "secondary rate limit"}}', {"X-RateLimit-Resource": "graphql"}))
    fetch("-m", "30", "-d", "{}", upstream.url, upstream.url)
    assert len(upstream.requests) == 2
