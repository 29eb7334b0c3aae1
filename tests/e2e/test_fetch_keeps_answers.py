"""However `weir fetch` ends, the answers that it got are somewhere, and each page is asked the same question."""

import os
import re
import resource
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from consumer import echo_target, fetch, pages
from harness import PATIENCE_S, WEIR, Reply, run_weir, wait_until


def files(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def rescued(errors):
    return Path(re.search(r"could not take is in (\S+)", errors)[1]).read_text()


@pytest.fixture
def held_up(upstream, tmp_path):
    """Starts on /0 to /9, two at once. When it returns, /1 to /5 are answered, and /0 and /6 wait for `release`."""
    release, children = threading.Event(), []

    def answer(request):
        if request.path in ("/0", "/6"):
            release.wait(PATIENCE_S)
        return echo_target(request)

    def start(*flags, stdout=subprocess.PIPE):
        upstream.handler = answer
        command = ["env", "--default-signal", WEIR, "fetch", "--parallel", "2", *flags]
        children.append(subprocess.Popen(command + [f"{upstream.url}/{n}" for n in range(10)], cwd=tmp_path, text=True,
                                         stdout=stdout, stderr=subprocess.PIPE, env=os.environ | {"TMPDIR": tmp_path}))
        upstream.wait_for_requests(7)
        return children[0]

    start.release = release
    yield start
    release.set()
    for child in children:
        child.kill()
        child.wait()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_the_answers_behind_a_slow_one(held_up, tmp_path, number):
    (tmp_path / "out").write_text("old")
    child = held_up("-o", "out")
    child.send_signal(number)
    errors = child.communicate(timeout=PATIENCE_S)[1]
    assert child.returncode == -number
    assert files(tmp_path) == {"out": "old", "out.partial": "/1\n/2\n/3\n/4\n/5\n"}
    assert "out.partial" in errors and "URL 1, 7; nothing was sent from URL 8 on" in errors


def test_a_signal_prints_them_or_gives_each_its_file(held_up, tmp_path):
    child = held_up(*(word for n in range(10) for word in ("-o", str(n) if n % 2 else "-")))
    child.terminate()
    assert child.communicate(timeout=PATIENCE_S)[0] == "/2\n/4\n"
    assert files(tmp_path) == {"1": "/1\n", "3": "/3\n", "5": "/5\n"}


def test_what_a_closed_pipe_cannot_take_is_rescued(held_up):
    reader, writer = os.pipe()
    child = held_up(stdout=writer)
    os.close(reader)
    os.close(writer)
    held_up.release.set()
    assert rescued(child.communicate(timeout=PATIENCE_S)[1]).startswith("/0\n/1\n/2\n/3\n/4\n/5\n")
    assert child.returncode == 23


def test_a_reader_that_has_stalled_does_not_outlast_a_signal(held_up):
    reader, writer = os.pipe()
    os.write(writer, bytes(65536))
    child = held_up(stdout=writer)
    child.terminate()
    assert rescued(child.communicate(timeout=PATIENCE_S)[1]) == "/1\n/2\n/3\n/4\n/5\n"
    os.close(reader)
    os.close(writer)


def test_a_file_that_cannot_grow_loses_nothing(upstream, tmp_path):
    upstream.handler = lambda request: Reply(body=request.path[1] * 4000)
    (tmp_path / "out").write_text("old")
    done = fetch("--no-share", "-o", "out", *(f"{upstream.url}/{n}" for n in range(5)), cwd=tmp_path, status=23,
                 env={"TMPDIR": tmp_path}, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10000, 10000)))
    kept = files(tmp_path)
    assert (kept["out"], kept["out.partial"], rescued(done.stderr)) == ("old", "0" * 4000 + "1" * 4000, "2" * 4000)
    assert len(upstream.requests) == 3


