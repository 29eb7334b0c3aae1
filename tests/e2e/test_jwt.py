"""A verified token is a caller like an issued key."""

import base64
import hmac
import json
import subprocess
import time
from urllib.parse import quote

import pytest
from cryptography.hazmat.primitives import serialization

from harness import ROOT, Client, free_port, run_weir, wait_until
from harness.described import wait_until_counted
from harness.tokens import Issuer, SigningKey, encoded, with_claims

SECRET = "5f1c9be07a3d48e6b2c4a9d1f07e63b8c2d5a4e9f1b7036c8d2e5a7b9c0f4d13"
TIERS = {"tiers": {"free": {"hour": {"sliding_window": "3/h"}}, "team": {"hour": {"sliding_window": "50/h"}}},
         "default_tier": "free"}


@pytest.fixture
def issuer(cleanup):
    return cleanup.enter_context(Issuer())


@pytest.fixture
def start(gateway, issuer):
    return lambda config=None, **options: gateway(
        {"jwt": issuer.setting(account="org", tier="plan"), **TIERS, **(config or {})}, **options)


def told(request):
    return {name[7:].lower(): value for name, value in request.headers.items() if name.lower().startswith("x-weir-")}


def metric(weir, name):
    return next(int(line.split()[1]) for line in weir.admin.get("/metrics").text.splitlines()
                if line.startswith(f"weir_{name} "))


@pytest.mark.both_stores
@pytest.mark.parametrize("auth", ["optional", "required", "upstream"])
def test_a_refreshed_token_buys_nothing(start, issuer, upstream, auth):
    weir = start({"auth": auth})
    assert [weir.get(key=issuer.token()).status for _ in range(4)] == [200, 200, 200, 429]
    assert weir.get(key=issuer.token("bob")).status == 200
    assert len(upstream.requests) == 4


@pytest.mark.threads
def test_a_fleet_shares_a_users_budget(start, issuer, redis):
    fleet = [start({"store": {"url": redis.url, "timeout": "10s"}}) for _ in range(2)]
    assert [fleet[n % 2].get(key=issuer.token()).status for n in range(5)] == [200, 200, 200, 429, 429]


def test_jose_signs_in_every_algorithm(gateway, tmp_path, upstream):
    made = json.loads(subprocess.run(["node", ROOT / "tests/e2e/node/sign_tokens.mjs", "tests", SECRET],
                                     capture_output=True, check=True).stdout)
    (tmp_path / "keys.json").write_text(json.dumps(made["jwks"]))
    weir = gateway({"auth": "required", "jwt": [{"issuer": "tests", "audience": "api", "jwks": tmp_path / "keys.json"},
                                                {"issuer": "tests-shared", "audience": "api", "secret": SECRET}]})
    assert len(made["tokens"]) == 12
    for algorithm, token in made["tokens"].items():
        assert weir.get(key=token).status == 200, algorithm
        assert upstream.requests[-1].headers["X-Weir-Subject"] == algorithm
        assert weir.get(key=with_claims(token, sub="eve")).status == 401, algorithm
    assert SECRET not in weir.cli("check").stdout + weir.admin.get("/v1/status").text + weir.log()


