"""Importing what a database exported: placeholders and masks are never values, and its spellings are read."""

import pytest


def export(tmp_path, *rows):
    (tmp_path / "keys.csv").write_text("\n".join(["key,tier,account,expires", *rows, ""]))
    return tmp_path / "keys.csv"


@pytest.mark.parametrize("key, cause", [("NULL", "placeholder"), ("sk_live_****ab12", "masked")])
def test_a_missing_or_masked_key_stops_the_import(gateway, tmp_path, key, cause):
    gw = gateway({"auth": "required"})
    done = gw.cli("key", "import", export(tmp_path, "sk_live_4eC39HqLyjWD,,,", f"{key},,,"), status=2)
    assert "keys.csv:3" in done.stderr and cause in done.stderr
    assert gw.get(headers={"X-API-Key": key}).status == 401


def test_keys_without_an_account_do_not_share_one(gateway, upstream, tmp_path):
    gw = gateway({"limits": {"team": {"sliding_window": "1/h", "per": "account"}}})
    gw.cli("key", "import", export(tmp_path, "first-key,NULL,NULL,NULL", "second-key,NULL,NULL,NULL"))
    assert [gw.get(key="first-key").status, gw.get(key="second-key", source="127.0.0.2").status] == [200, 200]
    assert not any("X-Weir-Account" in request.headers for request in upstream.requests)


def test_tiers_and_expiries_are_read_as_exports_spell_them(gateway, tmp_path):
    gw = gateway()
    gw.cli("key", "import", export(tmp_path, "key-a,Production,,2040-03-04 10:00:00", "key-b,PRODUCTION,,2214468000",
                                   "key-c,production,,9999-12-31"))
    assert [(key["tier"], key["expires_at"]) for key in gw.cli_json("key", "list")] == [
        ("production", None), ("production", "2040-03-04T10:00:00Z"), ("production", "2040-03-04T10:00:00Z")]
