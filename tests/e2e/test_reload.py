"""Changing the configuration of a running gateway."""

import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import WeirProcess, free_port, run_weir, wait_until
from harness.client import Client, in_parallel
from harness.ports import is_listening

TEN_AN_HOUR = {"tiers": {"only": {"hour": {"sliding_window": "10/h"}}}}


@pytest.mark.threads
def test_a_request_under_way_finishes_on_its_old_upstream(gateway, upstream, make_upstream, held):
    gw, other = gateway(), make_upstream()
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(gw.get)
        upstream.wait_for_requests(1)
        gw.reload({"upstream": other.url})
        assert gw.get().body == b"ok"
        held.set()
        assert slow.result().body == b"late"


def test_a_bad_reload_changes_nothing_and_says_why(gateway):
    gw = gateway(TEN_AN_HOUR)
    gw.configure({"teirs": {}})
    gw.signal(signal.SIGHUP)
    gw.wait_for_log("teirs")
    assert "restart" in gw.reload({"workers": 3}, status=2).stderr
    assert "missing/log" in gw.reload({"log": "missing/log"}, status=2).stderr
    assert gw.get().headers["X-RateLimit-Limit"] == "10"
    gw.stop()
    assert "no gateway is running" in gw.reload(TEN_AN_HOUR, status=1).stderr


def test_a_reload_names_the_store_setting_that_it_cannot_change(gateway):
    store = {"url": f"rediss+sentinel://127.0.0.1:{free_port()}/main"}
    gw = gateway({"store": store})
    for change in ({"verify": False}, {"server_name": "other"}, {"sentinel_password": "new"}):
        assert '"store"' in gw.reload({"store": store | change}, status=2).stderr
    assert '"on_store_failure"' in gw.reload({"store": store, "on_store_failure": "deny"}, status=2).stderr


def test_a_reload_reopens_a_rotated_log(gateway):
    gw = gateway({"log": "weir.log"})
    (gw.folder / "weir.log").rename(gw.folder / "weir.log.1")
    gw.reload()
    wait_until(lambda: "reloaded" in (gw.folder / "weir.log").read_text())


@pytest.mark.parametrize("setting", ["log", "access_log"])
def test_a_log_pipe_that_nothing_reads_fails_the_reload_and_holds_nothing_up(gateway, setting):
    gw = gateway()
    os.mkfifo(gw.folder / "pipe")
    gw.configure({setting: "pipe"})
    assert "nothing reads" in gw.admin.post("/v1/reload").json()["detail"]
    with open(os.open(gw.folder / "pipe", os.O_RDWR), "rb") as reader:
        assert gw.admin.post("/v1/reload").status == gw.get().status == 200
        assert reader.readline().startswith(b"{")


def test_a_failed_reload_leaves_the_access_log_where_it_was(gateway):
    gw = gateway({"access_log": "old.log"})
    gw.reload({"access_log": "new.log", "log": "missing/log"}, status=2)
    gw.get("/after")
    wait_until(lambda: "/after" in (gw.folder / "old.log").read_text())


@pytest.mark.threads
def test_a_listener_moves_and_its_connections_finish_their_requests(gateway, upstream, connect, held, cleanup):
    gw, moved = gateway(TEN_AN_HOUR), Client(free_port())
    idle, busy = connect(gw), connect(gw).send(gw.encode())
    multiplexed = cleanup.enter_context(subprocess.Popen(["nghttp", "-v", gw.url], stdout=subprocess.PIPE, text=True))
    cleanup.callback(multiplexed.kill)
    upstream.wait_for_requests(2)
    gw.reload(TEN_AN_HOUR | {"listen": moved.port})
    assert not is_listening(gw.port) and idle.at_end()
    held.set()
    response = busy.read_response()
    assert (response.body, response.headers["Connection"]) == (b"late", "close")
    assert re.search("recv GOAWAY.*late", multiplexed.stdout.read(), re.DOTALL)
    assert moved.get().headers["X-RateLimit-Remaining"] == "7"


def test_listeners_come_and_go_beside_one_that_keeps_its_connections(gateway, connect, tmp_path):
    gw, path, decisions = gateway(), tmp_path / "s", Client(free_port())
    kept = connect(gw)
    for _ in range(2):
        gw.reload({"listen": [f"unix:{path}", gw.port], "decisions": decisions.port, "admin": "off"})
        assert decisions.post("/v1/decide", json={"subject": "a"}).json()["allowed"]
        assert path.is_socket() and not is_listening(gw.admin_port)
        gw.reload({})
        assert gw.admin.get("/v1/status").status == 200
        assert not path.exists() and not is_listening(decisions.port)
    response = kept.send(gw.encode()).read_response()
    assert response.status == 200 and "Connection" not in response.headers


def test_tls_is_turned_on_and_off_at_one_address(gateway, certificate, connect):
    gw, own = gateway(), certificate()
    plain = connect(gw)
    assert plain.send(gw.encode()).read_response().status == 200
    gw.reload({"listen": {"address": gw.port, "tls": own.setting}})
    assert gw.get(tls=own.client()).status == 200 and plain.at_end()
    gw.reload({})
    assert gw.get().status == 200