@pytest.mark.parametrize("auth", ["optional", "required", "upstream"])
def test_a_token_that_fails_gets_401_in_every_mode(start, issuer, upstream, auth):
    issuer.keys.append(key := SigningKey("RS256"))
    weir, good, now = start({"auth": auth}), issuer.token(), time.time()
    weir.wait_for_log("read the keys")
    payload = good.split(".")[1]
    public = key.private.public_key().public_bytes(serialization.Encoding.PEM,
                                                   serialization.PublicFormat.SubjectPublicKeyInfo)
    as_secret = f"{encoded({'alg': 'HS256', 'kid': key.id})}.{payload}"
    signed, _, signature = issuer.token(key=issuer.keys[0]).rpartition(".")
    numbers = base64.urlsafe_b64decode(signature + "==")
    other_algorithm = SigningKey("PS256")
    other_algorithm.private, other_algorithm.id = key.private, key.id
    for token, cause in [
        (f"{encoded({'alg': 'none'})}.{payload}.", "algorithm"),
        (f"{as_secret}.{encoded(hmac.digest(public, as_secret.encode(), 'sha256'))}", "algorithm"),
        (issuer.token(key=other_algorithm), "algorithm"),
        (issuer.token(header={"kid": key.id, "crit": ["x"], "x": 1}), "header"),
        (with_claims(good, plan="team"), "signature"),
        (issuer.token(key=SigningKey()), "issuer's keys"),
        (issuer.token(iss=issuer.url + "/"), "slash"),
        (issuer.token(iss="another"), "does not name the issuer"),
        (issuer.token(iss=None), "does not name the issuer"),
        (issuer.token(aud="other"), "audience"),
        (issuer.token(aud=None), "audience"),
        (issuer.token(exp=now - 61), "expired"),
        (issuer.token(exp="never"), "malformed"),
        (issuer.token(nbf=now + 3000), "not valid yet"),
        (issuer.token(sub=None), "subject"),
        (issuer.token(sub="ada\0eve"), "malformed"),
        (issuer.token(org="acme\r\nX-Weir-Tier: team"), "account"),
        (issuer.token(filler="x" * 17000), "16 KiB"),
        (f"{signed}.{encoded(bytes(1) + numbers[:32] + bytes(1) + numbers[32:])}", "malformed"),
        (f"{signed}.A=AA", "malformed"),
        (good + "=", "malformed"),
        (good + ".x", "malformed"),
        (good.rsplit(".", 1)[0], "malformed"),
    ]:
        response = weir.get(key=token)
        assert response.status == 401 and cause in response.json()["detail"], (cause, response.text)
        assert response.headers["WWW-Authenticate"] == 'Bearer error="invalid_token"'
    assert upstream.requests == []
    assert weir.get(key=issuer.token(exp=now - 1, nbf=now + 30, aud=["other", "api"])).status == 200


@pytest.mark.parametrize("auth, status", [("optional", 200), ("upstream", 200), ("required", 401)])
def test_a_token_of_another_issuer_is_some_other_credential(start, issuer, upstream, auth, status):
    weir, namesake = start({"auth": auth}), SigningKey()
    weir.wait_for_log("read the keys")
    namesake.id = issuer.keys[0].id
    for key in SigningKey(), namesake:
        assert weir.get(key=issuer.token(key=key, iss="another", plan="team")).status == status
    assert issuer.fetches == 1
    assert not any(told(request) for request in upstream.requests)


def test_a_token_is_verified_once_and_still_expires(start, issuer):
    weir = start({"tiers": {"free": {}}, "failed_auth": "off"})
    weir.wait_for_log("read the keys")
    token = issuer.token(exp=time.time() - 56)
    assert weir.statuses(10, key=token) == [200] * 10
    wait_until(lambda: weir.get(key=token).status == 401)
    assert (metric(weir, "jwt_verified_total"), metric(weir, "jwt_failed_total")) == (1, 0)


def test_no_wrapping_or_place_makes_another_user(start, issuer):
    weir = start({"auth": "upstream", "key_from": ["bearer", "cookie:session", "query:access_token"],
                  "default_tier": "team"})
    token = issuer.token()
    responses = [weir.get(headers={"Authorization": value}) for value in (f'bearer  "{token}"', f"JWT {token}", token)]
    responses += [weir.get(headers={"Cookie": f"session={token}"}),
                  weir.get(f"/?access_token={token.replace('.', '%2E')}")]
    assert [response.headers["X-RateLimit-Remaining"] for response in responses] == ["49", "48", "47", "46", "45"]


def test_the_api_and_a_front_proxy_are_told_who_is_calling(start, issuer, upstream):
    port = free_port()
    weir = start({"decisions": f"127.0.0.1:{port}"})
    token = issuer.token("ada lovelace", org="acme", plan="team")
    wanted = {"subject": "ada%20lovelace", "issuer": issuer.url, "account": "acme", "tier": "team"}
    weir.get(key=token, headers={"X-Weir-Subject": "eve"})
    assert told(upstream.requests[0]) == wanted and upstream.requests[0].headers["Authorization"] == f"Bearer {token}"
    described = {"X-Forwarded-Uri": "/", "X-Forwarded-Method": "GET"}
    answer = Client(port).get("/forward-auth", key=issuer.token("ada lovelace", org="acme", plan="team"),
                              headers=described)
    assert told(answer) == wanted and answer.headers["X-RateLimit-Remaining"] == "48"
    assert Client(port).get("/forward-auth", key=with_claims(token, sub="eve"), headers=described).status == 401


def test_a_key_and_a_token_together_are_both_charged(start, issuer, upstream):
    weir = start()
    key = weir.issue_key(tier="team")
    assert weir.statuses(4, key=issuer.token(), headers={"X-API-Key": key}) == [200, 200, 200, 429]
    assert told(upstream.requests[0]) == {"key-id": key.id, "subject": "ada", "issuer": issuer.url, "tier": "team"}


