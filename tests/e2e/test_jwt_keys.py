"""An issuer's keys: discovery, rotation and outages, and what tokens that fail may cost."""

import json
import threading
import time

import pytest

from harness import ROOT, Client, Process, Reply, free_port, in_parallel, wait_until
from harness.tokens import Issuer, SigningKey, with_claims

PLAIN = {"auth": "required", "failed_auth": "off", "tiers": {"any": {}}}


@pytest.fixture
def issuer(cleanup):
    return cleanup.enter_context(Issuer())


class Provider(Process):
    def __init__(self, folder):
        super().__init__(folder, [], free_port())

    def start_with(self, *key_ids):
        if self.is_running():
            self.stop()
        self.command = ["node", str(ROOT / "tests/e2e/node/openid_provider.mjs"), str(self.port), *key_ids]
        self.start()

    def token(self, scope="read"):
        return Client(self.port).post("/token", body=f"grant_type=client_credentials&scope={scope}", headers={
            "Authorization": "Basic c2hvcDpzaG9wLXNlY3JldA==",
            "Content-Type": "application/x-www-form-urlencoded"}).json()["access_token"]


@pytest.fixture
def provider(supervise, new_folder):
    return supervise(Provider(new_folder("provider")))


def status_of(weir):
    return weir.admin.get("/v1/status").json()["issuers"][0]


def test_a_real_provider_through_rotation_an_outage_and_a_restart(gateway, provider, upstream):
    provider.start_with("first")
    weir = gateway({"jwt": {"issuer": provider.url, "audience": "api", "account": "org_id"}, **PLAIN})
    old = provider.token()
    assert weir.get(key=old).status == 200
    assert [upstream.requests[0].headers[f"X-Weir-{name}"] for name in ("Subject", "Account")] == ["shop", "acme"]

    provider.start_with("second", "first")
    new, unused = provider.token(), [provider.token() for _ in range(2)]
    assert [weir.get(key=token).status for token in (new, old)] == [200, 200]

    provider.start_with("second")
    weir.reload()
    wait_until(lambda: weir.get(key=old).status == 401)

    provider.stop()
    weir.reload()
    weir.wait_for_log("the last good ones stay in use")
    assert weir.get(key=unused[0]).status == 200
    weir.restart()
    assert [weir.get(key=token).status for token in (unused[1], old)] == [200, 401]
    assert status_of(weir)["keys"] == 1 and status_of(weir)["error"]


def test_the_example_for_a_saas(gateway, provider, upstream):
    provider.start_with("first")
    example = (ROOT / "examples/identity-provider.yaml").read_text()
    weir = gateway(example.replace("https://login.example.com/", provider.url)
                   .replace("http://127.0.0.1:3000", upstream.url))
    assert [weir.get(path).status for path in ("/health", "/v1/items")] == [200, 401]
    assert weir.get("/v1/items", key=provider.token()).status == 200
    assert upstream.requests[-1].headers["X-Weir-Tier"] == "team"
    assert [weir.get("/admin/users", key=provider.token(scope)).status for scope in ("read", "admin")] == [403, 200]
    assert weir.get("/v1/items", key=weir.issue_key(account="acme", tier="team")).status == 200


@pytest.mark.threads
def test_a_cached_token_goes_with_its_key(gateway, issuer):
    weir, old = gateway({"jwt": issuer.setting(), **PLAIN}), issuer.token()
    assert weir.get(key=old).status == 200
    issuer.keys = [SigningKey()]
    assert in_parallel(8, lambda _: weir.get(key=issuer.token()).status) == [200] * 8
    assert "withdrawn" in weir.get(key=old).json()["detail"] and weir.get(key=old).status == 401


def test_a_file_is_followed_without_a_reload(gateway, issuer, tmp_path):
    path, old = tmp_path / "keys.json", issuer.token()
    path.write_text(json.dumps(issuer.jwks))
    weir = gateway({"jwt": issuer.setting(jwks=path), **PLAIN})
    path.write_text("{")
    weir.wait_for_log("not a JWKS")
    assert weir.get(key=old).status == 200
    issuer.keys = [SigningKey()]
    path.write_text(json.dumps(issuer.jwks))
    wait_until(lambda: weir.get(key=old).status == 401)
    assert weir.get(key=issuer.token()).status == 200 and issuer.requests == []


