"""The admin API says what a change would do before it is made."""

from urllib.parse import quote

import pytest

from harness.described import described, issue

BAN = {"after": 2, "within": "1min", "for": "10min"}
CONFIG = {
    "default_tier": "small",
    "tiers": {"small": {"hour": {"sliding_window": "30/h"}}, "large": {"hour": {"sliding_window": "1000/h"}},
              "flat": {"second": {"token_bucket": "5/s"}}},
    "limits": {"all": {"token_bucket": "900/s", "per": "global"}},
    "routes": [{"match": "/mail", "limits": {"mail": {"leaky_bucket": "2/s", "queue": 9, "tiers": {"large": "20/s"}},
                                             "slots": {"concurrent": 3}}}],
}


def preview(gw, key=None, status=200, **fields):
    return described(gw.admin, "/v1/key-preview" + (f"?id={key.id}" if key else ""), "POST", status, json=fields)


def rates(gw, key, **fields):
    return {rate.pop("name"): rate for rate in preview(gw, key, **fields)["rates"]}


@pytest.mark.both_stores
def test_a_preview_has_the_rates_of_the_tier_and_stores_nothing(gateway):
    gw = gateway(CONFIG)
    key = issue(gw, limits={"hour": "60/h"})
    before = described(gw.admin, "/v1/keys")

    large = rates(gw, key, tier="large")
    assert {name: rate["times"]["2"] for name, rate in large.items()} == {"hour": "120/h", "mail": "40/s", "slots": "6"}
    assert (large["hour"]["usual"], large["hour"]["own_is_lower"]) == ("1000/h", True)
    assert not rates(gw, key)["hour"]["own_is_lower"]
    assert rates(gw, key, limits={"hour": "1.5k/h"})["hour"]["times"] == {"2": "3000/h", "10": "15000/h"}

    flat = rates(gw, key, tier="flat", limits={"second": "1,000/s,burst=2k"})
    assert flat["second"]["times"]["2"] == "2000/s,burst=4000"
    assert (flat["hour"]["usual"], flat["hour"]["own"], flat["hour"]["own_applies"]) == (None, "60/h", False)

    assert preview(gw, expires="2030-12-31")["expires_at"] == "2030-12-31T00:00:00Z"
    assert "rate" in preview(gw, key, 400, limits={"hour": "plenty"})["detail"]
    described(gw.admin, "/v1/key-preview?id=k_0000000000000001", "POST", 404)
    assert described(gw.admin, "/v1/keys") == before


@pytest.mark.both_stores
@pytest.mark.parametrize("per", ["key", "ip", "account", ["key", "param:x"], "header:X-Team"], ids=str)
def test_the_wait_after_a_lift_is_that_of_the_next_request(gateway, per):
    gw = gateway({"routes": [{"match": "/login", "cost": 2,
                              "limits": {"login": {"sliding_window": "5/h", "per": per, "ban": BAN}}}]})
    request = {"key": issue(gw, account="acme"), "headers": {"X-Team": "red"}}
    assert gw.statuses(5, "/login?x=1", **request) == [200, 200, 429, 429, 429]
    [ban] = described(gw.admin, "/v1/bans")["bans"]
    path = f"/v1/bans/{quote(ban['subject'], safe='')}"
    wait = described(gw.admin, path)
    described(gw.admin, path, "DELETE")
    described(gw.admin, path, status=404)
    retry_after = int(gw.get("/login?x=1", **request).headers["Retry-After"])
    assert 3000 < retry_after <= wait["retry_after_lift"] + 1 <= wait["retry_after_lift_most"] + 1 < retry_after + 60
