"""Overflow budgets, in a table that is too small for a few hundred subjects.

To write the archive again:

    WEIR=0.2.0/weir RECORD_FULL_TABLE=1 python3 -m pytest tests/e2e/test_overflow.py -k record
"""

import json
import os
import shutil
import time

from harness import Connection
from harness.fleet import metric, shared
from test_released_data import DATA
from test_shared_tables import JWT, token

ROOMY = {"memory": "64MiB"}


def config(limit):
    return {"memory": "16KiB", "trusted_proxies": ["127.0.0.1/32"], "workers": 1,
            "tiers": {"only": {"hour": {"sliding_window": "100000/h"}}},
            "routes": [{"match": "/file", "limits": {"file": {"per": "param:name", **limit}}}]}


ONCE = config({"sliding_window": "1/h"})


def served(gw, numbers, **parts):
    """Each number asks for a file of its own from a network of its own. Returns those that got it."""
    def status(n):
        request = gw.encode("GET", f"/file?name={n}", headers={"X-Forwarded-For": f"{n % 90 + 11}.{n // 90}.0.1"},
                            **parts)
        return connection.send(request).read_response().status
    with Connection.to(gw.port) as connection:
        return [n for n in numbers if status(n) == 200]


def test_what_strangers_spend_refuses_no_issued_key_or_verified_token(gateway):
    gw = gateway(ONCE | {"jwt": JWT})
    served(gw, range(600))
    gw.reload(ONCE | {"jwt": JWT} | ROOMY)
    assert len(served(gw, range(1000, 1050))) < 50
    assert len(served(gw, range(2000, 2030), key=gw.issue_key())) == 30
    assert len(served(gw, range(3000, 3030), key=token("ann", "acme"))) == 30


def test_limits_with_overage_serve_newcomers_and_bill_nobody_for_others(gateway):
    over = config({"fixed_window": "20/119month", "over": "allow"})
    gw = gateway(over)
    assert len(served(gw, range(200))) == 200 and metric(gw, "budget_overflows_total") > 0
    gw.reload(over | ROOMY)
    assert len(served(gw, list(range(1000, 1015)) * 20 + [1000] * 3)) == 303
    gw.stop()
    assert sum(line["overage"] for line in gw.cli_json("usage", "export", "--from", "2000-01-01")) == 3


def test_a_restore_keeps_them_and_a_copy_to_a_fleet_says_that_it_cannot(gateway, redis, tmp_path):
    gw, restored = gateway(ONCE), gateway(ONCE | ROOMY, start=False)
    spent = served(gw, range(150))
    gw.cli("backup", tmp_path / "weir.backup")
    restored.cli("restore", tmp_path / "weir.backup")
    assert len(spent) > 75 and served(restored.start(), spent) == []

    gw.stop()
    gw.configure(ONCE | shared(redis))
    assert "no overflow budgets" in gw.cli("store", "copy").stderr


if os.environ.get("RECORD_FULL_TABLE"):
    def test_record_a_full_table(gateway, new_folder):
        gw, folder = gateway(ONCE), new_folder("archive")
        spent = [n for n in range(300) if served(gw, [n]) and metric(gw, "budget_overflows_total") == 0]
        assert spent and served(gw, range(300, 320)) != list(range(300, 320))
        gw.stop()
        (folder / "facts.json").write_text(json.dumps({"ended": int(time.time()), "spent": spent}))
        shutil.copytree(gw.data_dir, folder / "data", ignore=shutil.ignore_patterns("*.sock", "admin.token", "*.db*"))
        shutil.make_archive(DATA / "0.2.0-full-table", "gztar", folder, owner="root", group="root")
else:
    def test_the_one_overflow_budget_of_the_last_release_loads_and_refuses_nobody(gateway, make_clock, tmp_path):
        shutil.unpack_archive(DATA / "0.2.0-full-table.tar.gz", tmp_path)
        facts = json.loads((tmp_path / "facts.json").read_text())
        gw = gateway(ONCE | ROOMY, start=False, env=make_clock(facts["ended"] + 60 - time.time()).env)
        shutil.copytree(tmp_path / "data", gw.data_dir)
        assert served(gw.start(), facts["spent"]) == []
        assert len(served(gw, range(1000, 1030))) == 30
        assert not gw.records(level="error") and not list(gw.data_dir.glob("*.damaged"))
