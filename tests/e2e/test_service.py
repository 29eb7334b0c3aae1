"""The Debian package and its service, under a running systemd, with the commands of docs/install.md."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import PATIENCE_S, wait_until
from harness.machine import Machine
from harness.package import build_package
from harness.pages import blocks

pytestmark = [pytest.mark.slow, pytest.mark.root]

CONFIG = "/etc/weir/weir.yaml"
INSTALL = "apt-get install --yes --reinstall /build/weir_*.deb"
AS_WEIR = "sudo -u weir weir"


def documented(words):
    [block] = [block for block in blocks("sh", page="docs/install.md") if words in block.text]
    return block.text


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    """It has what the package depends on, and BusyBox to be a client and an API."""
    package = build_package(tmp_path_factory.mktemp("package"))
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    machine = Machine(tmp_path_factory.mktemp("machine"), ["busybox", *re.findall(r"(?:^|, )([\w.+-]+)", depends)])
    (machine.root / "build").mkdir()
    shutil.copy(package, machine.root / "build")
    slow = machine.root / "srv/cgi-bin/slow"
    slow.parent.mkdir()
    slow.write_text("#!/bin/sh\nsleep 0.3\n" + r"printf 'Content-Type: text/plain\r\n\r\nok'")
    slow.chmod(0o755)
    with machine.start():
        machine.run("echo ok >/srv/index.html; systemd-run busybox httpd -f -p 127.0.0.1:3000 -h /srv")
        yield machine
    shutil.rmtree(machine.root)


@pytest.fixture
def machine(booted):
    booted.run(INSTALL)
    yield booted
    booted.run("dpkg --purge weir; rm -rf /var/lib/weir")


def get(machine, key="none", port=8080):
    """The response's fields and body."""
    return machine.run(f"busybox wget -qS -O - --header 'X-API-Key: {key}' http://127.0.0.1:{port}/")


def state(machine, name):
    return machine.run(f"systemctl show --value --property {name} weir")


