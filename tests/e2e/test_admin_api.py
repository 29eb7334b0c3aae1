"""The admin address: who may use it, and its operations on keys, bans and the configuration."""

import json
import socket
import sqlite3
import stat
from urllib.parse import quote

import pytest

from harness import Client, free_port, wait_until
from harness.described import DESCRIPTION, described, issue
from jsonschema import Draft202012Validator

pytestmark = pytest.mark.both_stores

TIERS = {"tiers": {"small": {"hour": {"sliding_window": "2/h"}}, "large": {"hour": {"sliding_window": "50/h"}}},
         "default_tier": "small", "auth": "required"}


def test_every_operation_refuses_strangers_customers_and_other_sites(gateway):
    gw = gateway()
    key, stranger = issue(gw), Client(gw.admin_port)
    for number, (path, operations) in enumerate(DESCRIPTION["paths"].items(), 2):
        for method in map(str.upper, operations if path.startswith("/v1/") else ()):
            target = path.format(id=key.id, subject="x", name="x")
            described(stranger, target, method, 401)
            described(stranger, target, method, 401, key=key, source=f"127.0.0.{number}")  # guesses are limited
            described(gw.admin, target, method, 403, headers={"Origin": "http://elsewhere.example"})
    for headers in {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}:
        response = gw.admin.get("/v1/keys", headers=headers)
        assert response.status == 403 and "Access-Control-Allow-Origin" not in response.headers
    for headers in {"Origin": gw.admin.url}, {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}:
        assert [found["status"] for found in described(gw.admin, "/v1/keys", headers=headers)["keys"]] == ["active"]


def test_the_token_is_private_and_lasts(gateway):
    gw = gateway()
    file, admin = gw.data_dir / "admin.token", gw.admin
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    gw.restart()
    described(admin, "/v1/status")
    assert file.read_text().strip() not in gw.log()

    gw.stop()
    file.write_text("\n")
    gw.start()
    gw.wait_for_log("admin.token is empty")
    described(Client(gw.admin_port), "/v1/status", status=503, headers={"Authorization": "Bearer"})


def test_a_configured_token_takes_the_place_of_the_file(gateway):
    token = "a-token-from-the-configuration"
    gw = gateway({"admin_token": token})
    assert described(Client(gw.admin_port), "/v1/status", key=token)["default_tier"] == "starter"
    assert not (gw.data_dir / "admin.token").exists()


