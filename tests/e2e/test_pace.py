"""`weir pace` between programs that know nothing of limits and an API that has one."""

import signal
import subprocess
import sys
import threading

import pytest

from consumer import KEY, FixedWindowApi, fetch, pages
from harness import PATIENCE_S, Reply, in_parallel, wait_until

SOON = {"Retry-After": "0.01"}
FRESH = {"Cache-Control": "max-age=60"}

PYTHON = """
import re, sys, urllib.request
url = sys.argv[1]
while url:
    with urllib.request.urlopen(url) as response:
        print(response.read().decode(), end="")
        url = (re.findall('<(.*?)>; rel="next"', response.headers.get("Link", "")) or [None])[0]
"""

NODE = """
(async () => {
  for (let url = process.argv[1]; url; ) {
    const response = await fetch(url);
    if (!response.ok) process.exit(1);
    process.stdout.write(await response.text());
    url = /<(.*?)>; rel="next"/.exec(response.headers.get("link"))?.[1];
  }
})();
"""


def spent(reset_s):
    return Reply(headers={"X-RateLimit-Limit": 5, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": reset_s})


def test_python_and_node_scripts_page_through_without_a_refusal(pace, upstream):
    upstream.handler = api = FixedWindowApi("github", 20, pages(upstream.url, 5))
    proxy = pace()

    def run_script(number):
        script = ["node", "-e", NODE] if number < 2 else [sys.executable, "-c", PYTHON]
        return subprocess.check_output([*script, f"{proxy.url}/list/{number}"], timeout=PATIENCE_S).split()

    assert in_parallel(8, run_script) == [[b"1", b"2", b"3", b"4", b"5"]] * 8
    assert api.refused == 0 and len(upstream.requests) == 40
    assert all("Via" in request.headers for request in upstream.requests)


def test_an_https_api_is_verified_and_paged_through(pace, make_upstream, certificate):
    own = certificate()
    api = make_upstream(tls=own.server())
    api.handler = pages(api.url, 2)
    fetch(api.url, status=60)
    assert pace("--retry", "0", url=api.url).get().status == 502
    assert not api.requests
    assert fetch("--cacert", own.cert, api.url).stdout == fetch("-k", api.url).stdout == "1\n"
    assert fetch("--paginate", pace("--cacert", own.cert, url=api.url).url).stdout == "1\n2\n"


def test_urls_lead_back_through_the_proxy(pace, upstream):
    link = '<{0}/b?x=1,2#f>; rel="next"; title="<t>", <{1}/v1x>; rel=up, <https://else.example/v1/c>; rel=alt'
    upstream.answer(Reply(201, headers={"Link": link.format(f"{upstream.url}/v1", ""), "Location": "/v1/new"}))
    proxy = pace("--call-site", "batch", url=f"{upstream.url}/v1")
    response = proxy.post("/a", body="x")
    assert response.headers["Link"] == link.format(proxy.url, upstream.url)
    assert response.headers["Location"] == f"{proxy.url}/new"
    (request,) = upstream.requests
    assert (request.target, request.headers["Host"]) == ("/v1/a", upstream.address)
    assert request.headers["X-Call-Site"] == "batch" and "X-Forwarded-For" not in request.headers


@pytest.mark.parametrize("first", [Reply(429, "no", SOON), Reply(503, "no", SOON), Reply(403, "no", SOON)])
def test_a_refusal_is_swallowed_and_the_body_sent_again(pace, upstream, first):
    upstream.answer(first, Reply(body="yes"))
    assert pace().request("PUT", body=b"x" * 100_000).text == "yes"
    assert [len(request.body) for request in upstream.requests] == [100_000] * 2


@pytest.mark.parametrize("first, status", [(Reply(500, headers=SOON), 500), (None, 502)])
def test_a_post_that_may_have_run_is_not_repeated(pace, upstream, first, status):
    upstream.answer(first, Reply())
    assert pace().post(body="pay").status == status
    assert len(upstream.requests) == 1


def test_an_idempotency_key_makes_a_post_repeatable(pace, upstream):
    upstream.answer(None, Reply(201))
    assert pace("--idempotent").post(body="pay").status == 201
    first, second = upstream.requests
    assert first.headers["Idempotency-Key"] == second.headers["Idempotency-Key"]


def test_a_body_too_large_to_keep_streams_once(pace, upstream):
    upstream.answer(Reply(503, headers=SOON))
    assert pace().request("PUT", body=bytes(17 << 20)).status == 503
    assert [len(request.body) for request in upstream.requests] == [17 << 20]


def test_a_403_passes_whole_and_a_secondary_limit_says_how_long(pace, upstream):
    upstream.answer(Reply(403, "denied" * 20_000), Reply(403), Reply(403, "secondary rate limit"))
    proxy = pace("--max-wait", "20")
    assert proxy.get().text == "denied" * 20_000
    assert "Retry-After" not in proxy.get().headers
    assert proxy.get().headers["Retry-After"] == "60"


def test_past_max_wait_comes_429_also_for_a_budget_that_fetch_spent(pace, upstream):
    upstream.answer(spent(600))
    fetch(*KEY, upstream.url)
    proxy = pace("--max-wait", "30")
    response = proxy.get(key="s3cret-key")
    assert response.status == 429 and 500 < int(response.headers["Retry-After"]) <= 601
    assert proxy.get(key="another").status == 200
    assert len(upstream.requests) == 2


def test_a_request_whose_client_left_is_never_sent(pace, upstream, connect):
    upstream.answer(spent(1), Reply())
    proxy = pace()
    proxy.get("/first")
    leaver = connect(proxy)
    leaver.send(proxy.encode("POST", "/left", body="x"))
    leaver.socket.close()
    proxy.get("/last")
    assert [request.path for request in upstream.requests] == ["/first", "/last"]


def test_stopping_answers_those_that_wait(pace, upstream, connect):
    upstream.answer(Reply(429, headers={"Retry-After": 100}))
    proxy = pace()
    waiter = connect(proxy)
    waiter.send(proxy.encode())
    proxy.wait_for_log("attempt 2 of 5")
    proxy.signal(signal.SIGINT)
    assert waiter.read_response().status == 503
    assert proxy.wait() == 0


@pytest.mark.parametrize("headers, conditions", [({"Cache-Control": "max-age=60"}, []), ({"ETag": '"1"'}, ['"1"'])])
def test_a_cache_spares_the_body_and_keeps_credentials_apart(pace, upstream, tmp_path, headers, conditions):
    def answer(request):
        if "If-None-Match" in request.headers:
            return Reply(304)
        return Reply(body=request.headers["X-Key"] * 100_000, headers=headers | {"Link": "</next>; rel=next"})
    upstream.handler = answer
    for proxy in pace("--cache", tmp_path / "cache"), pace("--cache", tmp_path / "cache"):
        response = proxy.get(headers={"X-Key": "a"})
        assert (response.status, response.text) == (200, "a" * 100_000)
        assert response.headers["Link"] == f"<{proxy.url}/next>; rel=next"
        wait_until(lambda: any((tmp_path / "cache").glob("*.weir")))
    assert [request.headers["If-None-Match"] for request in upstream.requests[1:]] == conditions
    assert proxy.get(headers={"X-Key": "b"}).text == "b" * 100_000
    assert ("Age" in response.headers) == (not conditions)
    proxy.request("PUT", body=b"x", headers={"X-Key": "a", "Accept": "text/csv"})
    proxy.get(headers={"X-Key": "a"})
    assert upstream.requests[-1].method == "GET" and "If-None-Match" not in upstream.requests[-1].headers


class Crowd:
    """Three identical GETs, which the API answers only after `proceed` is set."""

    def __init__(self, proxy, upstream, connect, reply):
        self.proceed = threading.Event()
        upstream.handler = lambda request: reply() if request.path == "/" and self.proceed.wait(PATIENCE_S) else Reply()
        self._join = lambda: connect(proxy)
        proxy.get("/warm")
        self.clients = [self.join()]
        upstream.wait_for_requests(2)
        self.clients += [self.join(), self.join()]
        proxy.get("/after")

    def join(self):
        client = self._join()
        client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        return client


@pytest.mark.parametrize("size, headers, sent", [
    (100_000, FRESH, 1), (0, FRESH, 1), (5 << 20, FRESH, 3), (1, {}, 3), (1, {"ETag": 'W/"1"'}, 3),
    (1, FRESH | {"Set-Cookie": "a=b"}, 3), (1, {"Cache-Control": "max-age=60, no-cache"}, 3)])
def test_identical_gets_become_one_where_the_answer_may_be_cached(pace, upstream, connect, size, headers, sent):
    crowd = Crowd(pace(), upstream, connect, lambda: Reply(body="x" * size, headers=headers))
    crowd.proceed.set()
    assert [len(client.read_response().body) for client in crowd.clients] == [size] * 3
    assert sum(request.path == "/" for request in upstream.requests) == sent


@pytest.mark.parametrize("leaver", [0, 1])
def test_one_that_leaves_does_not_fail_the_identical_gets(pace, upstream, connect, leaver):
    proxy = pace()
    crowd = Crowd(proxy, upstream, connect, Reply)
    crowd.clients.pop(leaver).close()
    proxy.get("/after")
    crowd.proceed.set()
    assert [client.read_response().status for client in crowd.clients] == [200, 200]


def test_nobody_waits_for_the_end_of_anothers_stream(pace, upstream, connect):
    ended = threading.Event()

    def stream():
        yield b"first"
        ended.wait(PATIENCE_S)
    crowd = Crowd(pace(), upstream, connect, lambda: Reply(body=stream(), headers=FRESH))
    crowd.proceed.set()
    for client in crowd.clients:
        client.read_until(b"first")
    ended.set()


def test_a_304_for_another_tag_does_not_renew_the_stored_body(pace, upstream, tmp_path):
    upstream.answer(Reply(body="old", headers={"ETag": "1"}),
                    Reply(304, headers={"ETag": "2", "Cache-Control": "max-age=600"}), Reply(body="new"))
    proxy = pace("--cache", tmp_path / "cache")
    assert [proxy.get().body for _ in range(3)] == [b"old", b"old", b"new"]


def test_it_can_stand_before_a_chain_of_gateways(pace, gateway, upstream):
    proxy = pace(url=gateway({"upstream": gateway().url}).url + "/v1")
    assert [proxy.get(path).status for path in ("/a/../b", "/a/../../b")] == [200, 400]
    (request,) = upstream.requests
    assert request.target == "/v1/a/../b" and str(request.headers.items()).count("1.1 weir") == 3


def test_a_get_after_a_write_joins_no_earlier_one(pace, upstream, connect):
    proxy = pace()
    crowd = Crowd(proxy, upstream, connect, Reply)
    proxy.post("/write", body="x")
    crowd.join()
    upstream.wait_for_requests(5)
    crowd.proceed.set()
