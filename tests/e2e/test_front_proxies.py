"""Behind the gateway, or a proxy as an example sets it up, an API and a script are told the same."""

import itertools

import pytest

from harness import Reply, free_port
from harness.browser import Browser
from harness.budgets import hourly, one_tier
from harness.fronts import FRONTS, settings_for, start_front

FETCH = """
const [url, options, done] = arguments;
fetch(url, options).then(r => done({status: r.status, ...Object.fromEntries(r.headers)}), e => done(String(e)));
"""


@pytest.fixture(params=["gateway", *FRONTS])
def front(request, gateway, upstream, supervise, new_folder):
    """What clients connect to, with a `key` that may make two requests."""
    port = free_port()
    settings = {"decisions": f"127.0.0.1:{port}", "auth": "required", **settings_for(request.param)}
    made = gw = gateway(one_tier(settings, hour=hourly(2)))
    gw.wait_for_port(port)
    if request.param != "gateway":
        made = start_front(request.param, new_folder("front"), supervise, port, upstream)
    made.key = gw.issue_key(account="acme")
    made.idempotency_notice = "safe-method" if made is gw else "off"
    return made


@pytest.fixture(scope="module")
def browser():
    with Browser() as opened:
        yield opened


def test_a_client_cannot_forge_or_remove_who_it_is(front, upstream):
    forged = {f"x{a}WEIR{b}{name}": "forged" for a, b in itertools.product("-_.", repeat=2)
              for name in ("Key-Id", "Key_Id", "key.id", "Account", "Tier") if (a, b, name) != ("-", "-", "key.id")}
    assert front.get(key=front.key, headers=forged | {"Connection": "X-Weir-Account"}).status == 200
    (seen,) = upstream.requests
    assert {name: value for name, value in seen.headers.items() if "weir" in name.lower()} == {
        "X-Weir-Key-Id": front.key.id, "X-Weir-Account": "acme", "X-Weir-Tier": "only"}


def test_the_api_is_told_the_clients_true_address(front, upstream):
    assert front.get(key=front.key, headers={"X-Forwarded-For": "192.0.2.1"}).status == 200
    assert upstream.requests[0].headers["X-Forwarded-For"].split(", ")[-1] == "127.0.0.1"


def test_a_script_is_told_that_its_idempotency_key_protects_nothing(front, upstream, make_upstream, browser):
    page = make_upstream(lambda request: Reply(body="<p>", headers={"Content-Type": "text/html"}))
    upstream.answer(Reply(headers={"Access-Control-Allow-Origin": page.url,
                                   "Access-Control-Allow-Headers": "Authorization, Idempotency-Key"}))
    browser.get(page.url)
    seen = [browser.execute_async_script(FETCH, front.url, {"headers": {"Authorization": f"Bearer {front.key}"} | more})
            for more in [{"Idempotency-Key": "k"}, {}]]
    assert [each.get("x-weir-idempotency") for each in seen] == [front.idempotency_notice, None]


def test_a_script_of_another_origin_reads_the_budget(front, upstream, make_upstream, browser):
    page = make_upstream(lambda request: Reply(body="<p>", headers={"Content-Type": "text/html"}))
    upstream.answer(Reply(headers={"Access-Control-Allow-Origin": page.url, "Access-Control-Expose-Headers": "ETag",
                                   "Access-Control-Allow-Headers": "Authorization", "ETag": '"1"'}))
    browser.get(page.url)
    seen = [browser.execute_async_script(FETCH, front.url, {"headers": {"Authorization": f"Bearer {key}"}})
            for key in [front.key] * 3 + ["wrong"]]
    assert [(each["status"], each["x-ratelimit-remaining"]) for each in seen] == [
        (200, "1"), (200, "0"), (429, "0"), (401, "59")]
    assert seen[0]["etag"] == '"1"' and seen[0]["ratelimit"].startswith('"hour";r=1') and "retry-after" in seen[2]


@pytest.mark.parametrize("shadow", [False, True])
def test_a_script_can_tell_a_replay(gateway, upstream, make_upstream, browser, shadow):
    page = make_upstream(lambda request: Reply(body="<p>", headers={"Content-Type": "text/html"}))
    upstream.answer(Reply(headers={"Access-Control-Allow-Origin": page.url,
                                   "Access-Control-Allow-Headers": "Authorization, Idempotency-Key"}))
    gw = gateway({"shadow": shadow})
    payment = {"method": "POST", "body": "1",
               "headers": {"Authorization": f"Bearer {gw.issue_key()}", "Idempotency-Key": "k"}}
    browser.get(page.url)
    assert [browser.execute_async_script(FETCH, gw.url, payment).get("idempotent-replayed") for _ in range(2)] == [
        None, "true"]
