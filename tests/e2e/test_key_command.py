"""`weir key`, mostly with no gateway running."""

import json
import re

import pytest

from harness import in_parallel, run_weir

pytestmark = pytest.mark.both_stores


@pytest.fixture
def gw(gateway):
    return gateway(start=False)


def import_csv(gw, text, *flags, **options):
    return gw.cli("key", "import", "-", *flags, input=text, **options)


@pytest.mark.embedded_only
def test_create_prints_the_secret_alone_and_stores_only_its_digest(gw):
    secret = gw.cli("key", "create", "--name", "ci").stdout
    assert re.fullmatch(r"weir_[0-9a-f]{48}\n", secret)
    assert secret[5:-1] not in gw.cli("key", "list", "--json").stdout
    assert gw.data_dir.stat().st_mode & 0o777 == 0o700
    for file in gw.data_dir.iterdir():
        assert file.stat().st_mode & 0o777 == 0o600
        assert secret[5:-1].encode() not in file.read_bytes()


def test_it_needs_no_configuration(tmp_path):
    assert ["new data folder" in run_weir("key", "create", cwd=tmp_path).stderr for _ in range(2)] == [True, False]
    assert "starter" in run_weir("key", "list", "--data-dir", tmp_path / "weir-data").stdout


@pytest.mark.embedded_only
def test_without_the_file_no_key_is_put_in_a_tier_that_the_running_gateway_lacks(gateway):
    weir = gateway({"tiers": {"production": {}}})

    def key(*args, **options):
        return run_weir("key", *args, "--data-dir", weir.data_dir, **options)

    secret = key("create", "--tier", "production").stdout.strip()
    key("import", "-", input="key,tier\nfirst-secret,production\n")
    for refused in (key("create", status=2), key("update", secret, "--tier", "starter", status=2),
                    key("import", "-", input="key,tier\nsecond-secret,production\nthird-secret,\n", status=2)):
        assert 'no tier "starter"' in refused.stderr and f"-c {weir.config_path}" in refused.stderr
    assert [it["tier"] for it in weir.cli_json("key", "list")] == ["production"] * 2
    weir.cli("reload")


@pytest.mark.both_stores(always=True)
def test_show_takes_the_id_or_the_secret(gw):
    key = gw.create_key(tier="production", account="acme", name="Zoë's <b>", expires="2400-01-02")
    shown = gw.cli_json("key", "show", key.id)
    assert shown == gw.cli_json("key", "show", key)
    assert shown | {"created_at": None} == {
        "id": key.id, "name": "Zoë's <b>", "account": "acme", "tier": "production", "limits": {}, "status": "active",
        "created_at": None, "expires_at": "2400-01-02T00:00:00Z", "revoked_at": None, "grace_until": None,
        "scopes": []}
    odd = gw.cli_json("key", "update", gw.create_key().id, "--name", '"a\\b"', "--limit", "hour=5/h")
    assert odd["name"] == '"a\\b"' and gw.cli_json("key", "list") == [odd, shown]
    assert "Zoë's <b>" in gw.cli("key", "show", key.id).stdout


def test_update_changes_only_what_is_given(gw):
    key = gw.create_key(name="ci", limit="second=5/s,burst=7")
    changed = gw.cli_json("key", "update", key.id, "--tier", "production", "--limit", "hour=50_000 per hour")
    assert (changed["name"], changed["tier"]) == ("ci", "production")
    assert changed["limits"] == {"second": "5/s,burst=7", "hour": "50000/h"}
    assert gw.cli_json("key", "update", key.id, "--limit", "second=default")["limits"] == {"hour": "50000/h"}


def test_mistakes_say_what_to_do_and_change_nothing(gw):
    key = gw.create_key()
    before = gw.cli_json("key", "list")
    for words, advice in [
        (["create", "--tier", "gold"], "use one of: starter, production"),
        (["create", "--name", "a\x1b[2J"], "control character"),
        (["create", "--account", "a" * 201], "shorten it to 200"),
        (["create", "--expires", "2001-01-01"], "in the past"),
        (["update", key.id], "nothing to change"),
        (["update", key.id, "--name", "x", "--limit", "day=5/day"], "day"),
        (["update", key.id, "--limit", "hour=1/h", "--limit", "hour=2/h"], "given twice"),
        (["rotate", key.id, "--grace", "soon"], "the grace"),
        (["list", "--status", "gone"], "active, expired or revoked"),
        (["revoke", key.id, key], "too many arguments"),
        (["delete"], "revoke"),
    ]:
        errors = gw.cli("key", *words, status=2).stderr
        assert advice in errors and key not in errors
    assert gw.cli_json("key", "list") == before