def listening(machine):
    rows = (line.split() for line in machine.run("cat /proc/net/tcp*").splitlines())
    return {int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A"}


def set_listen(machine, value):
    machine.run(f"sed -i 's|^listen:.*|listen: {value}|' {CONFIG}")


def test_the_documented_steps_give_a_working_gateway(machine):
    assert state(machine, "ActiveState") == "inactive"
    printed = machine.run(documented("systemctl enable"))
    assert "http://127.0.0.1:8081/#token=" in printed and "Reloaded" in printed
    assert "X-RateLimit-Remaining: 99" in get(machine, re.search(r"weir_\w{40,}", printed)[0])


def test_an_ordinary_user_fetches_with_nothing_but_the_package(machine):
    assert machine.run("sudo -u nobody weir fetch http://127.0.0.1:3000/") == "ok"


def test_it_listens_as_soon_as_a_start_returns_however_often(machine):
    machine.run("for i in $(seq 10); do systemctl restart weir; : </dev/tcp/127.0.0.1/8080; done")


def test_a_bad_file_fails_a_reload_and_a_start(machine):
    machine.run(f"systemctl start weir; echo 'brust: 1' >>{CONFIG}")
    machine.run("systemctl reload weir", fails=True)
    assert get(machine).endswith("ok")
    machine.run("systemctl restart weir", fails=True)
    assert (state(machine, "ActiveState"), state(machine, "NRestarts")) == ("failed", "0")
    wait_until(lambda: listening(machine) == {3000}, "the ports to close")


def test_a_busy_port_fails_a_start(machine):
    set_listen(machine, 3000)
    machine.run("systemctl start weir", fails=True)


def test_it_comes_back_after_a_crash(machine):
    machine.run("systemctl start weir; systemctl kill --signal KILL weir")
    wait_until(lambda: (state(machine, "NRestarts"), state(machine, "SubState")) == ("1", "running"), "the restart")
    assert get(machine).endswith("ok")


def test_it_may_use_port_80_a_log_and_a_socket_for_its_group(machine):
    set_listen(machine, '[80, "unix:/run/weir/weir.sock"]')
    machine.run(f"echo 'access_log: /var/log/weir/access.log' >>{CONFIG}; systemctl start weir")
    assert get(machine, port=80).endswith("ok")
    machine.run("sudo -u nobody -g weir test -w /run/weir/weir.sock -a -r /var/log/weir/access.log")
    machine.run("sudo -u nobody test -w /run/weir/weir.sock", fails=True)
    machine.run("sudo -u nobody -g weir test -r /var/lib/weir/admin.token", fails=True)


def test_an_upgrade_restarts_it_with_its_file_keys_and_budgets(machine):
    set_listen(machine, 9090)
    key = machine.run(f"systemctl start weir; {AS_WEIR} key create -c {CONFIG} 2>/dev/null")
    assert '"hour";r=9999;' in get(machine, key, 9090)
    before = state(machine, "MainPID")
    machine.run(INSTALL)
    assert state(machine, "MainPID") != before
    assert '"hour";r=9998;' in get(machine, key, 9090)


@contextmanager
def under_load(machine):
    """Every request must succeed, and be charged once."""
    machine.run(f"sed -i 's|10/s|1000000/s|; s|10000/h|1000000/h|' {CONFIG}; systemctl start weir")
    key = machine.run(f"{AS_WEIR} key create -c {CONFIG} 2>/dev/null")
    command = machine.on_its_network(sys.executable, Path(__file__).with_name("steady_clients.py"), key)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as clients:
        assert clients.stdout.readline() == "started\n"
        yield
        outcomes = json.loads(clients.communicate(timeout=PATIENCE_S)[0])
    assert {outcome.split(": ", 1)[1] for outcome in outcomes} == {"200"}, outcomes
    served = sum(count for outcome, count in outcomes.items() if not outcome.startswith("admin"))
    assert f'"hour";r={1000000 - served - 1};' in get(machine, key)


def test_twenty_restarts_fail_no_request_and_refill_no_quota(machine):
    with under_load(machine):
        for workers in [2, 2, 1, 4, 3] * 4:
            machine.run(f"sed -i '/^workers:/d; $a workers: {workers}' {CONFIG}; systemctl restart weir")
        assert state(machine, "NFileDescriptorStore") == "5"


def test_an_upgrade_fails_no_request(machine):
    with under_load(machine):
        before = state(machine, "MainPID")
        machine.run(INSTALL)
        assert state(machine, "MainPID") != before


def test_the_ports_follow_the_file_and_close_at_a_stop(machine):
    machine.run("systemctl start weir")
    for listen, command, port in [("0.0.0.0:8080", "restart", 8080), (9090, "reload", 9090), (80, "restart", 80)]:
        set_listen(machine, listen)
        machine.run(f"systemctl {command} weir")
        assert listening(machine) == {3000, 8081, port} and get(machine, port=port).endswith("ok")
    machine.run("systemctl stop weir")
    wait_until(lambda: listening(machine) == {3000}, "the ports to close")


def test_a_unix_socket_stays_through_a_restart(machine):
    set_listen(machine, "unix:/run/weir/weir.sock")
    machine.run("systemctl start weir; ln /run/weir/weir.sock /run/weir/before; systemctl restart weir")
    machine.run("test /run/weir/weir.sock -ef /run/weir/before")


def test_systemd_waits_out_a_shutdown_delay_that_is_longer_than_its_own_timeout(machine):
    machine.run(f"echo 'shutdown_delay: 8s' >>{CONFIG}; mkdir /run/systemd/system/weir.service.d")
    try:
        machine.run(r"printf '[Service]\nTimeoutStopSec=4' >/run/systemd/system/weir.service.d/short.conf")
        machine.run("systemctl daemon-reload; systemctl start weir; systemctl stop weir")
        assert state(machine, "Result") == "success"
    finally:
        machine.run("rm -r /run/systemd/system/weir.service.d")


def test_an_upgrade_leaves_a_stopped_service_stopped(machine):
    machine.run(f"systemctl enable weir; {INSTALL}")
    assert state(machine, "ActiveState") == "inactive"


def test_removing_stops_it_and_purging_leaves_only_its_data(machine):
    machine.run(f"systemctl enable --now weir; dpkg --remove weir; test -e {CONFIG}")
    assert (state(machine, "ActiveState"), state(machine, "LoadState")) == ("inactive", "not-found")
    machine.run("dpkg --purge weir; test -e /var/lib/weir/keys.db")
    assert machine.run("find /etc /usr /var -name '*weir*' -not -path '/var/cache/*'") == "/var/lib/weir"
