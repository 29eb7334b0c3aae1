"""What a released version stored opens whole, in both stores.

Each archive in data/ was written by that version's program, and is opened with the clock set to a minute later.
To add a version's archives:

    WEIR=that/weir RECORD_RELEASE=1 python3 -m pytest tests/e2e/test_released_data.py
"""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from harness import Reply, run_weir, wait_until
from harness.fleet import shared
from harness.redis import Redis

DATA = Path(__file__).parent / "data"
CONFIG = {
    "tiers": {"starter": {"hour": {"sliding_window": "10/h"}, "month": {"fixed_window": "20/month"},
                          "slow": {"token_bucket": "1/day", "burst": 30}},
              "large": {"hour": {"sliding_window": "5000/h"}}},
    "routes": [{"match": "/login", "limits": {"login": {"sliding_window": "1/h", "per": "ip",
                                                        "ban": {"after": 2, "for": "1day"}}}}],
}
IMPORTED, FOREIGN = "imported-secret-0123", "a-token-of-the-api"
FORM = b'--B\r\nContent-Disposition: form-data; name="file"\r\n\r\nhello\r\n--B--\r\n'


def pay(gw, key, order, headers=None, body="amount=5"):
    return gw.post("/pay", key=key, headers={"Idempotency-Key": order, **(headers or {})}, body=body)


def payments(secrets):
    """The arguments of pay(), for each shape of request that has a saved reply."""
    return [(secrets["payer"], "order-1"), (secrets["payer"], "6f1c0f0e-8a57-4d0b-9b5e-3f6a2c7d1e94"),
            (secrets["payer"], "order-2", {"Cookie": "session=abc", "X-User": "ann", "Accept": "*/*"}),
            (secrets["payer"], "order-3", {"Content-Type": "multipart/form-data; boundary=B"}, FORM),
            (FOREIGN, "order-1")]


def remaining(gw, key):
    return {budget["name"]: budget["remaining"] for budget in gw.get("/_weir/usage", key=key).json()["budgets"]}


def fill(gw, upstream):
    """Gives the gateway some of everything that it stores, and returns the secrets."""
    keys = {"spender": gw.create_key(name="Zoë", account="acme", limit="hour=12/h", expires="3650d"),
            "payer": gw.create_key(tier="large"), "revoked": gw.create_key(), "replaced": gw.create_key(),
            "in grace": gw.create_key()}
    gw.cli("key", "import", "-", input=f"key,tier\n{IMPORTED},large\n")
    gw.cli("key", "revoke", keys["revoked"].id)
    gw.cli("key", "rotate", keys["replaced"].id)
    keys["rotated"] = gw.cli_json("key", "rotate", keys["in grace"].id, "--grace", "1day")["key"]
    gw.restart()
    assert gw.statuses(7, "/items/7", key=keys["spender"], headers={"X-Call-Site": "sync.py:42"}) == 7 * [200]
    assert gw.statuses(700, key=IMPORTED) == 700 * [200]
    assert gw.statuses(3, "/login", source="127.0.0.2") == [200, 429, 429]
    for number, payment in enumerate(payments(keys)):
        upstream.answer(Reply(201, f"receipt {number}"))
        assert pay(gw, *payment).status == 201
    upstream.answer(None)
    assert pay(gw, keys["payer"], "interrupted").status == 502
    gw.restart()
    return keys


def observe(gw, secrets, since):
    """What the gateway shows without spending."""
    usage = gw.admin.get(f"/v1/usage?from={since}&to={since + 3600}").json()
    fields = "id name account tier limits status created_at expires_at revoked_at grace_until".split()
    return {
        "keys": [[key[field] for field in fields] for key in gw.cli_json("key", "list")],
        "remaining": [remaining(gw, key) for key in (secrets["spender"], IMPORTED)],
        "bans": [[ban["subject"], ban["limit"]] for ban in gw.admin.get("/v1/bans").json()["bans"]],
        "totals": [usage["totals"][count] for count in ("admitted", "refused", "units")],
        "lists": [sorted([item["name"], item["admitted"], item["refused"]] for item in usage[kind]["items"])
                  for kind in ("endpoints", "call_sites", "callers")],
    }


def check(gw, upstream, facts):
    secrets = facts["secrets"]
    assert observe(gw, secrets, facts["began"]) == facts["observed"]
    upstream.requests.clear()
    upstream.answer(Reply())
    replies = [pay(gw, *payment) for payment in payments(secrets)]
    assert [(reply.status, reply.text) for reply in replies] == [(201, f"receipt {n}") for n in range(len(replies))]
    assert pay(gw, secrets["payer"], "interrupted").status == 410
    assert pay(gw, secrets["payer"], "order-1", body="amount=6").status == 422
    assert gw.get("/login", source="127.0.0.2").status == 429
    assert [gw.get(key=secrets[name]).status for name in ("revoked", "replaced")] == [401, 401]
    assert upstream.requests == []
    assert [gw.get(key=secrets[name]).status for name in ("in grace", "rotated")] == [200, 200]
    assert gw.statuses(6, key=secrets["spender"]) == 5 * [200] + [429]
    assert not gw.records(level="error")


if os.environ.get("RECORD_RELEASE"):
    @pytest.mark.parametrize("kind", ["embedded", "shared"])
    def test_record_this_release(gateway, upstream, redis, new_folder, kind):
        gw, folder = gateway(CONFIG | (shared(redis) if kind == "shared" else {})), new_folder("archive")
        began = int(time.time())
        secrets = fill(gw, upstream)
        facts = {"began": began, "secrets": secrets, "observed": observe(gw, secrets, began)}
        gw.stop()
        (folder / "facts.json").write_text(json.dumps(facts))
        shutil.copytree(gw.data_dir, folder / "data", ignore=shutil.ignore_patterns("*.sock", "admin.token"))
        if kind == "shared":
            redis.call("SAVE")
            shutil.copy(redis.folder / "dump.rdb", folder)
        version = run_weir("version").stdout.split()[1]
        shutil.make_archive(DATA / f"{version}-{kind}", "gztar", folder, owner="root", group="root")
        check(gw.start(), upstream, facts)
else:
    @pytest.mark.parametrize("archive", ["0.2.0-embedded", "0.2.0-shared"])
    def test_released_data_opens_whole(gateway, upstream, supervise, make_clock, new_folder, archive):
        folder = new_folder("archive")
        shutil.unpack_archive(DATA / f"{archive}.tar.gz", folder)
        facts = json.loads((folder / "facts.json").read_text())
        clock, config = make_clock(facts["began"] + 60 - time.time()), CONFIG
        if (folder / "dump.rdb").exists():
            redis = supervise(Redis(folder, "appendonly no", env=clock.env)).start()
            wait_until(lambda: redis.info("loading") == "0")
            config = CONFIG | shared(redis)
        gw = gateway(config, start=False, env=clock.env)
        shutil.copytree(folder / "data", gw.data_dir)
        assert observe(gw.start(), facts["secrets"], facts["began"]) == facts["observed"]
        check(gw.restart(), upstream, facts)

        gw.get(headers={"X-Call-Site": f"my{IMPORTED}s"})
        wait_until(lambda: f"my{'*' * len(IMPORTED)}s" in gw.admin.get("/v1/usage").text, "the old key to be hidden")
