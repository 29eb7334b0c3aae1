"""A secret that has been stopped gets 401 in every `auth` mode, and never passes as an unknown credential."""

import contextlib
import sqlite3

import pytest

from harness.budgets import hourly, one_tier

MODES = {"auth": "required", "routes": [{"match": f"/{auth}", "auth": auth} for auth in ("optional", "upstream")]}
CONFIG = one_tier(MODES, hour=hourly(1000))


def statuses(gw, key):
    return {gw.get(path, key=key).status for path in ("/", "/optional", "/upstream")}


@pytest.mark.both_stores
def test_every_former_secret_is_refused_however_often_a_key_is_rotated(gateway):
    gw = gateway(CONFIG, start=False)
    secrets = ["sk_imported_first"]
    gw.cli("key", "import", "-", input=f"key\n{secrets[0]}\n")
    secrets += [gw.cli_json("key", "rotate", secrets[0])["key"] for _ in range(11)]
    gw.start()
    assert [statuses(gw, secret) for secret in (*secrets[:4], secrets[-1])] == [{401}] * 4 + [{200}]
    assert gw.get("/upstream", key="a-token-of-the-api").status == 200


def test_a_revoked_key_in_a_damaged_part_of_the_file_does_not_pass(gateway):
    gw = gateway(CONFIG, start=False)
    gw.cli("key", "import", "-", input="key\n" + "".join(f"sk_imported_{n}\n" for n in range(300)))
    gw.cli("key", "revoke", "sk_imported_299")
    with contextlib.closing(sqlite3.connect(gw.data_dir / "keys.db", isolation_level=None)) as database:
        database.execute("UPDATE blocks SET rows = x'ff' WHERE first = 256")
    assert statuses(gw.start(), "sk_imported_299") == {503}
    assert statuses(gw, "sk_imported_0") == {200} and gw.get("/optional").status == 200
    assert gw.get("/_weir/readyz").status == 503