@pytest.mark.parametrize("failure, status", [(Reply(404, "no"), 22), (None, 52)])
def test_one_failure_keeps_the_rest_and_an_earlier_runs(upstream, tmp_path, failure, status):
    upstream.handler = lambda request: failure if request.path == "/b" else echo_target(request)
    for paths in "abc", "bd":
        done = fetch("-f", "--retry", "0", "-o", "out", *(f"{upstream.url}/{path}" for path in paths),
                     cwd=tmp_path, status=status)
    assert files(tmp_path) == {"out.partial": "/a\n/c\n", "out.partial.2": "/d\n"}
    assert "/b (URL 1)" in done.stderr and "out.partial.2" in done.stderr


@pytest.mark.parametrize("failure", [Reply(401, "who?"), Reply(429, "wait", {"Retry-After": 600})])
def test_a_failed_page_keeps_those_before_it(upstream, tmp_path, failure):
    upstream.handler = lambda request: failure if "page=4" in request.target else pages("", 9)(request)
    done = fetch("--paginate", "--max-time", "60", "-o", "out", upstream.url, cwd=tmp_path, status=22)
    assert files(tmp_path) == {"out.partial": "1\n2\n3\n"} and "(page 4): HTTP" in done.stderr


def test_a_page_that_was_cut_off_is_left_out(upstream, tmp_path):
    ended = threading.Event()

    def stalls():
        yield bytes(1 << 20)
        ended.wait(PATIENCE_S)

    upstream.answer(Reply(body="1\n", headers={"Link": "</2>; rel=next"}), Reply(body=stalls()))
    with subprocess.Popen([WEIR, "fetch", "--paginate", "-o", "out", upstream.url], cwd=tmp_path) as child:
        wait_until(lambda: any(file.stat().st_size > 2 for file in tmp_path.iterdir()))
        child.terminate()
    ended.set()
    assert files(tmp_path) == {"out.partial": "1\n"}


@pytest.mark.parametrize("flags, method", [(["--json"], "POST"), (["-d"], "POST"), (["-X", "GET", "--json"], "GET")])
def test_every_page_gets_the_filter_and_a_key_of_its_own(upstream, flags, method):
    upstream.handler = pages("", 3)
    assert fetch("--paginate", "-H", "Idempotency-Key: k", *flags, "{}", upstream.url).stdout == "1\n2\n3\n"
    assert [(request.method, request.body) for request in upstream.requests] == [(method, b"{}")] * 3
    assert len({request.headers["Content-Type"] for request in upstream.requests}) == 1
    assert len({request.headers["Idempotency-Key"] for request in upstream.requests}) == 3


@pytest.mark.parametrize("method, status", [("POST", 201), ("DELETE", 200)])
def test_a_write_is_not_repeated_for_its_next_page(upstream, method, status):
    upstream.answer(Reply(status, headers={"Link": "</2>; rel=next"}), Reply())
    fetch("--paginate", "-X", method, "-d", "a", upstream.url)
    assert [(request.method, request.body) for request in upstream.requests] == [(method, b"a"), ("GET", b"")]


def test_a_filter_never_follows_to_another_origin(upstream, make_upstream):
    other = make_upstream()
    upstream.answer(Reply(body="1", headers={"Link": f"<{other.url}>; rel=next"}))
    assert "another origin" in fetch("--paginate", "--json", "{}", upstream.url, status=47).stderr
    assert not other.requests


@pytest.mark.parametrize("line, words", [
    ("fetch --rate 1/s --rate 9/h URL", "--rate"), ("fetch -X PUT --request POST URL", "--request"),
    ("fetch -o a URL -o a URL", "-o a"), ("pace --upstream URL --upstream URL/b", "--upstream"),
    ("check --upstream URL --upstream URL/b", "--upstream"), ("key create --name a --name b", "--name")])
def test_a_second_value_is_a_mistake(upstream, tmp_path, line, words):
    assert words in run_weir(*line.replace("URL", upstream.url).split(), status=2, cwd=tmp_path).stderr
    assert not upstream.requests and not files(tmp_path)
