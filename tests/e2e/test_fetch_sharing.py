"""Many processes on one budget. bench/scenarios/shared_budget.py measures how much of it they use."""

import mmap
import struct
import subprocess
import threading
import time

import pytest

from consumer import KEY, FixedWindowApi, fetch, fetch_side_by_side
from harness import PATIENCE_S, WEIR, Reply, in_parallel

SPENT = {"X-RateLimit-Limit": 5, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 600}

LOCK_OFFSET = 24


@pytest.mark.parametrize("dialect, limit, each", [("github", 20, 5), ("openai", 20, 5), ("discord", 5, 1)])
def test_eight_processes_are_never_refused(make_upstream, dialect, limit, each):
    api = FixedWindowApi(dialect, limit)
    upstream = make_upstream(api)
    fetch_side_by_side(upstream.url, each, *KEY, "--parallel", "2")
    assert (api.refused, len(upstream.requests)) == (0, 8 * each)


@pytest.mark.parametrize("limit", [{"token_bucket": "40/s", "burst": 10}, {"sliding_window": "24/s"}])
def test_eight_processes_are_never_refused_by_weir(gateway, limit):
    weir = gateway({"tiers": {"only": {"second": limit, "hour": {"sliding_window": "10000/h"}}}})
    fetch_side_by_side(weir.url, 5, "--retry", "0", "-H", f"X-API-Key: {weir.create_key()}")


@pytest.mark.parametrize("status, rate, burst, each", [
    (429, 200, 150, 30), pytest.param(503, 20, 10, 40, marks=pytest.mark.slow),
    pytest.param(429, 20, 0, 40, marks=pytest.mark.slow)])
def test_nginx_without_hints_refuses_few(nginx, status, rate, burst, each):
    allowance = f"burst={burst} nodelay" if burst else ""
    server = nginx(f"limit_req_status {status}; location / {{ limit_req zone=all {allowance}; empty_gif; }}",
                   f"limit_req_zone $server_port zone=all:1m rate={rate}r/s;")
    fetch_side_by_side(server.url, each, "-o", "/dev/null")
    refused = sum(f'" {status} ' in line for line in server.access_log())
    assert refused < 0.05 * len(server.access_log())


def test_a_rate_is_shared(upstream):
    fetch_side_by_side(upstream.url, 5, "--rate", "20/s", processes=4)
    assert upstream.requests[-1].time - upstream.requests[0].time > 0.75


def test_a_budget_belongs_to_an_origin_and_a_credential(upstream, make_upstream):
    upstream.answer(Reply(headers=SPENT))
    fetch(*KEY, upstream.url)
    refused = fetch("-m", "60", "-H", "X-API-Key: s3cret-key", f"{upstream.url}/other", status=28)
    assert "would make it wait" in refused.stderr and len(upstream.requests) == 1
    fetch("-m", "60", "-H", "Authorization: Bearer other", upstream.url)
    fetch("-m", "60", *KEY, make_upstream().url)
    fetch("-m", "60", *KEY, "--no-share", upstream.url)


def test_a_killed_process_blocks_nobody(upstream):
    ended = threading.Event()
    upstream.handler = lambda request: Reply() if request.path != "/stall" or ended.wait(PATIENCE_S) else None
    with subprocess.Popen([WEIR, "fetch", f"{upstream.url}/stall"]) as victim:
        upstream.wait_for_requests(1)
        victim.kill()
    fetch("-m", "20", f"{upstream.url}/1", f"{upstream.url}/2")
    ended.set()


def test_a_process_that_is_stopped_or_killed_with_the_lock_blocks_nobody(upstream, state_dir):
    fetch(upstream.url)
    with open(state_dir / "budgets.v3", "r+b") as ledger:
        with mmap.mmap(ledger.fileno(), 0) as sheet:
            (free,) = struct.unpack_from("I", sheet, LOCK_OFFSET)
            struct.pack_into("I", sheet, LOCK_OFFSET, free + 1)
            started = time.monotonic()
            fetch(f"{upstream.url}/1", f"{upstream.url}/2")
            assert time.monotonic() - started > 1, "the lock was not held"


@pytest.mark.parametrize("count", [4, pytest.param(10_000, marks=pytest.mark.slow)])
def test_short_lived_processes_leave_bounded_state(upstream, state_dir, count):
    fetch(upstream.url)
    (ledger,) = state_dir.iterdir()
    size = ledger.stat().st_size
    in_parallel(count, lambda number: fetch("-H", f"X-API-Key: {number}", upstream.url), threads=4)
    assert [file.stat().st_size for file in state_dir.iterdir()] == [size]


def test_a_folder_that_others_can_write_to_is_refused(upstream, state_dir):
    state_dir.chmod(0o777)
    assert "WEIR_STATE_DIR" in fetch(upstream.url, status=2).stderr
    assert not upstream.requests


def test_the_file_holds_no_secret(upstream, state_dir):
    upstream.answer(Reply(headers=SPENT))
    fetch(*KEY, f"{upstream.url}/hooks/XoXbWqkTfRzLmNpa/bot1234:s3cret?token=s3cret")
    stored = (state_dir / "budgets.v3").read_bytes()
    assert b"GET /hooks/*/*\0" in stored and b"s3cret" not in stored and b"XoXb" not in stored
