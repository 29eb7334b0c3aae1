"""No acknowledged change is lost to a commit that restarts the WAL as a checkpoint begins: see sqlite/sql.c."""

import contextlib
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Reply, wait_until

AUTOMATIC_AT_FRAMES = 1000


@pytest.fixture
def gw(gateway):
    return gateway({"auth": "required"})


@pytest.fixture
def probe(tmp_path):
    """The environment for checkpoint_probe.c, which makes its files in tmp_path."""
    library = tmp_path / "checkpoint_probe.so"
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("checkpoint_probe.c"), "-lsqlite3",
                    "-o", library], check=True)
    return {"LD_PRELOAD": str(library), "CHECKPOINT_PROBE": str(tmp_path), "ASAN_OPTIONS": "verify_asan_link_order=0"}


def commit_nothing_new(database):
    database.execute(f"PRAGMA user_version = {database.execute('PRAGMA user_version').fetchone()[0]}")


@pytest.mark.parametrize("command, frames", [(["import", "-"], 100), (["create"], AUTOMATIC_AT_FRAMES)],
                         ids=["before an import", "automatic"])
def test_changes_survive_a_commit_at_the_start_of_a_checkpoint(gw, probe, tmp_path, cleanup, command, frames):
    leaked = gw.create_key()
    starting, started, waiting = (tmp_path / name for name in ("starting", "started", "waiting"))
    other = cleanup.enter_context(
        contextlib.closing(sqlite3.connect(gw.data_dir / "keys.db", timeout=0, isolation_level=None)))
    other.executescript("PRAGMA wal_autocheckpoint = 0; PRAGMA synchronous = OFF")
    for _ in range(frames):
        commit_nothing_new(other)

    with ThreadPoolExecutor() as pool:
        paused = pool.submit(gw.cli, "key", *command, input="key\nsk_imported_1\nsk_imported_2\n",
                             env=probe | {"CHECKPOINT_PAUSES": "1"})
        wait_until(starting.exists, "the checkpoint to pause")
        with contextlib.suppress(sqlite3.OperationalError):  # unless writers are locked out
            commit_nothing_new(other)
            wait_until(lambda: len(set(other.execute("PRAGMA wal_checkpoint").fetchone()[1:])) == 1, "a whole copy")
            starting.unlink()
            wait_until(started.exists, "the checkpoint to read the header")
        racing = pool.submit(gw.cli, "key", "create", env=probe)
        wait_until(lambda: racing.done() or waiting.exists(), "the other command to commit, or to wait its turn")
        starting.unlink(missing_ok=True)
        started.unlink(missing_ok=True)
    made = [racing.result().stdout.strip(), "sk_imported_2" if "-" in command else paused.result().stdout.strip()]
    gw.cli("key", "revoke", leaked.id)
    other.close()

    assert [gw.get(key=key).status for key in (*made, leaked)] == [200, 200, 401]
    gw.restart()
    assert [gw.get(key=key).status for key in (*made, leaked)] == [200, 200, 401]


def test_a_copy_made_by_sqlite_checkpoints_nothing_beside_a_gateway(gw, tmp_path):
    key = gw.create_key()
    before = (gw.data_dir / "keys.db").read_bytes()
    subprocess.run(["sqlite3", gw.data_dir / "keys.db", f".backup {tmp_path / 'backup.db'}"], check=True)
    assert (gw.data_dir / "keys.db").read_bytes() == before

    gw.stop()
    for path in gw.data_dir.glob("keys.db*"):
        path.unlink()
    (tmp_path / "backup.db").rename(gw.data_dir / "keys.db")
    assert gw.start().get(key=key).status == 200


def test_the_wal_does_not_grow_with_the_number_of_commits(gw, upstream):
    key = gw.issue_key(tier="production")
    upstream.handler = lambda request: Reply(body=bytes(900_000))
    for number in range(40):
        assert gw.post(key=key, headers={"Idempotency-Key": str(number)}).status == 200
    assert (gw.data_dir / "idempotency.db-wal").stat().st_size < 18_000_000
