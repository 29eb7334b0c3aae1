"""Out of descriptors, disk or memory, Weir says so, does what it still can, and recovers unaided.

test_soak.py has the gateway's allocations fail at random under every kind of traffic.
"""

import contextlib
import errno
import json
import os
import re
import resource
import subprocess
from pathlib import Path

import pytest

from consumer import echo_target
from harness import WEIR, Client, Process, Reply, WeirProcess, free_port, in_parallel, wait_until
from harness.program import assert_no_sanitizer_report
from heap import needs_own_allocator, probe_heap

CONFIG = {"auth": "required", "tiers": {"only": {"hour": {"sliding_window": "1000000/h"}}},
          "routes": [{"match": "/scarce", "limits": {"scarce": {"sliding_window": "2/h"}}}]}
LARGE = os.urandom(3 << 20)


@contextlib.contextmanager
def limited(process, kind, most):
    before = resource.prlimit(process.pid, kind)
    resource.prlimit(process.pid, kind, (most, before[1]))
    yield
    resource.prlimit(process.pid, kind, before)


def pay(gw, key, name):
    return gw.post(key=key, headers={"Idempotency-Key": name}, body=name)


def run(prefix, *args, **options):
    """Runs a command of Weir's through another program."""
    done = subprocess.run([*map(str, [*prefix, WEIR, *args])], capture_output=True, stdin=subprocess.DEVNULL,
                          timeout=60, **options)
    done.stderr = done.stderr.decode()
    assert_no_sanitizer_report(done.stderr)
    return done


@pytest.fixture
def pace(upstream, supervise, new_folder):
    """pace(*flags) has yet to be started."""
    def make(*flags):
        port = free_port()
        return supervise(WeirProcess(new_folder("pace"), ["pace", "--upstream", upstream.url, "--listen", port, *flags],
                                     port))
    return make


# Descriptors

def test_a_gateway_without_descriptors_serves_those_it_has_and_makes_the_rest_wait(gateway, upstream, connect):
    gw = gateway(CONFIG | {"access_log": "access.log"})
    key, client, operator = gw.create_key(), connect(gw), connect(gw.admin_port)

    def ask(connection, sender, *args, **parts):
        return connection.send(sender.encode(*args, **parts)).read_response()

    assert ask(client, gw, target="/_weir/healthz").status == ask(operator, gw.admin, target="/healthz").status == 200
    with limited(gw, resource.RLIMIT_NOFILE, 3):
        waiting = [connect(to.port).send(to.encode(target="/v1/status", key=key if to is gw else None))
                   for to in (gw, gw.admin)]
        gw.wait_for_log("cannot accept connections: Too many open files", count=2)
        assert ask(client, gw, key=key).status == 503
        gw.wait_for_log("for want of open files")
        assert ask(client, gw, key="unknown").status == 401
        assert "Too many open files" in ask(operator, gw.admin, "POST", "/v1/reload").json()["detail"]
        for target in ("/metrics", "/v1/usage", "/v1/keys"):
            answer = ask(operator, gw.admin, target=target)
            assert answer.status == 200 or "Too many open files" in answer.json()["detail"]
        answer = ask(operator, gw.admin, "POST", "/v1/keys", json={})
        assert answer.status == 201 or "Too many open files" in answer.json()["detail"]
    assert [connection.read_response().status for connection in waiting] == [200, 200]
    assert pay(gw, gw.issue_key(), "after").status == 200
    gw.reload()


@pytest.mark.parametrize("files", range(8, 64, 5))
def test_a_gateway_with_too_few_descriptors_to_start_says_so(gateway, files):
    gw = gateway({"workers": 8}, start=False)
    done = run(["prlimit", f"--nofile={files}"], "serve", "-c", gw.config_path)
    assert done.returncode == 1 and "open files" in done.stderr.splitlines()[-1], done.stderr


