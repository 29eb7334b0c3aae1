"""Identical GETs do not wait for each other once their answer has turned out not to be for sharing."""

import threading

import pytest

from consumer import fetch
from harness import PATIENCE_S, Reply, in_parallel


@pytest.fixture
def meeting(upstream):
    """The first two requests are answered at once, and the next two only when both have come."""
    both = threading.Barrier(2)

    def answer(request):
        if upstream.requests.index(request) >= 2:
            both.wait(PATIENCE_S / 2)
        return Reply()
    upstream.handler = answer
    return both


def test_in_fetch(upstream, meeting):
    fetch("--parallel", "2", "--retry", "0", *[upstream.url] * 4)
    assert len(upstream.requests) == 4 and not meeting.broken


def test_in_pace(upstream, pace, meeting):
    proxy = pace("--retry", "0")
    assert proxy.statuses(2) == list(in_parallel(2, lambda _: proxy.get().status)) == [200, 200]
    assert not meeting.broken