def test_pages_health_and_the_description_need_no_token(gateway):
    gw = gateway()
    anyone = Client(gw.admin_port)
    assert described(anyone, "/healthz") == {"status": "ok"}
    assert described(anyone, "/openapi.json") == DESCRIPTION
    for schema in DESCRIPTION["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)
    page = anyone.get("/")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert anyone.get("/", headers={"If-None-Match": page.headers["ETag"]}).status == 304
    assert anyone.get("/../data/admin.token").status == 404
    assert anyone.post("/metrics").status == 405


def test_a_keys_life(gateway):
    gw = gateway(TIERS)
    made = described(gw.admin, "/v1/keys", "POST", 201, json={"name": "<b>ci</b>", "account": "acme"})
    key, path = made.pop("key"), f"/v1/keys/{made['id']}"
    assert described(gw.admin, path) == made == gw.cli_json("key", "show", made["id"])
    assert gw.statuses(3, key=key) == [200, 200, 429]

    assert described(gw.admin, path, "PATCH", json={"limits": {"hour": "3/h"}})["limits"] == {"hour": "3/h"}
    assert gw.statuses(2, key=key) == [200, 429]
    described(gw.admin, path, "PATCH", json={"tier": "large", "limits": {"hour": None}, "expires": None})
    assert gw.get(key=key).headers["X-RateLimit-Remaining"] == "46"
    described(gw.admin, f"{path}/reset", "POST")
    assert gw.get(key=key).headers["X-RateLimit-Remaining"] == "49"

    second = described(gw.admin, f"{path}/rotate", "POST", json={"grace": "1h"})["key"]
    assert [gw.get(key=secret).status for secret in (key, second)] == [200, 200]
    third = described(gw.admin, f"{path}/rotate", "POST")["key"]
    assert [gw.get(key=secret).status for secret in (second, third)] == [401, 200]
    assert described(gw.admin, f"{path}/revoke", "POST")["status"] == "revoked"
    assert gw.get(key=third).status == 401
    described(gw.admin, f"{path}/rotate", "POST", 409)
    assert described(gw.admin, path, "DELETE")["status"] == "revoked"


def test_keys_are_searched_and_paged(gateway):
    admin = gateway().admin
    for name in "billing sync", "mailer", "Billing export":
        described(admin, "/v1/keys", "POST", 201, json={"name": name})
    first = described(admin, "/v1/keys?search=billing+&limit=1")
    second = described(admin, f"/v1/keys?search=billing%20&cursor={first['next']}")
    assert [key["name"] for key in first["keys"] + second["keys"]] == ["Billing export", "billing sync"]
    assert second["next"] is None


@pytest.mark.threads
@pytest.mark.embedded_only
def test_changes_that_wait_for_the_store_hold_up_nothing_else(gateway, upstream, cleanup):
    gw = gateway({"upstream": f"http://localhost:{upstream.port}"})
    token = (gw.data_dir / "admin.token").read_text().strip()
    importer = sqlite3.connect(gw.data_dir / "keys.db")
    cleanup.callback(importer.close)
    importer.execute("BEGIN IMMEDIATE")
    for _ in range(8):
        with socket.create_connection(("127.0.0.1", gw.admin_port)) as impatient:
            impatient.sendall(f"POST /v1/keys HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
    described(gw.admin, "/v1/status")
    assert gw.get().status == 200
    importer.rollback()


def test_mistakes_are_explained(gateway):
    gw = gateway(TIERS)
    for body, words in [
        (b"{\xff", "not valid JSON"), ("[]", "JSON object"), ('{"teir": "x"}', "use tier"), ('{"name": 1}', "string"),
        ('{"tier": "gold"}', "gold"), ('{"limits": {"hour": true}}', "must be a rate"), ('{"limits": []}', "object"),
        ('{"limits": {"hour": "lots"}}', "hour=lots"), ('{"expires_at": "soon"}', "the expiry"),
        (json.dumps({"é" * 400: 1}), "é"), ('{"expires": "1d", "expires_at": null}', "give one"),
        (r'{"name": "\u0000"}', "no field may hold"),
    ]:
        assert words in described(gw.admin, "/v1/keys", "POST", 400, body=body)["detail"]
    described(gw.admin, "/v1/keys", "POST", 413, body=" " * 70_000)
    for target in "/v1/keys?limit=0", "/v1/usage?range=%ff", "/v1/usage?from=9&to=5", "/v1/ranking?limit=x":
        described(gw.admin, target, status=400)
    assert '"acount" is not' in described(gw.admin, "/v1/keys?limit=5&acount=acme", status=400)["detail"]
    assert "ip:192.0.2.1" in described(gw.admin, "/v1/usage?caller=127.0.0.1", status=400)["detail"]
    assert 'range "week"' in described(gw.admin, "/v1/usage?range=week", status=400)["detail"]
    for target in "/v1/keys/nonsense", "/v1/keys/k_0123456789abcdef", "/v1/keys/k_0123456789abcdef/usage":
        described(gw.admin, target, status=404)
    described(gw.admin, "/v1/keys/k_0000000000000000", "PATCH", 404, json={"name": "new"})
    described(gw.admin, "/v1/key-preview?id=k_0000000000000000", "POST", 404)
    assert gw.admin.request("PUT", "/v1/keys").headers["Allow"] == "GET, HEAD, POST"
    assert gw.admin.get("/v1/nothing").status == 404
    assert described(gw.admin, "/v1/keys")["keys"] == []


@pytest.mark.both_stores(always=True)
def test_bans_are_listed_and_lifted(gateway):
    ban = {"after": 1, "within": "1min", "for": "10min"}
    gw = gateway({"limits": {"user": {"sliding_window": "1/h", "per": "param:user", "ban": ban}}})
    assert gw.statuses(3, "/?user=a/%ff%1b") == [200, 429, 429]
    [found] = described(gw.admin, "/v1/bans")["bans"]
    assert found["limit"] == "user" and 0 < found["seconds_left"] <= 600 and found["subject"].isprintable()
    path = f"/v1/bans/{quote(found['subject'], safe='')}"
    assert described(gw.admin, path, "DELETE") == {"lifted": 1}
    assert described(gw.admin, "/v1/bans") == {"bans": [], "total": 0}
    described(gw.admin, path, "DELETE", 404)


def test_the_command_lifts_a_subject_as_it_lists_it(gateway):
    ban = {"after": 1, "within": "1min", "for": "10min"}
    port = free_port()
    gw = gateway({"decisions": f"127.0.0.1:{port}", "limits": {"user": {"sliding_window": "1/h", "ban": ban}}})
    Client(port).post("/v1/decide", json=[{"subject": "a\x1bb"}] * 3)
    [found] = wait_until(lambda: gw.cli_json("ban", "list"), "the ban to be saved")
    assert gw.cli_json("ban", "lift", found["subject"]) == {"lifted": 1} and "%1B" in found["subject"]


def test_reload(gateway):
    gw = gateway()
    gw.configure({"routes": [{"match": "GET /reports/{id}", "cost": 10}]})
    described(gw.admin, "/v1/reload", "POST")
    gw.configure({"tires": {}})
    assert "tires" in described(gw.admin, "/v1/reload", "POST", 422)["detail"]
    assert described(gw.admin, "/v1/status")["routes"] == [
        {"match": ["GET /reports/{id}"], "cost": 10, "exempt": False, "limits": []}]
