"""What `make run` starts."""

import re
import signal
import subprocess
import sys

import pytest

from harness import ROOT, WEIR, Client, Process, free_port, is_listening, wait_until
from harness.program import assert_no_sanitizer_report


class Demo(Process):
    def __init__(self, folder, *flags, port=None):
        port, self.admin_port = port or free_port(), free_port()
        super().__init__(folder, [sys.executable, "-B", ROOT / "demo/main.py", "--listen", f"127.0.0.1:{port}",
                                  "--admin", f"127.0.0.1:{self.admin_port}", *flags], env={"WEIR": str(WEIR)})
        self.gateway_port = port

    def printed(self, label):
        self.wait_for_log("Ctrl-C")
        return re.search(f"^  {label} +(.*)", self.log(), re.MULTILINE)[1]


@pytest.fixture
def demo(supervise, new_folder):
    return lambda *flags, **options: supervise(Demo(new_folder("demo"), *flags, **options)).start()


def test_the_printed_curl_line_works_and_ctrl_c_stops_everything(demo):
    running = demo("--no-traffic")
    answer = subprocess.check_output(running.printed("Try it"), shell=True, text=True)
    assert answer.startswith("HTTP/1.1 200") and "teapot" in answer
    assert "X-RateLimit-Remaining: 99" in answer

    running.signal(signal.SIGINT)

    assert running.wait() == 0
    assert not is_listening(running.gateway_port)
    assert_no_sanitizer_report(running.log())


def test_the_dashboard_soon_shows_the_runaway_loop_and_who_waits(demo):
    running = demo()
    token = re.search("token=(.*)", running.printed("Dashboard"))[1]
    admin = Client(running.admin_port, {"Authorization": f"Bearer {token}"})
    wait_until(lambda: "sync/orders.py:88" in admin.get("/v1/usage").text, "the loop's call site")
    wait_until(lambda: "umbrella" in admin.get("/v1/waiting").text, "the backfill to wait")


def test_a_real_upstream_gets_no_demo_traffic(demo, upstream):
    running = demo("--upstream", upstream.url)
    assert Client(running.gateway_port).get("/mine", key=running.printed("Your key")).text == "ok"
    assert running.stop() == 0
    assert [request.target for request in upstream.requests] == ["/mine"]


def test_a_busy_port_is_explained_in_one_line(demo, upstream):
    running = demo(port=upstream.port)
    assert running.wait() == 1
    [line] = running.log().splitlines()
    assert f"{upstream.address} is in use" in line and "LISTEN=" in line
