"""One client has one budget, whatever carries its address, and the log says when clients cannot be told apart."""

import pytest

from harness import wait_until
from harness.budgets import budget, hourly, one_tier


def left(gw, *clients):
    return [budget(gw.get(headers={"X-Forwarded-For": client}))[1] for client in clients]


def test_an_ipv4_client_inside_an_ipv6_address_is_counted_as_itself(gateway):
    gw = gateway(one_tier({"trusted_proxies": "127.0.0.1"}, hour=hourly(50)))
    forms = ["192.0.2.33", "64:ff9b::c000:221", "64:ff9b:1::c000:221", "64:ff9b:1:fffe::192.0.2.33",
             "64:ff9b:1:0:c0:2:2100:0", "64:ff9b:1:c0:0:221::", "64:ff9b:1:c000:2:2100::", "2002:c000:221::1",
             "2002:c000:221:ffff::9", "2001:0:4136:e378:8000:63bf:3fff:fdde", "::192.0.2.33", "::ffff:0:192.0.2.33"]
    assert left(gw, *forms) == list(range(49, 49 - len(forms), -1))
    assert left(gw, "64:ff9b::c633:6402", "64:ff9b:1::c633:6403", "2001:0:4136:e378:8000:63bf:3fff:fddd") == [49] * 3
    assert left(gw, "2001:db8::5efe:192.0.2.1", "2001:db8::5efe:192.0.2.2") == [49, 48]
    wait_until(lambda: '"ip:198.51.100.2"' in gw.admin.get("/v1/usage").text, "usage to name the client")


def test_carrying_a_proxys_address_earns_no_trust(gateway):
    gw = gateway(one_tier({"trusted_proxies": ["127.0.0.1", "10.0.0.0/8"]}, hour=hourly(50)))
    assert left(gw, "192.0.2.1, 2002:a00:1::1", "192.0.2.2, 2002:a00:1::1") == [49, 48]


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize("name", ["Forwarded", "X-Real-IP", "CF-Connecting-IP", "True-Client-IP", "Fastly-Client-IP",
                                  "Fly-Client-IP", "X-Client-IP", "X-Envoy-External-Address"])
def test_the_log_names_the_header_that_a_proxy_sends_instead(gateway, name, trusted):
    gw = gateway({"trusted_proxies": ["127.0.0.1"] if trusted else []})
    gw.statuses(3, headers={name: "for=192.0.2.1" if name == "Forwarded" else "192.0.2.1"})
    gw.stop()
    [hint] = [line for line in gw.log().splitlines() if f"sends {name}" in line]
    assert "X-Forwarded-For" in hint and ("trusted_proxies" in hint) != trusted


def test_the_log_names_a_trusted_proxys_own_header(gateway):
    gw = gateway({"trusted_proxies": ["127.0.0.1"]})
    gw.get(headers={"X-Zip": "10115", "X-Visitor-Addr": "192.0.2.1"})
    gw.wait_for_log("sends X-Visitor-Addr")


def test_the_log_is_silent_about_a_proxy_that_sends_both(gateway):
    gw = gateway({"trusted_proxies": ["127.0.0.1"]})
    gw.get(headers={"X-Real-IP": "192.0.2.1", "X-Forwarded-For": "192.0.2.1"})
    gw.get()
    gw.stop()
    assert "X-Forwarded-For" not in gw.log()