@pytest.mark.parametrize("reply, cause", [
    (Reply(500), "500"), (Reply(body="<html>"), "not a JWKS"), (Reply(body=" " * (2 << 20)), "larger than"),
    (Reply(json={"keys": [{"kty": "oct", "k": "a" * 43}]}), "no signing key"),
    (Reply(302, headers={"Location": "/keys"}), "redirects")])
def test_a_bad_answer_leaves_the_last_good_keys(gateway, issuer, reply, cause):
    weir = gateway({"jwt": issuer.setting(jwks=f"{issuer.url}/keys"), **PLAIN})
    assert weir.get(key=issuer.token()).status == 200
    issuer.handler = lambda _: reply
    weir.reload()
    wait_until(lambda: cause in (status_of(weir)["error"] or ""))
    assert weir.get(key=issuer.token()).status == 200


def test_with_no_keys_yet_a_token_gets_503_and_issued_keys_work(gateway, issuer):
    issuer.handler = lambda _: Reply(json={"issuer": "another", "jwks_uri": f"{issuer.url}/keys"})
    weir = gateway({"jwt": issuer.setting(), **PLAIN})
    response = weir.get(key=issuer.token())
    assert response.status == 503 and "Retry-After" in response.headers
    assert weir.get(key=weir.issue_key()).status == 200
    assert 'calls the issuer "another"' in status_of(weir)["error"] and issuer.fetches == 0
    issuer.handler = issuer.publish
    weir.reload()
    wait_until(lambda: weir.get(key=issuer.token()).status == 200)


def test_an_issuer_that_hangs_holds_up_only_unknown_keys(gateway, issuer, connect, cleanup):
    weir = gateway({"jwt": issuer.setting(), "workers": 1, **PLAIN})
    assert weir.get(key=issuer.token()).status == 200
    cleanup.callback((released := threading.Event()).set)
    issuer.handler = lambda request: released.wait() and issuer.publish(request)
    fetches, known = issuer.fetches, issuer.keys[0]
    issuer.keys.append(SigningKey())
    waiting, leaving = connect(weir), connect(weir)
    for connection in waiting, leaving:
        connection.send(weir.encode(key=issuer.token()))
    wait_until(lambda: issuer.fetches > fetches)
    leaving.close()
    assert weir.get(key=issuer.token(key=known)).status == 200
    released.set()
    assert waiting.read_response().status == 200


@pytest.mark.parametrize("trusts, status", [(True, 200), (False, 503)])
def test_the_issuers_certificate_is_checked(gateway, cleanup, certificate, trusts, status):
    own = certificate()
    issuer = cleanup.enter_context(Issuer(tls=own.server()))
    weir = gateway({"jwt": issuer.setting(**({"ca": own.setting["cert"]} if trusts else {})), **PLAIN})
    assert weir.get(key=issuer.token()).status == status


def test_unknown_key_ids_neither_hammer_the_issuer_nor_keep_a_new_key_out(gateway, issuer):
    began = time.monotonic()
    weir, stranger = gateway({"jwt": issuer.setting(), **PLAIN}), SigningKey()
    statuses = in_parallel(200, lambda n: weir.get(key=issuer.token(key=stranger, header={"kid": str(n)})).status, 8)
    assert set(statuses) == {401}
    issuer.keys.append(SigningKey())
    assert weir.get(key=issuer.token(), source="127.0.0.2").status == 200
    assert issuer.fetches <= 2 + (time.monotonic() - began) / 4


def test_bad_signatures_wait_behind_other_addresses_and_lock_nobody_out(gateway, issuer, connect):
    issuer.keys = [SigningKey("ES384")]
    weir, good = gateway({"jwt": issuer.setting(), "workers": 1, **PLAIN}), issuer.token()
    assert weir.get(key=good).status == 200
    fresh, forgers = [issuer.token() for _ in range(2)], [connect(weir) for _ in range(200)]
    for connection, request in zip(forgers, [weir.encode(key=with_claims(good, sub=str(n))) for n in range(200)]):
        connection.send(request)
    assert weir.get(key=fresh[0], source="127.0.0.2").status == 200
    assert "weir_jwt_failed_total 200\n" not in weir.admin.get("/metrics").text
    assert weir.get(key=fresh[1]).status == 200
    assert {connection.read_response().status for connection in forgers} == {401}
