"""A key that a caller repeats in the wrong place reaches neither usage, the logs nor a ban."""

import json
import re
from urllib.parse import quote

import pytest

from harness import Client, free_port, wait_until
from harness.described import described, wait_until_counted

WORDS, SHORT, PUNCTUATED = "open-sesame-please", "sesame", "plain/words+more=="


class Scene:
    def __init__(self, gateway, folder, **settings):
        self.logs = [folder / "log", folder / "access"]
        self.gw = gateway({"tiers": {"only": {"hour": {"sliding_window": "1/h"}}},
                           "log": self.logs[0], "access_log": self.logs[1]} | settings)
        self.folder = folder

    def import_keys(self, *secrets):
        (self.folder / "keys.csv").write_text("\n".join(["key", *secrets]))
        self.gw.cli("key", "import", self.folder / "keys.csv")

    def names(self, requests, kind):
        wait_until_counted(self.gw, requests)
        return {item["name"] for item in described(self.gw.admin, "/v1/usage")[kind]["items"]}

    def assert_nowhere(self, requests, *secrets):
        wait_until_counted(self.gw, requests)
        kept = json.dumps(described(self.gw.admin, "/v1/usage")).encode()
        self.gw.stop()
        assert len(self.logs[1].read_text().splitlines()) == requests and "refused" in self.logs[0].read_text()
        kept += b"".join(file.read_bytes() for file in [*self.logs, *self.gw.data_dir.iterdir()] if file.is_file())
        assert [secret for secret in secrets if secret.encode() in kept] == []


def repeat_everywhere(gw, secret, **parts):
    """Makes three requests."""
    gw.get(f"/api/{secret}/items", **parts)
    gw.get(headers={"User-Agent": f"app/1.0 (token={secret})"}, **parts)
    gw.get(headers={"X-Call-Site": f"{secret}.py:7"}, **parts)


@pytest.mark.parametrize("auth", ["optional", "required", "upstream"])
def test_a_credential_that_the_request_presents_is_hidden(gateway, tmp_path, auth):
    scene = Scene(gateway, tmp_path, auth=auth)
    scene.import_keys("another-key")
    scene.gw.statuses(2, key="another-key")
    for secret in WORDS, SHORT, PUNCTUATED:
        repeat_everywhere(scene.gw, secret, key=secret)
    scene.gw.request(WORDS, f"/glued{WORDS}on", key=WORDS)
    assert {"GET /api/******/items", f"{'*' * 18} /glued{'*' * 18}on"} <= scene.names(12, "endpoints")
    scene.assert_nowhere(12, WORDS, SHORT, "plain/words")


def test_an_issued_key_is_hidden_in_a_request_that_does_not_present_it(gateway, tmp_path):
    scene = Scene(gateway, tmp_path)
    scene.import_keys(WORDS, PUNCTUATED)
    made = scene.gw.issue_key()
    for secret in WORDS, made:
        repeat_everywhere(scene.gw, secret)
    scene.gw.get(f"/api/{quote(PUNCTUATED, safe='')}", headers={"User-Agent": f"app {PUNCTUATED}"})
    scene.gw.get(headers={"X-Call-Site": "/" * 240 + WORDS})
    scene.gw.get(headers={"X-Call-Site": f"glued{made}on"})
    scene.assert_nowhere(9, WORDS[:12], made[5:25], "words")


@pytest.mark.both_stores
def test_an_imported_key_is_hidden_however_short_or_joined(gateway, tmp_path):
    scene, secrets = Scene(gateway, tmp_path), [WORDS, SHORT, PUNCTUATED]
    scene.import_keys("zq7", *secrets)
    scene.gw.restart()
    repeat_everywhere(scene.gw, "zq7")
    for secret in secrets:
        repeat_everywhere(scene.gw, f"my{secret}s")
        scene.gw.get(headers={"X-Call-Site": "my" + quote(secret, safe="").replace("e", "%65")})
    assert {"***.py:7", "my******s.py:7"} <= scene.names(15, "call_sites")
    scene.assert_nowhere(15, "zq7", "sesame", "words", "%65")


def test_a_key_is_hidden_from_the_moment_of_its_import(gateway, tmp_path):
    scene = Scene(gateway, tmp_path)
    scene.gw.get(headers={"X-Call-Site": WORDS})
    assert scene.names(1, "call_sites") == {WORDS}
    scene.import_keys(WORDS)
    scene.gw.get(headers={"X-Call-Site": WORDS})
    assert scene.names(2, "call_sites") == {WORDS, "*" * len(WORDS)}