def test_an_unknown_key_is_named_only_if_it_is_an_id(gw):
    assert "no key k_0000000000000001" in gw.cli("key", "reset", "k_0000000000000001", status=1).stderr
    assert "hunter2" not in gw.cli("key", "show", "hunter2", status=1).stderr


def test_revoking_is_for_good(gw):
    key = gw.create_key()
    revoked = gw.cli_json("key", "revoke", key.id)
    assert revoked["status"] == "revoked"
    assert gw.cli_json("key", "revoke", key.id) == revoked
    assert "revoked" in gw.cli("key", "rotate", key.id, status=1).stderr
    assert "already stored" in import_csv(gw, f"key\n{key}\n", status=2).stderr


def test_import_is_all_or_none(gw):
    import_csv(gw, "key\nsk-old\n")
    for text, message in [("key\nsk-1\nsk-old\n", ":3: the key is already stored"),
                          ("key\nsk-1\nsk-2\nsk-1\n", ":4: the key is also on line 2"),
                          ("key,tier\nsk-1,starter\nsk-2,gold\n", ":3: there is no such tier")]:
        errors = import_csv(gw, text, status=2).stderr
        assert message in errors and "nothing was imported" in errors and "sk-" not in errors
    assert len(gw.cli_json("key", "list")) == 1


def test_import_skips_unknown_columns_only_when_told_to(gw):
    text = "id,key,created\n7,sk-1,today\n"
    assert "--skip-unknown-columns" in import_csv(gw, text, status=2).stderr
    import_csv(gw, text, "--skip-unknown-columns")
    assert gw.cli_json("key", "show", "sk-1")["tier"] == "starter"


@pytest.mark.both_stores(always=True)
def test_list_pages_through_everything_newest_first_and_filters(gw):
    rows = "".join(f"sk-{n},{'production' if n % 2 else ''},Team {n % 5},job {n}\n" for n in range(2001))
    ids = json.loads(import_csv(gw, "key,tier,account,name\n" + rows, "--json").stdout)["ids"]
    assert [key["id"] for key in gw.cli_json("key", "list")] == ids[::-1]
    assert len(gw.cli("key", "list").stdout.splitlines()) == 1 + 2001
    assert len(gw.cli_json("key", "list", "--tier", "production", "--account", "Team 0")) == 200
    assert [key["name"] for key in gw.cli_json("key", "list", "--search", "JOB 200")] == ["job 2000", "job 200"]
    assert gw.cli_json("key", "list", "--status", "revoked") == []


def test_the_table_lines_up_over_several_pages(gw):
    rows = "".join(f"sk-{n},,,\n" for n in range(5000)) + "sk-last,Zoë & Søn,billing,2400-01-02\n"
    ids = json.loads(import_csv(gw, "key,account,name,expires\n" + rows, "--json").stdout)["ids"]
    today = gw.cli_json("key", "show", ids[0])["created_at"][:10]
    assert gw.cli("key", "list").stdout.splitlines() == [
        "ID                  STATUS  TIER     CREATED     EXPIRES     ACCOUNT    NAME",
        f"{ids[-1]}  active  starter  {today}  2400-01-02  Zoë & Søn  billing",
        *(f"{id}  active  starter  {today}  -           -          -" for id in ids[-2::-1])]


def test_commands_at_once_on_a_new_folder_all_succeed(gw):
    keys = in_parallel(8, lambda _: gw.create_key())
    assert {key["id"] for key in gw.cli_json("key", "list")} == {key.id for key in keys}


def test_each_action_has_help():
    actions = re.findall(r"^  (\w+) ", run_weir("key", "--help").stdout, re.MULTILINE)
    assert len(actions) == 8
    for action in actions:
        assert f"Usage: weir key {action}" in run_weir("key", action, "--help").stdout