def test_an_address_that_cannot_be_had_changes_no_listener(gateway):
    gw, taken, spare = gateway(), gateway().port, free_port()
    assert "already in use" in gw.reload({"listen": [spare, taken]}, status=2).stderr
    assert "restart" in gw.reload({"admin": gw.port, "listen": spare}, status=2).stderr
    assert gw.get().status == gw.admin.get("/v1/status").status == 200
    assert not is_listening(spare)


def test_a_restart_is_advised_only_where_it_would_help(gateway, tmp_path):
    port, path = free_port(), f"unix:{tmp_path}/s"
    gw = gateway({"listen": [path, port]}, port=port)
    assert "restart" in gw.reload({"decisions": path}, status=2).stderr
    refusal = gw.reload({"listen": f"192.0.2.1:{port}"}, status=2).stderr
    assert "no such address" in refusal and "restart" not in refusal


def test_the_admin_api_hears_of_the_reload_that_moves_it(gateway):
    gw, port = gateway(), free_port()
    gw.configure({"admin": port})
    assert gw.admin.post("/v1/reload").json() == {"reloaded": True}
    assert Client(port).get("/healthz").status == 200 and not is_listening(gw.admin_port)


def test_commands_find_an_admin_address_that_a_reload_has_moved(gateway):
    gw = gateway()
    gw.reload({"admin": free_port()})
    assert "usage" in gw.cli_json("top")


def test_a_reload_replaces_the_admin_token(gateway):
    gw = gateway()
    first = gw.admin
    (gw.data_dir / "admin.token").unlink()
    gw.reload()
    token = "a-token-that-was-chosen"
    second, chosen = gw.admin, Client(gw.admin_port, {"Authorization": f"Bearer {token}"})
    assert [admin.get("/v1/status").status for admin in (first, second, chosen)] == [401, 200, 401]
    gw.reload({"admin_token": token})
    assert [admin.get("/v1/status").status for admin in (first, second, chosen)] == [401, 401, 200]
    assert [entry["details"]["settings"] for entry in gw.cli_json("audit")] == 2 * [["admin_token"]]


@pytest.mark.threads
def test_reloads_at_once_are_each_answered(gateway):
    gw = gateway()
    gw.configure(TEN_AN_HOUR)
    assert in_parallel(24, lambda _: (gw.admin.post("/v1/reload").status, gw.get().headers["X-RateLimit-Limit"])
                       ) == [(200, "10")] * 24


@pytest.mark.threads
@pytest.mark.parametrize("stop", [False, True])
def test_a_reload_that_waits_holds_up_nothing_else(gateway, certificate, stop):
    gw, own, port = gateway(), certificate(), free_port()
    slow = gw.folder / "slow.pem"
    os.mkfifo(slow)
    gw.configure({"listen": [gw.port, {"address": port, "tls": own.setting | {"cert": slow}}]})
    gw.signal(signal.SIGHUP)
    with slow.open("w") as writer:  # returns once the gateway is reading it
        assert gw.admin.get("/metrics").status == gw.get().status == 200
        if stop:
            gw.signal(signal.SIGTERM)
            gw.wait_for_log("stopping once")
        writer.write(own.cert.read_text())
    if stop:
        assert gw.wait() == 0
    else:
        gw.wait_for_log("reloaded")
        assert Client(port).get(tls=own.client()).status == 200


def test_with_the_store_down_a_reload_works_but_drops_no_tier_in_use(gateway, redis):
    config = {"store": redis.url, "tiers": {"starter": {}, "gold": {}}}
    gw = gateway(config)
    gw.create_key(tier="gold")
    redis.kill()
    gw.reload(config | {"cost": 2})
    refusal = gw.reload(config | {"tiers": {"starter": {}}}, status=2).stderr
    # The gateway counts the keys in its own copy until it has noticed the outage.
    assert "keys or accounts use a tier" in refusal or "1 stored key still uses it" in refusal


def test_a_configuration_from_a_pipe_is_not_reloaded_as_an_empty_one(supervise, upstream, tmp_path):
    flags = ["--upstream", upstream.url, "--admin", "off", "--data-dir", "weir-data"]
    gw = supervise(WeirProcess(tmp_path, ["serve", *flags], free_port()))
    gw.command = ["bash", "-c", 'exec "$@" -c <(echo "auth: required")', "-", *gw.command, "--listen", str(gw.port)]
    gw.start()
    assert "restart" in run_weir("reload", cwd=tmp_path, status=2).stderr
    assert gw.get().status == 401


def test_a_command_that_is_suspended_goes_on_waiting_for_the_gateway(gateway, spawn):
    gw = gateway()
    gw.signal(signal.SIGSTOP)
    command = spawn("reload", "-c", gw.config_path)

    def state():
        return Path(f"/proc/{command.pid}/stat").read_text().split()[2]
    wait_until(lambda: "unix_stream" in Path(f"/proc/{command.pid}/wchan").read_text(), "it to wait for the answer")
    command.signal(signal.SIGSTOP)
    wait_until(lambda: state() == "T")
    command.signal(signal.SIGCONT)
    gw.signal(signal.SIGCONT)
    assert command.wait() == 0