def test_an_issued_key_is_hidden_as_a_subject_and_a_random_id_is_not(gateway, tmp_path):
    port = free_port()
    scene = Scene(gateway, tmp_path, decisions=f"127.0.0.1:{port}")
    key, user = scene.gw.issue_key(), "5f3a9c1e7b2d4860af5f3a9c"
    Client(port).post("/v1/decide", json=[{"subject": subject} for subject in (key, key, user)])
    assert scene.names(3, "callers") == {f"subject:{'*' * len(key)}", f"subject:{user}"}
    scene.assert_nowhere(3, key)


def test_ordinary_names_stay_readable(gateway, tmp_path):
    scene = Scene(gateway, tmp_path)
    sites = {"org.example.AbstractSingletonProxyFactoryBean:120", "OAuth2AccessTokenResponse.java:9", "testing.py:1",
             "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0"}
    for site in sites:
        scene.gw.get("/latest/subscriptions", key="test", headers={"X-Call-Site": site})
    assert (scene.names(4, "call_sites"), scene.names(4, "endpoints")) == (sites, {"GET /latest/subscriptions"})


def test_a_key_is_hidden_in_a_subject_that_joins_it_to_more_or_is_cut(gateway, tmp_path):
    port = free_port()
    scene = Scene(gateway, tmp_path, decisions=port)
    key = scene.gw.issue_key()
    subjects = 2 * [f"user_{key}-eu", f":{key}".rjust(250, "x")]
    Client(port).post("/v1/decide", json=[{"subject": subject} for subject in subjects])
    assert f"subject:user_{'*' * len(key)}-eu" in scene.names(4, "callers")
    scene.assert_nowhere(4, key[5:25])


def banning(per):
    return {"tiers": {"only": {"hour": {"sliding_window": "1/h", "per": per, "ban": {"after": 1}}}}}


def banned(gw):
    return [ban["subject"] for ban in described(gw.admin, "/v1/bans")["bans"]]


def shapes(subjects):
    return sorted(re.sub("#[0-9a-f]{24}", "#", subject) for subject in subjects)


@pytest.mark.parametrize("place", ["header", "param", "body"])
def test_a_ban_keeps_no_key_that_a_limit_was_counted_by(gateway, tmp_path, place):
    scene, mixed = Scene(gateway, tmp_path, **banning(f"{place}:tenant")), "Mixed-Case-Sesame"
    scene.import_keys(mixed)
    made = scene.gw.issue_key()
    values = ["acme-corporation", made, f"eu_{made}", mixed, WORDS, made.upper() + "!" if place != "header" else "b"]
    for value in values:
        parts = {"header": {"headers": {"Tenant": value}}, "param": {"target": f"/?tenant={value}"},
                 "body": {"json": {"tenant": value}}}[place]
        assert [scene.gw.post(key=WORDS, **parts).status for _ in range(2)] == [200, 429]
    subjects = banned(scene.gw)
    assert len(set(subjects)) == 6 and f"{place}:tenant=acme-corporation" in subjects
    assert shapes(subjects).count(f"{place}:tenant#") == (4 if place == "header" else 5)
    scene.assert_nowhere(12, made, mixed, mixed.lower(), WORDS)


@pytest.mark.parametrize("per, shape", [("key", "subject:#"), (["key", "account"], "subject:# account:#")])
def test_a_ban_keeps_no_key_that_a_decision_named_and_is_lifted_alone(gateway, tmp_path, per, shape):
    decisions = Client(free_port())
    scene = Scene(gateway, tmp_path, decisions=decisions.port, **banning(per))
    keys = [scene.gw.issue_key() for _ in range(2)]
    decisions.post("/v1/decide", json=[{"subject": key, "account": key} for key in 2 * keys])
    first, second = banned(scene.gw)
    assert shapes([first, second]) == [shape, shape]
    scene.gw.cli("ban", "lift", first)
    wait_until(lambda: banned(scene.gw) == [second])
    scene.assert_nowhere(4, *keys)


def test_a_value_keeps_its_budget_when_it_becomes_a_key(gateway, tmp_path):
    scene = Scene(gateway, tmp_path, **banning("header:tenant"))
    assert scene.gw.get(headers={"Tenant": WORDS}).status == 200
    scene.import_keys(WORDS)
    assert scene.gw.get(headers={"Tenant": WORDS}).status == 429
    assert shapes(banned(scene.gw)) == ["header:tenant#"]
