"""When the API has limits of its own, the headers describe the budget that binds, and agree with each other."""

import math
import threading
import time
from email.utils import formatdate

import pytest

from harness import Reply, run_weir
from harness.budgets import budget, hourly, one_tier, remaining


@pytest.fixture
def told(gateway, upstream):
    """told(count, theirs) is what a client sees of the API's headers behind a limit of `count` an hour."""
    def ask(count, theirs, status=200, **settings):
        upstream.answer(Reply(status, headers=theirs))
        return gateway(one_tier(settings, hour=hourly(count))).get()
    return ask


def github(left, reset):
    return {"X-RateLimit-Limit": 60, "X-RateLimit-Remaining": left, "X-RateLimit-Used": 60 - left,
            "X-RateLimit-Reset": reset, "X-RateLimit-Resource": "search"}


def plain(response):
    return {name: value for name, value in response.headers.items() if name.startswith("X-RateLimit-")}


@pytest.mark.parametrize("status, left", [(200, 7), (429, 0)])
def test_the_apis_tighter_budget_is_the_one_shown(told, status, left):
    theirs = github(left, int(time.time()) + 100)
    response = told(1000, theirs | {"Date": formatdate(time.time() - 30, usegmt=True)}, status)
    assert plain(response) == {name: str(value) for name, value in theirs.items()}
    assert remaining(response) == {"hour": 999, "search": left}
    assert response.headers["RateLimit-Policy"] == '"hour";q=1000;w=3600, "search";q=60'


def test_our_tighter_budget_is_shown_in_the_apis_dialects_too(told):
    now = int(time.time())
    response = told(5, github(50, now + 9) | {
        "X-Rate-Limit-Limit": 60, "X-Rate-Limit-Remaining": 50, "X-Rate-Limit-Reset": (now + 9) * 1000,
        "RateLimit-Remaining": 50, "RateLimit-Reset": 9, "X-RateLimit-Reset-After": "8.5",
        "X-Shopify-Shop-Api-Call-Limit": "10/60", "X-RateLimit-Remaining-Tokens": 9000})
    seen = response.headers
    assert budget(response) == (5, 4, 3600) and remaining(response) == {"hour": 4}
    assert (seen["X-RateLimit-Used"], seen["X-Rate-Limit-Limit"], seen["X-Rate-Limit-Remaining"],
            seen["RateLimit-Remaining"], seen["X-Shopify-Shop-Api-Call-Limit"]) == ("1", "5", "4", "4", "1/5")
    assert seen["X-Rate-Limit-Reset"] == seen["X-RateLimit-Reset"] + "000"
    assert 3500 < int(seen["RateLimit-Reset"]) == int(seen["X-RateLimit-Reset-After"]) <= 3600
    assert "X-RateLimit-Resource" not in seen and seen["X-RateLimit-Remaining-Tokens"] == "9000"


@pytest.mark.parametrize("theirs", [
    {"RateLimit": "limit=20, remaining=3, reset=9"},
    {"RateLimit-Limit": 20, "RateLimit-Remaining": 3, "RateLimit-Reset": 9},
    {"x-ratelimit-limit-requests": 20, "x-ratelimit-remaining-requests": 3, "x-ratelimit-reset-requests": "9s"},
    {"X-RateLimit-Limit": "600,20", "X-RateLimit-Usage": "5,17"},
    {"X-Shopify-Shop-Api-Call-Limit": "17/20"},
])
def test_any_dialect_can_bind(told, theirs):
    response = told(1000, theirs)
    assert (response.headers["X-RateLimit-Limit"], response.headers["X-RateLimit-Remaining"]) == ("20", "3")
    assert response.headers.get("X-RateLimit-Usage", "17") == "17"
    assert ";r=3" in response.headers["RateLimit"]


def test_the_ietf_lists_are_merged(told):
    response = told(10, [("RateLimit-Policy", '"hour";q=50;w=3600;pk=:YQ==:, "slots";q=4;qu="concurrent-requests"'),
                         ("RateLimit", '"hour";r=40;t=7'), ("RateLimit", '"slots";r=3'), ("RateLimit", '"bad;')])
    assert budget(response) == (10, 9, 3600)
    assert response.headers["RateLimit"].endswith(', "upstream:hour";r=40;t=7, "slots";r=3')
    assert response.headers["RateLimit-Policy"] == ('"hour";q=10;w=3600, "upstream:hour";q=50;w=3600;pk=:YQ==:, '
                                                    '"slots";q=4;qu="concurrent-requests"')


def test_a_bare_429_leaves_nothing(told):
    response = told(1000, {"Retry-After": 30}, 429)
    assert response.headers["X-RateLimit-Remaining"] == "0" and "X-RateLimit-Limit" not in response.headers
    assert response.headers["RateLimit"].endswith('"upstream";r=0;t=30')


def test_a_family_that_is_turned_off_passes_as_it_came(told):
    theirs = github(50, 9)
    assert plain(told(5, theirs, headers=["ietf"])) == {name: str(value) for name, value in theirs.items()}


def test_a_replay_does_not_repeat_what_the_api_had_left(gateway, upstream):
    gw = gateway(one_tier(hour=hourly(100)))
    key = gw.issue_key()
    upstream.answer(Reply(201, headers=github(0, 9) | {"RateLimit": '"a";r=0;t=9', "X-RateLimit-Remaining-Day": 0}))
    first, again = (gw.post("/pay", key=key, headers={"Idempotency-Key": "k"}, body="1") for _ in range(2))
    assert first.headers["X-RateLimit-Remaining"] == "0" and again.headers["Idempotent-Replayed"] == "true"
    limit, left, _ = budget(again)
    assert limit == 100 and remaining(again) == {"hour": left}
    assert again.headers["X-RateLimit-Used"] == str(limit - left) and "X-RateLimit-Remaining-Day" not in again.headers


def test_fetch_keeps_to_the_apis_limit_through_the_gateway(gateway, upstream):
    lock, window, statuses = threading.Lock(), {"end": 0, "left": 0}, []

    def five_a_second(request):
        with lock:
            now = time.monotonic()
            if now >= window["end"]:
                window.update(end=now + 1, left=5)
            statuses.append(200 if window["left"] else 429)
            window["left"] = max(window["left"] - 1, 0)
            return Reply(statuses[-1], headers={"X-RateLimit-Limit": 5, "X-RateLimit-Remaining": window["left"],
                                                "X-RateLimit-Reset": math.ceil(window["end"] - now)})

    upstream.handler = five_a_second
    gw = gateway(one_tier(hour=hourly(1000)))
    run_weir("fetch", *(f"{gw.url}/{number}" for number in range(12)))
    assert statuses == [200] * 12
