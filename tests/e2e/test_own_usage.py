"""/_weir/ and /_weir/usage: what a key's holder can see."""

import json
import signal
from collections import Counter

import pytest

from harness import Connection, Reply, in_parallel, wait_until
from harness.described import described, issue, wait_until_counted

pytestmark = pytest.mark.both_stores

CONFIG = """
    tiers:
      only:
        hour: {sliding_window: 10/h}
    limits:
      visitors: {token_bucket: 1000/s, per: ip}
    routes:
      - match: POST /mail
        cost: 2
        limits:
          mail: {fixed_window: 5/day}
"""


def remaining(gw, key):
    return described(gw, "/_weir/usage", key=key)["budgets"][0]["remaining"]


def test_reading_spends_nothing_and_works_on_a_spent_budget(gateway, upstream):
    gw = gateway(CONFIG)
    key = issue(gw)
    gw.statuses(3, key=key)
    assert [remaining(gw, key), remaining(gw, key)] == [7, 7]
    assert gw.get("/_weir/usage", key=key).headers["X-RateLimit-Remaining"] == "7"
    described(gw.admin, f"/v1/keys/{key.id}/reset", "POST")
    wait_until(lambda: remaining(gw, key) == 10, "the reset to take effect")
    assert gw.statuses(11, key=key)[-2:] == [200, 429]
    wait_until_counted(gw, 14)
    own = described(gw, "/_weir/usage", key=key)
    assert (own["spent"], own["usage"]["totals"]["admitted"], len(upstream.requests)) == (1, 13, 13)


def test_a_holder_sees_its_limits_and_no_trace_of_another_key(gateway):
    gw = gateway(CONFIG)
    mine, other = issue(gw, name="mine", account="acme"), issue(gw, name="rival", account="acme")
    gw.get("/orders", key=mine)
    gw.statuses(40, "/rival-path", key=other, headers={"X-Call-Site": "rival.py:1"}, source="127.0.0.9")
    wait_until_counted(gw, 41)
    described(gw, f"/_weir/usage?caller={other.id}", key=mine, status=400)
    own = described(gw, "/_weir/usage?range=7d", key=mine)
    assert own["key"]["id"] == mine.id and own["usage"]["totals"]["admitted"] == 1
    assert [limit["name"] for limit in own["budgets"] + own["limits"]] == ["hour", "mail", "visitors"]
    assert [(route["match"], route["cost"]) for route in own["routes"]] == [(["POST /mail"], 2)]
    assert not [trace for trace in (other.id, "rival", "127.0.0.9") if trace in json.dumps(own)]


def test_guesses_count_as_failed_authentication(gateway):
    gw = gateway()
    key, revoked = issue(gw), issue(gw)
    described(gw.admin, f"/v1/keys/{revoked.id}/revoke", "POST")
    described(gw, "/_weir/usage", status=401)
    described(gw, "/_weir/usage", status=401, key=revoked)
    assert any(gw.get("/_weir/usage", key=f"guess-{number}").status == 429 for number in range(200))
    described(gw, "/_weir/usage", key=key)


def test_the_key_may_come_as_a_bearer_token_or_where_the_api_wants_it(gateway):
    gw = gateway({"key_from": ["header:X-Token"]})
    key = issue(gw)
    described(gw, "/_weir/usage", key=key)
    described(gw, "/_weir/usage", key="something-else", headers={"X-Token": key})


def test_the_upstreams_own_credential_counts_once_it_has_worked(gateway, upstream):
    upstream.handler = lambda request: Reply(200 if "good" in request.headers["Authorization"] else 401)
    gw = gateway({"auth": "upstream"})
    described(gw, "/_weir/usage", status=401, key="good")
    assert [gw.get(key=secret).status for secret in ("good", "bad")] == [200, 401]
    wait_until_counted(gw, 2)
    own = described(gw, "/_weir/usage", key="good")
    assert (own["key"], own["usage"]["totals"]["admitted"], own["budgets"][1]["remaining"]) == (None, 1, 9999)
    described(gw, "/_weir/usage", status=401, key="bad")


def test_reports_have_a_limit_of_their_own(gateway):
    gw = gateway()
    key = issue(gw)
    answers = (answer for _ in range(40)
               for answer in in_parallel(64, lambda _: gw.get("/_weir/usage?range=1s", key=key), 4))
    refused = next(answer for answer in answers if answer.status != 200)
    assert refused.status == 429 and 1 <= int(refused.headers["Retry-After"]) <= 60
    assert gw.get(key=key).status == 200


@pytest.mark.embedded_only
def test_a_holder_that_asks_many_times_at_once_crowds_out_nobody(gateway, cleanup):
    gw = gateway({"workers": 1})
    keys = [issue(gw)] * 300 + [issue(gw)]
    connections = [cleanup.enter_context(Connection.to(gw.port)) for _ in keys]
    for connection in connections:
        connection.send("GET /_weir/healthz HTTP/1.1\r\nHost: a\r\n\r\n").read_response()
    gw.signal(signal.SIGSTOP)
    for connection, key in zip(connections, keys):
        connection.send(f"GET /_weir/usage HTTP/1.1\r\nHost: a\r\nX-API-Key: {key}\r\n\r\n")
    gw.signal(signal.SIGCONT)
    *greedy, other = (connection.read_response().status for connection in connections)
    assert (set(greedy), other) == ({200, 429}, 200)
    described(gw, "/_weir/usage", key=keys[0])


@pytest.mark.slow
@pytest.mark.embedded_only
def test_holders_that_have_asked_too_often_lock_out_nobody_else(gateway, tmp_path):
    gw = gateway()
    keys = [f"holder-{number}" for number in range(4000)]
    (tmp_path / "keys.csv").write_text("\n".join(["key", *keys]))
    gw.cli("key", "import", tmp_path / "keys.csv")

    def statuses(askers):
        return Counter(in_parallel(len(askers), lambda at: gw.get("/_weir/usage?range=1s", key=askers[at]).status, 4))
    assert statuses(keys[:6] * 601) == {200: 3600, 429: 6}
    assert statuses(keys[6:]) == {200: 3994}


def test_the_page_needs_no_key_and_the_admin_api_is_not_there(gateway, upstream):
    gw = gateway({"auth": "required", "admin": "off"})
    assert gw.get("/_weir").headers["Location"] == "/_weir/"
    page = gw.get("/_weir/")
    assert page.status == 200 and "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert [gw.get(f"/_weir/{path}").status for path in ("v1/keys", "metrics")] == [404, 404]
    assert gw.post("/_weir/usage").status == 405
    assert upstream.requests == []