def test_pace_without_descriptors_holds_requests_until_it_has_some(pace, connect):
    proxy = pace().start()
    client = connect(proxy)
    assert client.send(proxy.encode(headers={"Max-Forwards": 0}, method="OPTIONS")).read_response().status
    with limited(proxy, resource.RLIMIT_NOFILE, 3):
        waiting = connect(proxy).send(proxy.encode(target="/waiting"))
        proxy.wait_for_log("Too many open files")
        client.send(proxy.encode())
        proxy.wait_for_log("for want of open files")
    assert waiting.read_response().status == client.read_response().status == 200


def test_pace_raises_its_limit_on_descriptors(pace, connect):
    proxy = pace()
    proxy.command[:0] = ["prlimit", "--nofile=64:1000"]
    proxy.start()
    clients = [connect(proxy) for _ in range(100)]
    assert {client.send(proxy.encode()).read_response().status for client in reversed(clients)} == {200}


def test_fetch_with_fewer_descriptors_than_transfers_gets_every_url(upstream):
    upstream.handler = echo_target
    targets = [f"/{number}" for number in range(200)]
    done = run(["prlimit", "--nofile=40"], "fetch", "--parallel", 200, "--retry", 0,
               *(upstream.url + target for target in targets))
    assert (done.returncode, done.stdout.decode().split()) == (0, targets), done.stderr


# Disk

class Disk(Process):
    """A small file system at `path`, for the commands that start with `enter`. The test sees it at `view`."""

    def __init__(self, folder, size):
        self.path = folder / "mount"
        self.path.mkdir()
        script = f'mount -t tmpfs -o size={size},mode=700 weir "$0" && echo mounted && exec sleep infinity'
        super().__init__(folder, ["unshare", "-rm", "sh", "-c", script, self.path])
        self.start().wait_for_log("mounted")
        self.enter = ["nsenter", f"--target={self.pid}", "--user", "--mount", "--preserve-credentials"]
        self.view = Path(f"/proc/{self.pid}/root{self.path}")

    @contextlib.contextmanager
    def full(self):
        with pytest.raises(OSError) as failure, (self.view / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))
        assert failure.value.errno == errno.ENOSPC
        yield
        (self.view / "filler").unlink()


@pytest.fixture
def disk(supervise, new_folder):
    return supervise(Disk(new_folder("disk"), "16m"))


@pytest.fixture
def housed(disk, gateway):
    """A gateway with its data and its logs on `disk`, which has run once and issued a `key`."""
    places = {"data_dir": disk.path / "data", "log": disk.path / "log", "access_log": disk.path / "access"}
    gw = gateway(CONFIG | places, start=False)
    gw.command[:0], gw.data_dir = disk.enter, disk.view / "data"
    gw.key = gw.start().issue_key()
    assert pay(gw, gw.key, "before").status == 200
    return gw


