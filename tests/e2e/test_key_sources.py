"""Keys after a named scheme, as Basic's password, and among a WebSocket's subprotocols."""

import base64
import json
import subprocess

from harness import ROOT, free_port
from harness.budgets import budget, hourly, one_tier


def basic(pair):
    return "Basic " + base64.b64encode(pair.encode()).decode()


def left(gw, *values, name="Authorization"):
    return [budget(gw.get(headers={name: value}))[1] for value in values]


def test_a_named_scheme_carries_the_apis_own_keys_and_any_scheme_an_issued_one(gateway):
    gw = gateway(one_tier({"auth": "upstream", "key_from": ["scheme:Sig-Key"]}, hour=hourly(50)))
    key = gw.issue_key()
    assert left(gw, "Sig-Key a:1", "sig-key  a:1", "Sig-Key b:1") == [49, 48, 49]
    assert left(gw, "Bearer one", "Sig-Keys two", "Sig-Key") == [49, 48, 47], "these are counted by address"
    assert left(gw, f"Sig-Key {key}", f"Bearer {key}", f"SSWS {key}") == [49, 48, 47]


def test_under_basic_password_the_user_name_buys_nothing(gateway):
    gw = gateway(one_tier({"auth": "upstream", "key_from": ["bearer", "basic-password"]}, hour=hourly(50)))
    key = gw.issue_key()
    assert left(gw, basic("ann:short"), basic("bob:short"), "Bearer short", basic("ann:other")) == [49, 48, 47, 49]
    assert left(gw, basic(f"ann:{key}"), f"Token {key}") == [49, 48]


def test_a_named_subprotocol_carries_the_apis_own_keys(gateway, upstream):
    gw = gateway(one_tier({"auth": "upstream", "key_from": ["subprotocol:api.key"]}, hour=hourly(50)))
    offers = ["chat, api.key.a.b", "api.key, a.b", "api.key.c", "api.keys.c", "chat"]
    assert left(gw, *offers, name="Sec-WebSocket-Protocol") == [49, 48, 49, 49, 48]
    assert [request.headers["Sec-WebSocket-Protocol"] for request in upstream.requests] == offers


def test_a_websocket_opens_with_a_key_among_its_subprotocols_which_the_api_never_sees(gateway):
    port = free_port()
    gw = gateway({"auth": "required", "upstream": f"http://127.0.0.1:{port}", "access_log": "stderr"})
    key = gw.issue_key()

    def open_with(*offered):
        return subprocess.run(["node", ROOT / "tests/e2e/node/subprotocols.mjs", str(port),
                               f"ws://{gw.address}/{key}", *offered], capture_output=True, text=True, timeout=60)

    for offered, seen in [((key, "chat"), {"chosen": "chat", "offered": "chat"}),
                          (("bearer", key), {"chosen": "bearer", "offered": "bearer"}),
                          ((f"api.key.{key}",), {"chosen": f"api.key.{key}"})]:
        assert json.loads(open_with(*offered).stdout) == seen | {"key": key.id}
    gw.cli("key", "revoke", key.id)
    assert "401" in open_with("chat", key).stderr
    gw.stop()
    assert key.id in gw.log() and key not in gw.log()
