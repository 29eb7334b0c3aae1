"""libweir-client repeats no write that may have run, and shares between threads only what may be cached."""

import itertools
import subprocess
import time
from collections import namedtuple

import pytest

from harness import PATIENCE_S, WEIR, Reply

SOON = {"Retry-After": "0.01"}
Outcome = namedtuple("Outcome", "code status attempts body error")


def call(method, url, *flags, threads=1):
    printed = subprocess.check_output([WEIR.parent / "tests/library_caller", str(threads), method, url, *flags],
                                      text=True, timeout=PATIENCE_S)
    return [Outcome(*line.split("|")) for line in printed.splitlines()]


@pytest.mark.parametrize("reply, code", [(Reply(503, "Response timeout"), "22"), (None, "52")])
def test_a_write_that_may_have_run_is_not_repeated(upstream, reply, code):
    upstream.answer(reply, Reply())
    [outcome] = call("POST", upstream.url)
    assert outcome.code == code and "may have taken effect" in outcome.error
    assert len(upstream.requests) == 1


def test_under_a_key_it_is(upstream):
    upstream.answer(Reply(503), Reply())
    assert call("POST", upstream.url, "idempotent")[0].status == "200"
    first, second = (request.headers["Idempotency-Key"] for request in upstream.requests)
    assert first == second


@pytest.mark.parametrize("method, status, advice, sent", [
    ("POST", 503, {}, 2), ("GET", 500, {"x-should-retry": "false"}, 1),
    ("POST", 409, {"Stripe-Should-Retry": "true"}, 2)])
def test_the_server_says_what_may_be_repeated(upstream, method, status, advice, sent):
    upstream.answer(Reply(status, headers=SOON | advice), Reply())
    assert int(call(method, upstream.url)[0].attempts) == len(upstream.requests) == sent


def test_a_secondary_limit_with_no_time_is_not_retried_within_a_minute(upstream):
    upstream.answer(Reply(429, "You have exceeded a secondary rate limit."), Reply())
    assert call("GET", upstream.url)[0].status == "429"
    assert call("GET", upstream.url)[0].code == "28"
    assert len(upstream.requests) == 1


@pytest.mark.parametrize("headers, merged", [({}, False), ({"Cache-Control": "max-age=60"}, True)])
def test_threads_share_only_an_answer_that_may_be_cached(upstream, headers, merged):
    ids = itertools.count()

    def issue_id(_):
        time.sleep(0.5)  # so that the threads' requests overlap
        return Reply(body=str(next(ids)), headers=headers)
    upstream.handler = issue_id
    outcomes = call("GET", upstream.url, threads=6)
    assert len({outcome.body for outcome in outcomes}) == len(upstream.requests)
    assert (len(upstream.requests) < 6) == merged
