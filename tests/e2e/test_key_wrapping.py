"""A key is the same key however a client wraps it."""

import base64
from urllib.parse import quote

import pytest

from harness.budgets import budget, hourly, one_tier, problem

PLACES = {"key_from": ["bearer", "header:X-API-Key", "query:k", "cookie:k"]}
TIERS = {"tiers": {"free": {"hour": hourly(100)}, "paid": {"hour": hourly(500)}, "guest": {"hour": hourly(50)}},
         "default_tier": "free", "anonymous_tier": "guest"}


def basic(text):
    return "Basic " + base64.b64encode(text.encode()).decode()


def wrappings(key):
    authorizations = [
        f"Bearer {key}", f"Token {key}", f"Api-Key\t{key}", f"SSWS {key}", f"Bearer: {key}", key,
        f'Token token="{key}"', f'Token nonce="a b", token={key}', f"key={key}",
        f"Bearer Bearer {key}", f"Bearer Token {key}",
        f'Bearer "{key}"', f"Bearer '{key}'", f"Bearer <{key}>", f'"Bearer {key}"', f"Bearer {key},", f"Basic {key}",
        basic(f"{key}:"), basic(f"{key}:X"), basic(f":{key}"), basic(f"api:{key}"), basic(f"ann:{key}"), basic(key)]
    return ([{"Authorization": value} for value in authorizations]
            + [{"X-API-Key": value} for value in [key, f"Bearer {key}", f'"{key}"', f"{key}, {key}"]]
            + [{"Cookie": f'k="Bearer {key}"'}, {"Cookie": f"k=Bearer%20{quote(key)}"}])


def import_key(gw, secret):
    (gw.folder / "keys.csv").write_text(f"key,tier\n{secret},paid\n")
    gw.cli("key", "import", "keys.csv")


@pytest.mark.parametrize("auth", ["required", "upstream"])
def test_an_issued_key_is_found_and_a_revoked_one_refused(gateway, upstream, auth):
    gw = gateway(TIERS | PLACES | {"auth": auth}, start=False)
    made, revoked, imported = gw.create_key(tier="paid"), gw.create_key(), "c2stMTIz+/NDU2Nzg5MA=="
    gw.cli("key", "revoke", revoked.id)
    import_key(gw, imported)
    gw.start()

    def forms(key):
        return wrappings(key) + [{"Authorization": value} for value in [
            basic(f"{key}:a-long-password-that-is-ignored"), f"ApiKey ann:{key}", f'Custom user="ann", secret="{key}"']]

    for key in [made, imported]:
        seen = [budget(gw.get(headers=headers))[:2] for headers in forms(key)]
        assert seen == [(500, 499 - number) for number in range(len(seen))]
    assert [request.headers.get("Authorization") for request in upstream.requests[:len(seen)]] == [
        headers.get("Authorization") for headers in forms(made)]
    for headers in forms(revoked):
        assert "revoked" in problem(gw.get(headers=headers), 401)["detail"], headers


def test_a_credential_of_the_apis_has_one_budget(gateway):
    gw = gateway(TIERS | PLACES | {"auth": "upstream"})
    for key in ["sk_live_0123456789abcdef", "c2stMTIz+/NDU2Nzg5MA=="]:
        forms = wrappings(key) + [{"Authorization": value} for value in [
            f"Bearer {key} junk-1", f"Bearer junk-2 {key}", f"Bearer {key} token=junk-3", f"Token {key},junk-4",
            f"Bearer {key};a=5", f"Bearer {key} weir_{'6' * 48}", basic(f"{key}:junk-7")]]
        seen = [budget(gw.get(headers=headers))[:2] for headers in forms]
        seen += [budget(gw.get(f"/?k={text}"))[:2] for text in [key, quote(key), f"Bearer+{key}+"]]
        assert seen == [(100, 99 - number) for number in range(len(seen))]
    assert [budget(gw.get(headers={"Authorization": basic(pair)}))[:2]
            for pair in ["ann:pw", "bob:pw", "ann:other", "ann:pw"]] == [(100, 99)] * 3 + [(100, 98)]


def test_a_name_without_its_password_shows_no_usage(gateway):
    gw = gateway({"auth": "upstream"})
    right, wrong = ({"Authorization": basic(f"ann.with.a.long.name@example.com:{word}")} for word in ["pw", ""])
    assert gw.get(headers=right).status == 200
    assert [gw.get("/_weir/usage", headers=headers).status for headers in [right, wrong]] == [200, 401]


def test_a_signature_buys_no_fresh_budget(gateway):
    gw = gateway(TIERS | {"auth": "upstream"})
    signed = ["AWS4-HMAC-SHA256 Credential=ID/20300101/eu/s3/aws4_request, SignedHeaders=host;x-amz-date, Signature=1",
              'Digest username="ann", realm="My API", nonce="1", uri="/", qop=auth, nc=1, cnonce="2", response="3"',
              'OAuth oauth_consumer_key="a", oauth_token="b", oauth_nonce="1", oauth_signature="2%3D"',
              'Hawk id="a", ts="1", nonce="2", mac="3"', "AWS AKID:c2ln", "SharedKey acct:c2ln", "Negotiate YIIB",
              "Bearer", "Token"]
    seen = [budget(gw.get(headers={"Authorization": value}))[:2] for value in signed]
    assert seen == [(50, 49 - number) for number in range(len(signed))]


def test_one_request_cannot_try_many_keys(gateway):
    gw = gateway({"auth": "required"})
    key = gw.issue_key()
    problem(gw.get(key=",".join([f"guess-{number}" for number in range(100)] + [key])), 400)
    problem(gw.get(key="not a key at all"), 401)


def test_a_plus_in_a_query_need_not_be_escaped(gateway):
    gw = gateway(one_tier({"auth": "required", "key_from": "query:k"}, hour=hourly(9)), start=False)
    (gw.folder / "keys.csv").write_text("key\n+abc+def/0123456789+\n")
    gw.cli("key", "import", "keys.csv")
    gw.start()
    assert [budget(gw.get(f"/?k={text}"))[:2] for text in [
        "+abc+def/0123456789+", "%2Babc%2Bdef%2F0123456789%2B", "%20abc%20def/0123456789%20"]] == [
        (9, 8), (9, 7), (9, 6)]