def test_claims_may_be_nested_listed_or_named_by_a_url(start, issuer, upstream):
    weir = start({"jwt": issuer.setting(subject="user.id", account="https://example.com/app.org", tier="realm.roles")})
    weir.get(key=issuer.token(user={"id": 42}, realm={"roles": ["staff", "team"]},
                              **{"https://example.com/app": {"org": "Ålesund"}}))
    assert told(upstream.requests[0]) | {"account": ""} == {
        "subject": "42", "issuer": issuer.url, "account": "", "tier": "team"}
    assert told(upstream.requests[0])["account"].endswith("lesund")


def test_an_unknown_tier_is_the_default_and_is_logged_once(start, issuer, upstream):
    weir = start()
    for user in "ada", "bob", "cy":
        weir.get(key=issuer.token(user, plan="platinum"))
    weir.get(key=issuer.token(plan="gold"))
    weir.wait_for_log("gold")
    assert [told(request)["tier"] for request in upstream.requests] == ["free"] * 4
    assert weir.log().count("platinum") == 1


@pytest.mark.parametrize("per", ["account", "claim:org"])
def test_users_share_a_budget_by_account_or_claim(start, issuer, per):
    weir = start({"limits": {"shared": {"sliding_window": "2/h", "per": per}}})
    assert [weir.get(key=issuer.token(user, org=org)).status
            for user, org in [("a", "acme"), ("b", "acme"), ("c", "acme"), ("d", "Acme")]] == [200, 200, 429, 200]
    if per == "account":  # a user with none is its own, at any address
        assert [weir.get(key=issuer.token(user), source=f"127.0.0.{host}").status
                for user, host in [("e", 1), ("e", 1), ("e", 2), ("f", 1)]] == [200, 200, 429, 200]


def test_issuers_share_neither_users_nor_keys(start, issuer, cleanup):
    other = cleanup.enter_context(Issuer())
    weir = start({"jwt": [issuer.setting(), other.setting()],
                  "limits": {"shared": {"sliding_window": "3/h", "per": "claim:sub"}}})
    assert weir.statuses(4, key=issuer.token()) == [200, 200, 200, 429]
    assert weir.get(key=other.token()).status == 200
    assert weir.get(key=other.token(key=issuer.keys[0])).status == 401


@pytest.mark.both_stores
@pytest.mark.parametrize("route", [{"cost": 1}, {"exempt": True}])
def test_a_repeat_with_a_refreshed_token_runs_once(start, issuer, upstream, route):
    weir = start({"default_tier": "team", "routes": [{"match": "/orders", **route}]})

    def order(token):
        return weir.post("/orders", key=token, json={"n": 1}, headers={"Idempotency-Key": "order-1"}).status
    assert [order(issuer.token(org="acme")) for _ in range(3)] == [200] * 3
    assert len(upstream.requests) == 1
    assert order(issuer.token(org="other")) == 422
    assert order(issuer.token("bob", org="acme")) == 200
    assert len(upstream.requests) == 2


@pytest.mark.both_stores
def test_usage_and_the_holders_page_follow_the_user(start, issuer):
    weir = start({"limits": {"org": {"sliding_window": "100/h", "per": "account"}}})

    def token():
        return issuer.token("auth0|ada", org="acme", plan="team")

    def remaining(report):
        return {budget["name"]: budget["remaining"] for budget in report["verdict"]["limits"]}
    assert [weir.get(key=token()).status for _ in range(2)] == [200, 200]
    path = f"/v1/callers/{quote(issuer.user('auth0|ada'), safe='')}/usage"
    wait_until(lambda: weir.admin.get(path).json()["usage"]["totals"]["admitted"] == 2)
    own = weir.get("/_weir/usage", key=token()).json()
    assert own["usage"]["totals"]["admitted"] == 2
    assert remaining(own) == remaining(weir.admin.get(path).json()) == {"hour": 48, "org": 98}
    assert remaining(weir.get("/_weir/usage", key=issuer.token("new", org="acme")).json()) == {"hour": 3, "org": 98}


def test_a_ban_outlasts_a_new_token(start, issuer):
    weir = start({"limits": {"strict": {"sliding_window": "1/h", "ban": {"after": 1, "within": "1h", "for": "1d"}}}})
    assert [weir.get(key=issuer.token()).status for _ in range(3)] == [200, 429, 429]
    assert [ban["subject"] for ban in weir.admin.get("/v1/bans").json()["bans"]] == [issuer.user("ada")]


