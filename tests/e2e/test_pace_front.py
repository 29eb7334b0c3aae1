"""`weir pace` before several APIs, around a command, and behind a token."""

import base64
import os
import pty
import signal
import subprocess
import sys

import pytest

from consumer import echo_target, fetch, pages
from harness import PATIENCE_S, WEIR, Client, Reply, free_port, run_weir

TOKEN = "0123456789abcdef0123"


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\r\n")
    return tmp_path / "token"


def test_each_api_is_under_its_name(pace, upstream, make_upstream):
    other = make_upstream(echo_target)
    upstream.handler = pages(upstream.url, 3)
    proxy = pace("--upstream", f"two={other.url}/v2", url=f"one={upstream.url}")
    assert fetch("--paginate", f"{proxy.url}/one/list").stdout.split() == ["1", "2", "3"]
    assert all("Via" in request.headers for request in upstream.requests)
    assert [proxy.get(target).text for target in ("/two/a?b", "/two", "/two?c")] == ["/v2/a?b\n", "/v2/\n", "/v2/?c\n"]
    for target in ("/", "/twofold/a", "/three/a"):
        assert proxy.get(target).status == 404 and "/one/ /two/" in proxy.get(target).text
    assert proxy.get("/two/../one/list").status == 400
    assert (len(upstream.requests), len(other.requests)) == (3, 3)


def test_a_spent_api_does_not_hold_up_another(pace, upstream, make_upstream):
    upstream.answer(Reply(headers={"X-RateLimit-Limit": 5, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 3000}))
    proxy = pace("--upstream", f"two={make_upstream().url}", url=f"one={upstream.url}")
    assert [proxy.get(target).status for target in ("/one/", "/one/", "/two/")] == [200, 429, 200]


def test_a_limits_path_is_the_callers_or_the_apis(pace, upstream):
    limits = ["/a 1/h", "GET /b/* 1/h", "/v1/c 1/h", "/one/d 1/h", "/two/e 1/h", "/f 1/h"]
    proxy = pace(*(f"--limit={limit}" for limit in limits), url=f"one={upstream.url}/v1")
    for path, second in [("a", 429), ("b/1", 429), ("c", 429), ("d", 429), ("e", 200), ("x/f", 200), ("fa", 200)]:
        assert [proxy.get(f"/one/{path}").status for _ in range(2)] == [200, second]


def test_the_token_is_needed_and_never_passed_on(pace, upstream, token_file):
    upstream.answer(Reply(headers={"Location": "/next"}))
    proxy = pace("--token-file", token_file, url=f"api={upstream.url}")
    for target, headers in [("/api/", {}), ("/api/", {"Weir-Token": TOKEN[:-1]}), (f"/{TOKEN}0/api/", {}), ("/x/", {})]:
        assert proxy.get(target, headers=headers).status == 401
    assert not upstream.requests
    basic = base64.b64encode(f"me:{TOKEN}".encode()).decode()
    for headers in ({"Weir-Token": TOKEN, "Host": "pacer.example.com"}, {"Proxy-Authorization": f"Bearer {TOKEN}"},
                    {"Proxy-Authorization": f"Basic {basic}"}):
        assert proxy.get("/api/a", headers=headers).status == 200
    came_from = {"Referer": f"{proxy.url}/{TOKEN}/api/before"}
    assert proxy.get(f"/{TOKEN}/api/a", headers=came_from).headers["Location"] == f"{proxy.url}/{TOKEN}/api/next"
    assert [request.target for request in upstream.requests] == ["/a"] * 4
    sent = b"".join(request.headers.encode() for request in upstream.requests).decode()
    assert TOKEN not in sent + proxy.log() and basic not in sent


def test_off_loopback_it_listens_only_with_a_token(spawn, upstream, token_file):
    port = free_port()
    flags = ["pace", "--upstream", upstream.url, "--listen", f"0.0.0.0:{port}"]
    assert "--token-file" in run_weir(*flags, status=2).stderr
    spawn(*flags, "--token-file", token_file, port=port)
    assert Client(port).get(headers={"Weir-Token": TOKEN}).status == 200


@pytest.mark.parametrize("args, status, words", [
    (["--upstream", "URL", "--upstream", "b=URL"], 2, "NAME=URL"),
    (["--upstream", "a=URL", "--upstream", "a=URL/x"], 2, "named a"),
    (["--upstream", "URL", "--env", "A"], 2, "go together"),
    (["--upstream", "URL", "--", "true"], 2, "go together"),
    (["--upstream", "a=URL", "--env", "A=b", "--", "true"], 2, "named b"),
    (["--upstream", "URL", "--token-file", "/dev/null"], 2, "one word"),
    (["--upstream", "URL", "--env", "A", "--", "./missing"], 127, "cannot run"),
])
def test_mistakes_are_named(upstream, args, status, words):
    assert words in run_weir("pace", *(arg.replace("URL", upstream.url) for arg in args), status=status).stderr


def test_a_command_gets_its_base_urls_and_gives_its_status(upstream, token_file):
    upstream.handler = echo_target
    done = run_weir("pace", "--upstream", f"a={upstream.url}/a", "--upstream", f"b={upstream.url}", "--token-file",
                    token_file, "--env", "A=a", "--env", "B=b/v1", "--",
                    "sh", "-c", 'cat; curl -s "$A/x" "$B/y"; exit 42',
                    input="typed\n", env={"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}, status=42)
    assert (done.stdout, done.stderr) == ("typed\n/a/x\n/v1/y\n", "")
    run_weir("pace", "--upstream", upstream.url, "--env", "A", "--", "sh", "-c", "kill -PIPE $$",
             status=-signal.SIGPIPE)


STOPS_SLOWLY = """
import os, signal, sys, urllib.request
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
number = signal.sigwait(wanted)
urllib.request.urlopen(os.environ["A"] + "/goodbye")
sys.exit(1 if signal.sigpending() else number)
"""


def around_slow_stopper(upstream):
    return [WEIR, "pace", "--upstream", upstream.url, "--env", "A", "--", sys.executable, "-c", STOPS_SLOWLY]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_goes_to_the_command_which_can_still_call_the_api(upstream, number):
    with subprocess.Popen(around_slow_stopper(upstream), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(PATIENCE_S) == number
    assert upstream.requests[0].path == "/goodbye"


def test_ctrl_c_reaches_the_command_once(upstream):
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(["setsid", "--ctty", *around_slow_stopper(upstream)], stdin=terminal,
                          stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.wait(PATIENCE_S) == signal.SIGINT
    os.close(keyboard)
    os.close(terminal)
