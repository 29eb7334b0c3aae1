"""`weir top` and `weir dashboard`."""

import shlex
import subprocess
import unicodedata
from urllib.parse import parse_qs, urlsplit

import pytest

from harness import WEIR, Connection, free_port, run_weir, wait_until
from harness.described import issue

CONFIG = {"tiers": {"starter": {"hour": {"sliding_window": "20/h"}}}}


def wait_for_requests(gw, count):
    def counted():
        totals = gw.cli_json("top")["usage"]["totals"]
        return totals["admitted"] + totals["refused"] == count
    wait_until(counted)


@pytest.fixture
def busy(gateway):
    """A gateway, and the key that has spent its budget there."""
    gw = gateway(CONFIG)
    quiet, runaway = gw.issue_key(name="storefront"), gw.issue_key(name="order-sync")
    gw.statuses(5, "/v1/products", key=quiet, headers={"X-Call-Site": "shop.ts:31"})
    gw.statuses(30, "/v1/orders/1042", key=runaway, headers={"X-Call-Site": "sync/orders.py:88"})
    wait_for_requests(gw, 35)
    return gw, runaway


def row_under(heading, text):
    lines = text.splitlines()
    return next(below for line, below in zip(lines, lines[1:]) if line.startswith(heading)).split()


def test_top_names_the_key_the_endpoint_and_the_call_site(busy):
    gw, runaway = busy
    text = gw.cli("top", "--once").stdout
    assert "35 requests, 10 refused, 25 units spent" in text
    assert row_under("NEAREST", text)[:5] == ["order-sync", "hour", "█" * 10, "100%", "now"]
    assert row_under("ENDPOINT", text)[:5] == ["GET", "/v1/orders/{id}", "30", "10", "20"]
    assert row_under("CALL SITE", text)[0] == "sync/orders.py:88"

    own = gw.cli("top", runaway.id, "--range", "7d").stdout
    assert row_under("RATE", own)[-2:] == ["0", "20"] and "shop.ts" not in own
    assert gw.cli_json("top")["callers"][0]["caller"] == runaway.id
    assert gw.cli_json("top", runaway.id)["budgets"][0]["remaining"] == 0
    assert "No requests" in gw.cli("top", "ip:192.0.2.1").stdout


def test_a_caller_is_named_as_top_shows_it(busy):
    gw, runaway = busy
    gw.issue_key(name="order-sync-2")
    assert gw.cli_json("top", "order-sync")["key"]["id"] == runaway.id
    assert gw.cli_json("top", "192.0.2.1")["caller"] == "ip:192.0.2.1"
    assert "no key has" in gw.cli("top", "order", status=1).stderr
    gw.issue_key(name="order-sync")
    assert "several keys" in gw.cli("top", "order-sync", status=1).stderr
    assert "7 days" in gw.cli("top", "--range", "30d", status=2).stderr


@pytest.mark.parametrize("command", ["top", "dashboard"])
def test_output_that_is_lost_is_a_failure(gateway, command):
    with open("/dev/full", "w") as full:
        run = subprocess.run([WEIR, command, "-c", gateway().config_path], stdout=full, stderr=subprocess.PIPE)
    assert run.returncode == 1 and b"could not be printed" in run.stderr


def test_callers_cannot_steer_the_terminal(gateway):
    gw = gateway(CONFIG)
    key = gw.issue_key(name="<b>名前\u202e" + "界" * 50)
    for field in b"X-Call-Site: <b>site\xc2\x9b2J\x9b\t\xe2\x80\xae", b"User-Agent: <i>agent\xc2\x9d0;title\xc2\x9c":
        request = gw.encode("GET", "/%1b[2J/<u>", key=key).replace(b"\r\n\r\n", b"\r\n" + field + b"\r\n\r\n")
        with Connection.to(gw.port) as connection:
            connection.send(request)
            assert connection.read_response().status == 200
    wait_for_requests(gw, 2)

    text = gw.cli("top").stdout
    assert all(shown in text for shown in ("<b>名前", "<b>site", "<i>agent", "<u>"))
    for output in text, gw.cli("top", "--json").stdout, gw.cli("top", "ip:\x1b[2J\a").stdout:
        assert [c for c in output if unicodedata.category(c) in ("Cc", "Cf") and c != "\n"] == []
    widths = [sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) for line in text.splitlines()]
    assert max(widths) <= 120