def lines_of(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def metric(gw, name):
    return int(re.search(rf"^weir_{name} (\d+)", gw.admin.get("/metrics").text, re.MULTILINE)[1])


def test_a_gateway_outlasts_a_full_disk_under_its_data_and_its_logs(disk, housed, upstream):
    gw, key = housed, housed.key
    with disk.full():
        assert gw.statuses(100, "/scarce", key=key) == [200] * 2 + [429] * 98
        assert pay(gw, key, "during").status == 503
        assert pay(gw, key, "before").headers["Idempotent-Replayed"] == "true"
        refusal = gw.admin.post("/v1/keys", json={})
        assert refusal.status == 503 and "the disk is full" in refusal.json()["detail"]
        command = run(disk.enter, "key", "create", "-c", gw.config_path)
        assert (command.returncode, command.stdout) == (1, b"") and "the disk is full" in command.stderr
        wait_until(lambda: metric(gw, "usage_failed_saves_total"))
        notice = f"cannot write the log {disk.path}/log: No space"
        wait_until(lambda: gw.admin.post("/v1/reload") and notice in gw.log())
    assert pay(gw, key, "during").status == 200
    assert gw.get(key=gw.issue_key()).status == 200
    wait_until(lambda: "usage is being saved again" in (disk.view / "log").read_text())
    assert any("lines, which are lost" in line.get("message", "") for line in lines_of(disk.view / "log"))
    assert lines_of(disk.view / "access")[-1]["status"] == 200
    gw.kill()
    assert gw.start().get("/scarce", key=key).status == 429
    assert [request.body for request in upstream.requests if request.body] == [b"before", b"during"]


def test_an_import_that_does_not_fit_gives_the_room_back(disk, housed, tmp_path):
    gw, keys = housed, tmp_path / "keys.csv"
    keys.write_text("key,name\n" + "".join(f"sk_{n},{'n' * 200}\n" for n in range(20000)))
    (disk.view / "filler").write_bytes(bytes(13 << 20))
    command = run(disk.enter, "key", "import", keys, "-c", gw.config_path)
    assert command.returncode == 1 and "the disk is full" in command.stderr
    assert [pay(gw, gw.key, f"after-{n}").status for n in range(5)] == [200] * 5


def test_a_first_start_on_a_full_disk_knows_that_there_are_no_keys(disk, gateway):
    gw = gateway({"auth": "upstream", "data_dir": disk.path / "data"}, start=False)
    gw.command[:0] = disk.enter
    with disk.full():
        assert [gw.start().get(key="a-token-of-the-api").status, gw.get("/_weir/readyz").status] == [200, 200]


def test_a_gateway_starts_on_a_full_disk(disk, housed):
    gw, key = housed, housed.key
    assert gw.get("/scarce", key=key).status == 200
    gw.stop()
    with disk.full():
        assert gw.start().statuses(2, "/scarce", key=key) == [200, 429]
        assert pay(gw, key, "before").headers["Idempotent-Replayed"] == "true"
        wait_until(lambda: metric(gw, "store_failing"))
    wait_until(lambda: not metric(gw, "store_failing"))
    assert pay(gw, key, "after").status == 200
    assert gw.restart().get("/scarce", key=key).status == 429


def test_a_first_start_on_a_full_disk_limits_at_once_and_makes_its_files_later(disk, gateway):
    gw = gateway({"data_dir": disk.path / "data"}, start=False)
    gw.command[:0], gw.data_dir = disk.enter, disk.view / "data"
    with disk.full():
        assert gw.start().get().headers["X-RateLimit-Remaining"] == "99"
        assert Client(gw.admin_port).get("/v1/keys").status == 503
    assert Client(gw.admin_port).get("/v1/keys").status == 401
    assert pay(gw, gw.issue_key(), "after").status == 200


def test_fetch_to_a_full_disk_says_so_and_keeps_the_old_file(disk, upstream):
    upstream.answer(Reply(body=LARGE))
    (disk.view / "out").write_text("old")
    with disk.full():
        for flags in (["-o", disk.path / "out"], ["--parallel", 2, upstream.url + "/first", upstream.url + "/second"]):
            done = run([*disk.enter, "env", f"TMPDIR={disk.path}"], "fetch", *flags, upstream.url)
            assert done.returncode == 23 and "No space left" in done.stderr, done.stderr
    assert {path.name: path.read_text() for path in disk.view.iterdir()} == {"out": "old"}


def test_a_full_cache_costs_only_the_caching(disk, upstream, pace):
    upstream.answer(Reply(body=LARGE, headers={"Cache-Control": "max-age=600"}))
    proxy = pace("--cache", disk.path / "cache")
    proxy.command[:0] = disk.enter
    proxy.start()
    with disk.full():
        done = run(disk.enter, "fetch", "--cache", disk.path / "cache", upstream.url)
        assert (done.returncode, done.stdout) == (0, LARGE) and "No space left" in done.stderr
        assert proxy.get().body == LARGE
        proxy.wait_for_log("No space left")
        assert not list((disk.view / "cache").iterdir())
    assert [proxy.get().body for _ in range(3)] == [LARGE] * 3
    assert len(upstream.requests) == 3


def test_fetch_with_no_room_to_share_budgets_says_so(disk, upstream):
    prefix = [*disk.enter, "env", f"WEIR_STATE_DIR={disk.path}"]
    with disk.full():
        done = run(prefix, "fetch", upstream.url)
        assert done.returncode == 2 and "No space left" in done.stderr
    assert run(prefix, "fetch", upstream.url).stdout == b"ok"


def test_a_result_that_cannot_be_printed_is_an_error(gateway):
    gw = gateway()
    for command in (["key", "create", "-c", gw.config_path], ["check", "-c", gw.config_path], ["version"],
                    ["dashboard", "-c", gw.config_path], ["ban", "list", "--json", "-c", gw.config_path]):
        done = run(["sh", "-c", 'exec "$@" >/dev/full', "sh"], *command)
        assert done.returncode == 1 and "No space left" in done.stderr, command


# Memory

@needs_own_allocator
def test_a_gateway_at_its_limit_on_memory_says_so_and_recovers(gateway, upstream, connect):
    gw = gateway(CONFIG | {"max_head_size": "1MiB"})
    key = gw.create_key()
    assert gw.statuses(10, key=key) == [200] * 10
    data_kb = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{gw.pid}/status").read_text())[1])
    with limited(gw, resource.RLIMIT_DATA, (data_kb + 4096) << 10):
        hoarders = [connect(gw) for _ in range(30)]
        for hoarder in hoarders:
            with contextlib.suppress(ConnectionError):
                hoarder.send(b"GET / HTTP/1.1\r\nLong: " + b"x" * 900_000)
        gw.wait_for_log("out of memory")
        for hoarder in hoarders:
            hoarder.close()
        wait_until(lambda: metric(gw, "connections") == 0)
        assert pay(gw, key, "after").status == 200


@needs_own_allocator
def test_pace_outlasts_failing_allocations(pace, upstream):
    upstream.handler = lambda request: Reply(body=request.body or LARGE[:100_000],
                                             headers={"Cache-Control": "max-age=0", "ETag": '"1"', "Link": "</a>"})
    proxy = pace("--cache", "cache", "--retry", 0, "--idempotent")
    heap = probe_heap(proxy)
    proxy.start()

    def call(number):
        body = LARGE[:number * 100] if number % 2 else None
        response = proxy.request("POST" if body else "GET", f"/{number % 4}", body=body)
        assert response.status >= 500 or response.body == (body or LARGE[:100_000])
        return response.status

    def try_to_call(number):
        with contextlib.suppress(EOFError, ConnectionError):
            call(number)

    heap.fail_one_in = 30
    in_parallel(1000, try_to_call, threads=4)
    heap.fail_one_in = 0
    assert heap.failures > 100
    assert set(in_parallel(20, call, threads=4)) == {200}
    assert "memory" in proxy.log()


@needs_own_allocator
def test_fetch_at_a_limit_on_memory_fails_with_a_message_or_is_right(upstream, tmp_path):
    upstream.handler = lambda request: Reply(body=request.body)
    (tmp_path / "body").write_bytes(LARGE)
    succeeded = set()
    for most in range(4 << 20, 40 << 20, 1 << 19):
        done = run(["prlimit", f"--data={most}"], "fetch", "--retry", 0, "--data-binary", f"@{tmp_path}/body",
                   "--parallel", 3, *[upstream.url] * 3)
        assert done.stdout == LARGE * 3 if done.returncode == 0 else done.returncode > 0 and done.stderr
        succeeded.add(done.returncode == 0)
    assert succeeded == {False, True}
    assert {request.body for request in upstream.requests} == {LARGE}
