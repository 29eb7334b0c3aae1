"""Named tokens of the admin API, and their roles."""

import re

import pytest

from harness import run_weir
from harness.client import Client
from harness.described import DESCRIPTION, described

ROLES = ["read", "keys", "admin"]
SECRETS = {role: f"{role}-7f3c9a1e5b8d2046e9c7a3f1b5d80246" for role in ROLES}
TOKENS = {f"{role}-bot": {"token": SECRETS[role], "role": role} for role in ROLES}


def signed_in(gw, secret):
    return Client(gw.admin_port, {"Authorization": f"Bearer {secret}"})


def operations():
    for path, methods in DESCRIPTION["paths"].items():
        for method, operation in methods.items():
            if path.startswith("/v1/") and method != "parameters":
                yield method.upper(), re.sub(r"\{\w+\}", "k_0123456789abcdef", path), operation["x-role"]


def test_each_operation_takes_the_roles_that_its_description_gives(gateway):
    gw = gateway({"admin_tokens": TOKENS})
    for method, path, least in operations():
        assert Client(gw.admin_port).request(method, path).status == 401
        for role in ROLES:
            answer = signed_in(gw, SECRETS[role]).request(method, path)
            assert (answer.status == 403) == (ROLES.index(role) < ROLES.index(least)), (method, path, role)
            assert answer.status != 401
            if answer.status == 403:
                assert f"has the role {role}, and this needs the role {least}" in answer.json()["detail"]
    readers = {path for method, path, least in operations() if least == "read" and method != "GET"}
    assert readers == {"/v1/key-search", "/v1/key-preview"}
    assert described(gw.admin, "/v1/audit?actor=read-bot")["entries"] == []
    assert described(gw.admin, "/v1/status")["token"] == {"name": "admin_token", "role": "admin"}


def test_tokens_come_from_the_environment_or_a_file_follow_reloads_and_stay_secret(gateway):
    tokens = {"env": {"token": "${BOT_TOKEN}", "role": "read"}, "file": {"token_file": "bot.token", "role": "keys"}}
    gw = gateway({"admin_tokens": tokens}, env={"BOT_TOKEN": SECRETS["read"]}, start=False)
    (gw.folder / "bot.token").write_text(SECRETS["keys"] + "\r\n", "utf-8-sig")
    gw.start()

    def who(secret):
        return signed_in(gw, secret).get("/v1/status").json().get("token")
    assert who(SECRETS["read"]) == {"name": "env", "role": "read"}
    assert who(SECRETS["keys"]) == {"name": "file", "role": "keys"}

    (gw.folder / "bot.token").write_text(SECRETS["admin"])
    gw.reload({"admin_tokens": {"file": tokens["file"]}})
    assert [who(SECRETS[role]) for role in ROLES] == [None, None, {"name": "file", "role": "keys"}]
    change = described(gw.admin, "/v1/audit")["entries"][0]
    assert set(change["details"]["settings"]) == {
        "admin_tokens.file.token", "admin_tokens.env.token", "admin_tokens.env.role"}

    checked = gw.cli("check").stdout
    assert 'the admin token "file" has the role keys' in checked
    shown = checked + gw.log() + "".join(gw.admin.get(path).text for path in ("/v1/status", "/v1/audit", "/metrics"))
    stored = b"".join(path.read_bytes() for path in gw.data_dir.iterdir() if path.is_file())
    assert not any(secret in shown or secret.encode() in stored for secret in SECRETS.values())
    (gw.folder / "bot.token").write_text(SECRETS["admin"], "utf-16")
    assert "not UTF-8 text" in gw.cli("check", status=2).stderr
    (gw.folder / "bot.token").unlink()
    gw.cli("key", "list")


def test_one_token_is_not_given_the_saved_answer_of_another(gateway):
    gw = gateway({"admin_tokens": TOKENS})
    made = [client.post("/v1/keys", headers={"Idempotency-Key": "signup-1"}).json()["key"]
            for client in (gw.admin, gw.admin, signed_in(gw, SECRETS["keys"]))]
    assert made[0] == made[1] != made[2]
    assert [entry["actor"] for entry in gw.cli_json("audit")] == ["keys-bot", "admin_token"]


SECRET = SECRETS["read"]


@pytest.mark.parametrize("tokens, cause", [
    (f"{{a: {{token: {SECRET}}}}}", "role is missing"),
    (f"{{a: {{token: {SECRET}, role: root}}}}", "read, keys"),
    (f"{{a: {SECRET}}}", "write names with values"),
    ("{a: {role: read}}", "either token or token_file"),
    ("{a: {token: hunter2, role: read}}", "easy to guess"),
    (f"{{a: {{token_file: {SECRET}, role: read}}}}", "cannot read this file"),
    (f"{{a: {{token: {SECRET}, role: read}}, b: {{token: {SECRET}, role: admin}}}}", '"a" has the same token'),
    (f"{{a: {{token: {SECRET}, role: read}}}}\nadmin_token: {SECRET}", "is also admin_token"),
    (f"{{admin_token: {{token: {SECRET}, role: read}}}}", "use another"),
])
def test_a_mistake_is_named_without_the_token(tmp_path, tokens, cause):
    path = tmp_path / "weir.yaml"
    path.write_text(f"upstream: http://127.0.0.1:3000\nadmin_tokens: {tokens}\n")
    errors = run_weir("check", "-c", path, status=2).stderr
    assert cause in errors and SECRET not in errors and "hunter2" not in errors