def test_top_follows_keys_in_a_terminal_and_hands_it_back(busy, tmp_path, cleanup):
    gw, _ = busy

    def tmux(*words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", tmp_path / "tmux", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def see(text, after=()):
        if after:
            tmux("send-keys", *after)
        return wait_until(lambda: text in (screen := tmux("capture-pane", "-p")) and screen, text)

    top = shlex.join([str(WEIR), "top", "-c", str(gw.config_path)])
    tmux("new-session", "-d", "-x", "80", "-y", "24", f"echo before; {top}; echo status $?; stty -a; read line")
    cleanup.callback(tmux, "kill-server")
    assert "sync/orders.py:88" in see("> order-sync")
    assert "sync/orders.py:88" not in see("20/h per key", after=["Down", "Enter"])
    see("> storefront", after=["Escape"])
    see("last 1h", after=["r"])
    see("status 0", after=["C-c"])
    screen = see(" icanon")
    assert "before" in screen and "order-sync" not in screen


def test_the_link_carries_any_token_in_its_fragment(gateway):
    token = "a&b=c+d/e%f-0123456789abcdef"
    gw = gateway({"admin_token": token})
    link = urlsplit(gw.cli("dashboard").stdout.strip())
    assert (link.netloc, link.path, link.query) == (f"127.0.0.1:{gw.admin_port}", "/", "")
    assert parse_qs(link.fragment) == {"token": [token]}
    assert gw.cli("dashboard", "--admin", ":9000").stdout.startswith("http://127.0.0.1:9000/#")
    assert gw.cli("dashboard", "--url", "https://example.com/weir").stdout.startswith("https://example.com/weir/#")
    remote = run_weir("top", "--url", f"http://{link.netloc}", env={"WEIR_ADMIN_TOKEN": token}, cwd=gw.folder)
    assert "0 requests" in remote.stdout


def test_the_token_goes_to_the_running_gateway_and_not_to_the_address_in_the_settings(gateway, upstream):
    port = free_port()
    gw = gateway({"admin": upstream.address}, "--admin", str(port))
    assert "0 requests" in gw.cli("top").stdout
    assert gw.cli("dashboard").stdout.startswith(f"http://127.0.0.1:{port}/#")
    off = gateway({"admin": upstream.address}, "--admin", "off")
    assert "`admin` is off" in off.cli("top", status=2).stderr
    assert upstream.requests == []


def test_top_reaches_a_unix_socket(gateway, tmp_path):
    gw = gateway({"admin": f"unix:{tmp_path}/admin"})
    assert "0 requests" in gw.cli("top").stdout
    assert "--url" in gw.cli("dashboard", status=2).stderr


def test_top_verifies_the_admin_certificate(gateway, certificate):
    own, port = certificate(), free_port()
    gw = gateway({"admin": {"address": port, "tls": own.setting}})
    assert "--cacert" in gw.cli("top", status=1).stderr
    assert "0 requests" in gw.cli("top", "--cacert", own.setting["cert"]).stdout


def test_failures_name_their_remedy(gateway):
    gw = gateway(start=False)
    assert "start the gateway" in gw.cli("dashboard", status=1).stderr
    gw.start()
    assert "`admin` is off" in gw.cli("top", "--admin", "off", status=2).stderr
    assert "start weir serve" in gw.cli("top", "--admin", free_port(), status=1).stderr
    assert "refused the token" in gw.cli("top", env={"WEIR_ADMIN_TOKEN": "wrong"}, status=1).stderr
    assert "check the address" in gw.cli("top", "--url", gw.url, status=1).stderr
    assert "write one like" in gw.cli("top", "--range", "soon", status=2).stderr
    assert "key" in gw.cli("top", "k_0123456789abcdef", status=1).stderr


def test_a_long_name_leaves_room_for_its_refusals(gateway):
    gw = gateway(CONFIG)
    key = gw.issue_key(name="Ромашка 東京 " * 8 + "Ltd")
    gw.statuses(23, "/v1/products", key=key)
    wait_for_requests(gw, 23)
    assert "3 by hour  GET /v1/products" in gw.cli("top", "--once").stdout
    assert key.id in gw.cli("top", key.id).stdout


def test_top_names_no_wait_for_a_cost_that_never_fits(gateway):
    gw = gateway(CONFIG | {"cost": 10})
    key = issue(gw, limits={"hour": "5/h"})
    assert gw.get(key=key).status == 429
    wait_for_requests(gw, 1)
    text = gw.cli("top", key.id).stdout
    assert "however long it waits" in text and "never" in row_under("RATE", text)
