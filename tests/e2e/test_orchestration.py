"""`shutdown_delay` and `workers`: what a gateway needs behind a balancer and in a container."""

import os
import signal
from pathlib import Path

import pytest

from harness import Process, free_port, wait_until

HAPROXY = """
defaults
    mode http
    retries 0
    timeout connect 20s
    timeout client 20s
    timeout server 20s
    timeout check 20s
listen front
    bind 127.0.0.1:{port}
    option httpchk GET /_weir/readyz
    option log-health-checks
    log stdout format raw daemon notice
    server first {first} check inter 100ms fall 3
    server second {second} check inter 100ms fall 3
"""


def begin_stopping(gw):
    gw.signal(signal.SIGTERM)
    gw.wait_for_log("stopping once")


@pytest.mark.threads
def test_during_the_delay_only_readiness_fails_and_a_second_signal_ends_it(gateway, connect):
    gw = gateway()
    gw.reload({"shutdown_delay": "1h"})
    assert "keeps serving, unready, for 1 h" in gw.cli("check").stdout
    assert gw.admin.get("/v1/status").json()["shutdown_delay_ms"] == 3_600_000
    kept = connect(gw)
    begin_stopping(gw)
    assert [gw.get(path).status for path in ("/_weir/readyz", "/_weir/healthz", "/")] == [503, 200, 200]
    assert [kept.send(gw.encode()).read_response().status for _ in range(2)] == [200, 200]
    assert gw.admin.get("/healthz").status == 200
    gw.signal(signal.SIGINT)
    assert gw.wait() == 0


def test_after_the_delay_it_drains(gateway, upstream, connect, held):
    gw = gateway({"shutdown_delay": "200ms"})
    idle, busy = connect(gw), connect(gw).send(gw.encode())
    upstream.wait_for_requests(1)
    begin_stopping(gw)
    assert idle.at_end()
    held.set()
    assert busy.read_response().body == b"late"
    busy.close()
    assert gw.wait() == 0


def test_haproxy_notices_before_any_request_fails(gateway, supervise, new_folder):
    settings = {"routes": [{"match": "/*", "exempt": True}]}
    first, second = gateway(settings | {"shutdown_delay": "1h"}), gateway(settings)
    folder, port = new_folder("haproxy"), free_port()
    (folder / "haproxy.cfg").write_text(HAPROXY.format(port=port, first=first.address, second=second.address))
    front = supervise(Process(folder, ["haproxy", "-db", "-f", "haproxy.cfg"], port,
                              {"PATH": f"{os.environ['PATH']}:/usr/sbin"})).start()
    wait_until(lambda: all(f"front/{name} succeeded" in front.log() for name in ("first", "second")))
    statuses = []

    def is_taken_out():
        statuses.append(front.get().status)
        return "Server front/first is DOWN" in front.log()

    begin_stopping(first)
    wait_until(is_taken_out)
    assert "code: 503" in front.log() and "Connection refused" not in front.log()
    first.stop()
    assert set(statuses + front.statuses(4)) == {200}


def test_workers_follow_the_processors_unless_they_are_given(gateway):
    gw = gateway({"workers": "auto"}, start=False)
    gw.command[:0] = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    gw.start().wait_for_log("running with 1 worker.")
    assert gw.admin.get("/v1/status").json()["workers"] == 1
    gw = gateway({"workers": 1}, "--workers", "3")
    gw.wait_for_log("running with 3 workers.")
    gw.reload()
    assert gw.admin.get("/v1/status").json()["workers"] == 3
    assert "--workers" in gw.cli("serve", "--workers", "0", status=2).stderr


@pytest.mark.slow
@pytest.mark.root
def test_workers_follow_the_quota_of_a_real_control_group(cleanup, gateway):
    assert len(os.sched_getaffinity(0)) > 1, "with one processor a quota would make no difference"
    version_1 = Path("/sys/fs/cgroup/cpu")
    outer = (version_1 if version_1.exists() else version_1.parent) / f"weir-test-{os.getpid()}"
    for group in outer, outer / "inner":
        group.mkdir()
        cleanup.callback(group.rmdir)
    gw = gateway({"workers": "auto"}, start=False)
    gw.command[:0] = ["sh", "-c", f'echo $$ >{group}/cgroup.procs && exec "$@"', "sh"]
    for quota_us, said in [(100000, "1 worker."), (150000, "2 workers.")]:
        (outer / ("cpu.cfs_quota_us" if version_1.exists() else "cpu.max")).write_text(str(quota_us))
        gw.start().wait_for_log(f"running with {said}")
        gw.stop()
