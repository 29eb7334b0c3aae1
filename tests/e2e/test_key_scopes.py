"""A key's scopes, from the command line, an import and the admin API."""

import pytest


@pytest.mark.both_stores
def test_scopes_are_given_replaced_kept_and_removed(gateway):
    gw = gateway()
    key = gw.cli_json("key", "create", "--scope", "admin", "--scope", "orders:read,admin")
    assert key["scopes"] == ["admin", "orders:read"]
    assert gw.cli_json("key", "update", key["id"], "--name", "job")["scopes"] == ["admin", "orders:read"]
    assert gw.admin.request("PATCH", f"/v1/keys/{key['id']}", json={"scopes": ["billing"]}).status == 200
    gw.cli("key", "rotate", key["id"])
    assert [listed["scopes"] for listed in gw.restart().cli_json("key", "list")] == [["billing"]]
    assert "Scope       billing" in gw.cli("key", "show", key["id"]).stdout
    assert gw.cli_json("key", "update", key["id"], "--scope", "")["scopes"] == []


def test_an_import_takes_scopes(gateway):
    gw = gateway()
    gw.cli("key", "import", "-", input='key,name,scopes\nsk_first_0123,a,"admin, read"\nsk_second_012,b,NULL\n')
    assert [(key["name"], key["scopes"]) for key in gw.cli_json("key", "list")] == [("b", []), ("a", ["admin", "read"])]


def test_what_is_no_scope_is_refused(gateway):
    gw = gateway()
    for scopes in ("admin", [1], ['a"b'], ["{a,b}"], ["é"], ["a\nb"], [f"scope{n}" for n in range(200)]):
        reply = gw.admin.post("/v1/keys", json={"scopes": scopes})
        assert reply.status == 400 and "scope" in reply.json()["detail"], scopes
    assert gw.cli_json("key", "list") == []
