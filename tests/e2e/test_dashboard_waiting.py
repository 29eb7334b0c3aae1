"""The dashboard's list of who waits, in a real browser."""

import pytest

from harness.crowd import UNLIMITED, wait_for_capacity

pytestmark = pytest.mark.xdist_group("browser")

CARD = '[aria-label="Who waits"]'


def test_the_overview_says_who_waits_and_why(page, gateway, held, connect):
    gw = gateway(UNLIMITED | {"capacity": {"requests": 2, "wait": "60s"}, "routes": [
        {"match": "/mail", "limits": {"mail": {"leaky_bucket": "1/min", "queue": 5}}}]})
    key = gw.issue_key(name="<b>bulk", account="acme", tier="gold")
    connections = [connect(gw).send(gw.encode("GET", "/", key=key)) for _ in range(5)]
    wait_for_capacity(gw, waiting=3)
    connections += [connect(gw).send(gw.encode("GET", "/mail")) for _ in range(2)]

    page.sign_in(gw)

    for text in "2 of 2 in flight", "<b>bulk", "acme", "3 waiting", "a turn at the upstream", "the queue of mail":
        page.see(CARD, text)
    for connection in connections:
        connection.close()
    page.see(CARD, "Nobody waits")


def test_the_overview_shows_what_has_run_out(page, gateway, upstream, held, connect):
    gw = gateway(UNLIMITED | {"max_connections": 4})
    request = gw.encode(key=gw.issue_key())
    for _ in range(4):
        connect(gw).send(request)
    upstream.wait_for_requests(4)
    assert connect(gw).send(request).read_response().status == 503

    page.sign_in(gw)

    for text in "Client connections", "4 of 4", "1 gave way so far":
        page.see(CARD, text)
