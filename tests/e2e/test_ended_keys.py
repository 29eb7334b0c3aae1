"""A secret that has been stopped gets 401 in every `auth` mode, and never passes as an unknown credential."""

import contextlib
import sqlite3

import pytest

from harness import wait_until
from harness.budgets import hourly, one_tier
from harness.clock import DAY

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


@pytest.mark.both_stores
def test_a_clock_that_steps_back_revives_no_expired_key_and_no_ended_grace(gateway, make_clock):
    clock = make_clock(0)
    gw = gateway(CONFIG, env=clock.env)
    expiring, rotated = gw.issue_key(expires="2s"), gw.issue_key()
    gw.admin.post(f"/v1/keys/{rotated.id}/rotate", json={"grace": "1s"})
    wait_until(lambda: gw.get(key=expiring).status == gw.get(key=rotated).status == 401, "both to end")
    clock.set(-DAY)
    assert statuses(gw, expiring) == statuses(gw, rotated) == {401}
    gw.kill()
    assert statuses(gw.start(), expiring) == statuses(gw, rotated) == {401}


def test_a_revoked_key_in_a_damaged_part_of_the_file_does_not_pass(gateway):
    gw = gateway(CONFIG, start=False)
    gw.cli("key", "import", "-", input="key\n" + "".join(f"sk_imported_{n}\n" for n in range(300)))
    gw.cli("key", "revoke", "sk_imported_299")
    with contextlib.closing(sqlite3.connect(gw.data_dir / "keys.db", isolation_level=None)) as database:
        database.execute("UPDATE blocks SET rows = x'ff' WHERE first = 256")
    assert statuses(gw.start(), "sk_imported_299") == {503}
    assert statuses(gw, "sk_imported_0") == {200} and gw.get("/optional").status == 200
    assert gw.get("/_weir/readyz").status == 503
