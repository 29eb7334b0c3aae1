"""A limit whose refusals name no time. test_pacer_simulation.c measures the pace that is found for one."""

import pytest

from consumer import fetch
from harness import Reply


@pytest.mark.slow
def test_a_request_outlasts_a_window_that_is_longer_than_its_usual_retries(upstream):
    def thirty_in_half_a_minute(request):
        return Reply(429) if len(upstream.requests) > 30 and request.time < upstream.requests[0].time + 30 else Reply()

    upstream.handler = thirty_in_half_a_minute
    fetch(*(f"{upstream.url}/items/{number}" for number in range(31)), timeout=120)
    assert 31 + 5 < len(upstream.requests) <= 31 + 10