def test_tokens_reach_neither_logs_nor_storage(start, issuer, tmp_path):
    ban = {"after": 1, "within": "1h", "for": "1d"}
    weir = start({"access_log": tmp_path / "access.log", "key_from": ["bearer", "query:access_token"],
                  "limits": {"by-tag": {"sliding_window": "1/h", "per": "header:X-Tag", "ban": ban}}})
    tokens = [issuer.token(), issuer.token("bob", filler="x" * 300), with_claims(issuer.token(), sub="eve"),
              f"{encoded({'alg': 'HS256'})}.{encoded({'sub': 'a'})}.abcdefgh-ijklmnop_qrstuvwx-yzabcdef_ghijklm"]
    for token in tokens:
        for key in token, None:
            weir.get(f"/files/{token}/x?next={token}", key=key, headers={"User-Agent": f"app/{token}", "X-Tag": token})
            weir.post(f"/files/a;t={token}", key=key, body="", headers={"X-Call-Site": token, "Idempotency-Key": token})
        weir.get(f"/?access_token={token}")
    shown = weir.admin.get("/v1/usage").text + weir.admin.get("/v1/bans").text
    weir.stop()
    kept = shown.encode() + b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert issuer.user("ada").encode() in (tmp_path / "access.log").read_bytes()
    for token in tokens:
        signature = token.split(".")[2]
        assert not any(signature[at:at + 8].encode() in kept for at in range(len(signature) - 8))


@pytest.mark.parametrize("setting, message", [
    ("jwt: {audience: api}", "issuer is missing"),
    ("jwt: {issuer: a, secret: %s}" % SECRET, "audience is missing"),
    ("jwt: {issuer: a, audience: api}", "add jwks or secret"),
    ("jwt: {issuer: a, audience: api, secret: hunter2}", "easy to guess"),
    ("jwt: {issuer: a, audience: api, jwks: missing.json}", "cannot read this file"),
    ("jwt: {issuer: a, audience: api, jwks: weir.yaml}", "not a JWKS"),
    ("jwt: {issuer: a, audience: api, jwks: weir.yaml, secret: %s}" % SECRET, "either jwks or a secret"),
    ("jwt: [{issuer: 'http://127.0.0.1:1', audience: a}, {issuer: 'http://127.0.0.1:1/', audience: b}]", "repeated"),
    ("limits: {a: {sliding_window: 1/h, per: 'claim:org'}}", "add the jwt setting"),
])
def test_a_mistake_names_its_cause(tmp_path, setting, message):
    (tmp_path / "weir.yaml").write_text(f"upstream: http://127.0.0.1:3000\n{setting}\n")
    said = run_weir("check", "-c", "weir.yaml", cwd=tmp_path, status=2).stderr
    assert message in said and "hunter2" not in said and SECRET not in said


def test_rules_wait_for_a_new_token_to_be_checked(start, issuer):
    weir = start({"default_tier": "team", "routes": [
        {"match": "/*", "when": {"claim:roles": "blocked"}, "deny": True},
        {"match": "/admin", "scope": "admin"}]})
    assert [weir.get(key=issuer.token(roles=roles)).status for roles in (["a", "blocked"], ["a"])] == [403, 200]
    assert [weir.get("/admin", key=issuer.token(scope=scope)).status
            for scope in ("read admin", ["read", "admin"], "administer", None)] == [200, 200, 403, 403]


def test_a_token_works_over_http2(start, issuer):
    weir = start()
    said = [subprocess.run(["curl", "-so", "/dev/null", "-w", "%{http_version} %{http_code}", "--http2-prior-knowledge",
                            "-H", f"Authorization: Bearer {issuer.token()}", weir.url], capture_output=True).stdout
            for _ in range(4)]
    assert said == [b"2 200"] * 3 + [b"2 429"]


@pytest.mark.xdist_group("browser")
def test_the_pages_show_a_user_and_the_issuer(page, start, issuer):
    weir = start()
    assert weir.statuses(2, key=issuer.token(plan="team")) == [200, 200]
    wait_until_counted(weir, 2)
    page.sign_in(weir, f"/callers/{quote(issuer.user('ada'), safe='')}")
    page.see(".gauge", "48 of 50 left")
    page.sign_in(weir, "/limits")
    assert "Read " in page.see("tr", issuer.url).text
    page.sign_in_as_holder(weir.url, issuer.token(plan="team"))
    page.see(".gauge", "48 of 50 left")
