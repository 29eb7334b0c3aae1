"""`weir fetch --requests --results`: every line gets one result, however often the run is cut short."""

import base64
import collections
import contextlib
import json
import os
import pty
import random
import re
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from consumer import KEY, echo_target, fetch
from harness import PATIENCE_S, WEIR, Reply, free_port, wait_until


class Job:
    def __init__(self, folder, base):
        self.requests, self.out, self.state = (folder / name for name in ("in.jsonl", "out.jsonl", "out.jsonl.state"))
        self.flags = ["--requests", self.requests, "--results", self.out, "--base", base]

    def write(self, *lines):
        self.requests.write_text("".join((it if isinstance(it, str) else json.dumps(it)) + "\n" for it in lines))

    def run(self, *flags, **options):
        return fetch(*self.flags, *flags, **options)

    @contextlib.contextmanager
    def running(self, *flags, **options):
        with subprocess.Popen([WEIR, "fetch", *self.flags, *flags], **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def results(self):
        lines = list(map(json.loads, self.out.read_bytes().splitlines()))
        by_id = {line.pop("id"): line for line in lines}
        assert len(by_id) == len(lines)
        return by_id


@pytest.fixture
def job(tmp_path, upstream):
    return Job(tmp_path, upstream.url)


def posts(count):
    return [{"id": f"n{number}", "url": f"/items/{number}", "json": {"n": number}} for number in range(count)]


def paths(upstream):
    return sorted(request.path for request in upstream.requests)


def test_each_field_of_a_line_is_sent(job, upstream):
    job.write({"url": "/a"}, "", "# a comment",
              {"id": 7, "url": upstream.url + "/b", "json": {"é": [1]}, "headers": {"x-team": "own", "X-N": 5}},
              {"id": "c", "url": "c?d=1", "method": "put", "body": "a=\0é", "json": None})
    job.run("-H", "X-Team: all", "-G", "-d", "k=v")
    get, post, put = upstream.requests
    assert (get.method, get.target, get.headers["X-Team"]) == ("GET", "/a?k=v", "all")
    assert (post.method, json.loads(post.body)) == ("POST", {"é": [1]})
    assert post.headers["Content-Type"] == "application/json"
    assert (post.headers.all("X-Team"), post.headers["X-N"]) == (["own"], "5")
    assert (put.method, put.target, put.body) == ("PUT", "/c?d=1&k=v", "a=\0é".encode())
    assert list(job.results()) == [1, 7, "c"]


def test_each_kind_of_answer_is_one_line(job, upstream):
    job.write(*({"id": number, "url": "/"} for number in range(5)))
    upstream.answer(Reply(429, headers={"Retry-After": "0.01"}),
                    Reply(body='{\n "a b": 12345678901234567890.0\n}', headers={"Content-Type": "application/json"}),
                    Reply(body='"é"\n'), Reply(body=b"\xff\0"), Reply(404, "gone", [("A", "1"), ("a", "2")]),
                    Reply(204))
    assert "in.jsonl:4: HTTP 404" in job.run("-i", status=22).stderr
    assert '"body":{"a b":12345678901234567890.0}' in job.out.read_text()
    results = job.results()
    outcomes = [(it["status"], it["attempts"]) for it in results.values()]
    assert outcomes == [(200, 2), (200, 1), (200, 1), (404, 1), (204, 1)]
    assert (results[1]["body"], results[3]["body"], results[3]["headers"]["a"]) == ('"é"\n', "gone", "1, 2")
    assert (base64.b64decode(results[2]["body"]), results[2]["encoding"]) == (b"\xff\0", "base64")
    job.run(status=22)
    assert len(upstream.requests) == 6


@pytest.mark.parametrize("path", ["", "/v1/"])
def test_a_batch_file_of_openais_works(tmp_path, upstream, path):
    job = Job(tmp_path, upstream.url + path)
    job.write({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {"model": "big"}})
    job.run()
    assert [(it.path, it.body) for it in upstream.requests] == [("/v1/chat/completions", b'{"model": "big"}')]
    assert job.results()["a"]["custom_id"] == "a"


def test_a_list_of_urls_has_results_too_and_no_credential_is_stored(job, upstream):
    listed = f"url\nhttp://me:s3cret@{upstream.address}/a?api_key=s3cret&b=1\n{upstream.url}/c\n"
    for _ in range(2):
        fetch(*KEY, "--input", "-", "--results", job.out, input=listed)
    assert paths(upstream) == ["/a", "/c"]
    assert job.results()[2]["url"] == f"{upstream.url}/a?api_key=[hidden]&b=1"
    assert b"s3cret" not in job.out.read_bytes() + job.state.read_bytes()
    assert job.state.read_bytes().startswith(b"weir job state 2\n") and job.state.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("line, words", [
    ('{"url": "/a"', "not valid JSON"), ('{"url": "/a"} {"url": "/b"}', "not valid JSON"),
    ('["/a"]', "one JSON object"),
    ({"id": 1}, '"url"'), ({"url": "/a b"}, "%20"), ({"url": "ftp://127.0.0.1/"}, "http://"),
    ({"url": "http://127.0.0.1:99999/"}, "not a URL"), ({"url": "/", "header": {}}, 'unknown field "header"'),
    ({"url": "/", "id": "n0"}, "earlier line"), ({"url": "/", "id": []}, "string or a number"),
    ({"url": "/", "method": "GET /"}, "method"), ({"url": "/", "headers": {"A": "b\r\nC: d"}}, "line break"),
    ({"url": "/", "json": 1, "body": "a"}, "not both"), ('{"url": "/", "url": "/b"}', "twice"),
])
def test_a_bad_line_is_named_before_anything_is_sent(job, upstream, line, words):
    job.write(*posts(2), line)
    assert re.search(f"in.jsonl:3: .*{re.escape(words)}", job.run(status=3).stderr)
    assert not upstream.requests and not job.out.exists()


@pytest.mark.parametrize("start, end", [("\ufeff", "\r\n"), ("", "\r"), ("\n", " \n\n")])
def test_a_file_is_read_however_it_was_saved(job, upstream, start, end):
    job.requests.write_bytes((start + end.join(map(json.dumps, posts(2)))).encode())
    job.run()
    assert list(job.results()) == ["n0", "n1"]


def test_another_file_is_never_written_to(job, upstream):
    job.write(*posts(1))
    for text in ("my notes", job.requests.read_text()):
        job.out.write_text(text)
        assert "no result of weir fetch" in job.run(status=2).stderr and job.out.read_text() == text
    fetch("--requests", job.requests, "--results", job.requests, status=2)
    job.state.write_bytes(b"weir job state 3\n".ljust(64, b"\0"))
    assert "format 2" in job.run(status=2).stderr
    assert not upstream.requests


@pytest.fixture
def cut_off(job, upstream):
    """Kills a run of three writes while the API has the second."""
    def run(*flags):
        done = threading.Event()
        upstream.handler = lambda request: Reply() if request.path != "/items/1" or done.wait(PATIENCE_S) else None
        job.write(*posts(3))
        with job.running(*flags):
            upstream.wait_for_requests(2)
            assert "another weir fetch" in job.run(status=2).stderr
        done.set()
    return run


@pytest.mark.parametrize("later", [[], ["--idempotent"]])
def test_a_write_whose_outcome_is_unknown_is_reported_and_not_repeated(job, upstream, cut_off, later):
    cut_off()
    assert "in.jsonl:2: outcome unknown" in job.run(*later, status=56).stderr
    job.run(status=56)
    assert [it.get("outcome") for it in job.results().values()] == [None, "unknown", None]
    assert paths(upstream) == ["/items/0", "/items/1", "/items/2"]


@pytest.mark.parametrize("later", [pytest.param([], marks=pytest.mark.slow), ["--idempotent"]])
def test_a_line_keeps_its_key_and_waits_for_its_earlier_attempt(job, upstream, cut_off, later):
    cut_off("--idempotent")
    job.out.write_text(job.out.read_text() + '{"id":"n1","sta')
    job.write(*posts(3)[1::-1])
    upstream.answer(Reply(409, headers={"Retry-After": "0.01"} if later else {}), Reply())
    job.run(*later)
    assert [it["status"] for it in job.results().values()] == [200, 200]
    job.out.unlink()
    job.run("--idempotent")
    keys = collections.Counter(request.headers["Idempotency-Key"] for request in upstream.requests)
    assert list(keys.values()) == [1, 3, 1, 1]


def test_a_write_that_was_refused_or_never_left_is_sent_by_the_next_run(job, upstream):
    job.write(*posts(3))
    fetch(*job.flags[:4], "--base", f"http://127.0.0.1:{free_port()}", "--retry", "0", status=7)
    assert [(it["status"], it["retry"], "error" in it) for it in job.results().values()] == [(0, True, True)] * 3
    upstream.answer(Reply(429, headers={"Retry-After": "600"}))
    with job.running("--no-share", "--parallel", "3", stderr=subprocess.PIPE) as process:
        assert b"follows in" in process.stderr.readline()
        wait_until(lambda: job.state.read_bytes()[-3] == 0, "the refusal to be noted")
    upstream.answer(Reply())
    job.run()
    assert [it["status"] for it in job.results().values()] == [200] * 3


@pytest.mark.parametrize("line, reply, again", [
    ({}, Reply(500), True), ({}, Reply(401), True), ({}, Reply(403, "rate limit exceeded"), True),
    ({"json": 1, "headers": {"Idempotency-Key": "k"}}, Reply(502), True),
    ({"json": 1}, Reply(503, headers={"Retry-After": "0.01"}), True),
    ({"json": 1}, Reply(503), False), ({}, Reply(500, headers={"X-Should-Retry": "false"}), False),
    ({}, Reply(404), False),
])
def test_the_next_run_sends_a_failed_line_again_if_that_is_safe_and_may_help(job, upstream, line, reply, again):
    job.write({"url": "/"} | line)
    upstream.answer(reply, Reply())
    job.run("--retry", "0", "--no-share", status=22)
    assert ("outcome" in job.results()[1]) == ("json" in line and not again)
    job.run(status=0 if again else 22)
    assert (len(upstream.requests), job.results()[1]["status"]) == ((2, 200) if again else (1, reply.status))


def test_a_refusal_says_nothing_of_the_attempt_after_it(job, upstream):
    job.write(*posts(1))
    upstream.answer(Reply(429, headers={"Retry-After": "0.01"}), Reply(500), Reply())
    for _ in range(2):
        job.run("--retry", "1", "--no-share", status=22)
        assert (len(upstream.requests), job.results()["n0"]["outcome"]) == (2, "unknown")


@pytest.mark.parametrize("power_cut", [True, False])
def test_a_write_is_on_the_disk_before_it_leaves(job, upstream, tmp_path, power_cut):
    probe, syncs, done = tmp_path / "sync_probe.so", tmp_path / "syncs", threading.Event()
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("sync_probe.c"), "-o", probe], check=True)
    upstream.handler = lambda request: Reply() if request.path != "/items/40" or done.wait(PATIENCE_S) else None
    job.write(*({"id": number, "url": f"/{'items' if number % 4 == 0 else 'others'}/{number}", "json": 1}
                for number in range(200)))
    with job.running(env=os.environ | {"LD_PRELOAD": str(probe), "SYNC_PROBE": str(syncs),
                                       "ASAN_OPTIONS": "verify_asan_link_order=0"}):
        upstream.wait_for_requests(41)
    done.set()
    if power_cut:
        sizes = dict(map(int, line.split()) for line in syncs.read_text().splitlines())
        os.truncate(job.out, sizes.get(job.out.stat().st_ino, 0))
        state = bytearray(job.state.read_bytes()[:sizes[job.state.stat().st_ino]])
        for boot in range(64 + 32, len(state), 40):
            state[boot] ^= 1
        job.state.write_bytes(state)
    job.run("--no-share", status=56)
    sent = [int(request.path.split("/")[2]) for request in upstream.requests]
    unknown = {number for number, result in job.results().items() if "outcome" in result}
    assert sent == sorted(set(sent)) and unknown | set(sent) == set(range(200))
    assert max(unknown) < 100 if power_cut else unknown == {40}


@pytest.mark.parametrize("with_base", [True, False])
def test_the_command_lines_credentials_go_to_one_origin(job, upstream, make_upstream, with_base):
    other = make_upstream()
    lines = [{"url": upstream.url}, {"url": other.url}, {"url": other.url, "headers": {"X-Api-Key": "own"}}]
    job.write(*lines[::-1] if with_base else lines)
    job.flags = job.flags if with_base else job.flags[:4]
    said = job.run("-u", "me:pw", "-H", "X-Api-Key: mine", "-H", "Cookie: a=b", "-H", "X-Team: all").stderr
    assert f"only to {upstream.url}" in said

    def seen(api):
        return {tuple(map(it.headers.get, ["Authorization", "X-Api-Key", "Cookie", "X-Team"])) for it in api.requests}
    assert seen(upstream) == {("Basic bWU6cHc=", "mine", "a=b", "all")}
    assert seen(other) == {(None, None, None, "all"), (None, "own", None, "all")}


def test_harmless_headers_and_a_lines_own_credentials_go_to_any_host(job, upstream):
    harmless = ["Content-Type", "X-Author", "X-Design", "X-Assignee", "X-Partition-Key"]
    job.write(*({"url": upstream.url.replace("127.0.0.1", host), "headers": {"Authorization": host}}
                for host in ("127.0.0.1", "localhost")))
    assert not fetch(*job.flags[:4], *(f"-H{name}: a" for name in harmless)).stderr
    assert sorted(it.headers.get("Authorization") for it in upstream.requests) == ["127.0.0.1", "localhost"]
    assert {it.headers.get(name) for it in upstream.requests for name in harmless} == {"a"}


@pytest.mark.parametrize("flags, words", [
    (KEY, "--base"), (["-G", "-d", "api_key=k"], "-G"), (["-u", "me:pw"], "Authorization"),
    *((["-H", f"{name}: k"], name) for name in ("X-PagerDuty-Token", "X-RateLimit-Bypass-Token", "X-Author-Key"))])
def test_credentials_with_two_hosts_to_choose_from_are_a_mistake(job, upstream, flags, words):
    job.write({"url": upstream.url}, {"url": upstream.url.replace("127.0.0.1", "localhost")})
    assert re.search(f"in.jsonl:2: .*{words}", fetch(*job.flags[:4], *flags, status=3).stderr)
    assert not upstream.requests


def test_only_a_line_that_had_no_effect_may_be_changed(job, upstream):
    lines = posts(3)
    job.write(*lines[:2])
    upstream.answer(Reply(), Reply(400), Reply())
    job.run(status=22)
    job.write(lines[0] | {"json": 1}, *lines[1:])
    assert "in.jsonl:1: another request was sent" in job.run(status=3).stderr
    job.write(lines[2], lines[0], lines[1] | {"json": 1})
    job.run()
    assert paths(upstream) == ["/items/0", "/items/1", "/items/1", "/items/2"] and len(job.results()) == 3


def pay(name, **more):
    return {"url": "/pay", "json": {"to": name}} | more


def numbered(lines, first=1):
    return [line | {"id": number} for number, line in enumerate(lines, first)]


def refuse_bad(request):
    return Reply(400 if b"bad" in request.body or request.headers.get("X-To") == "bad" else 200)


ANN, BAD, BOB = map(pay, ["ann", "bad", "bob"])
BY_HEADER = [pay("", headers={"X-To": name}) for name in ("bad", "bob")]


@pytest.mark.parametrize("before, edits", [
    ([ANN, BAD, BOB], [[ANN, BOB], [ANN, BOB, BAD], numbered([ANN, BAD, BOB], 10),
                       [ANN, json.dumps(BOB, separators=",:")]]),
    (numbered([ANN, BAD, BOB]), [numbered([ANN, BOB]), numbered([ANN, BAD, BOB], 10), [ANN, BOB]]),
    (BY_HEADER, [BY_HEADER[::-1]]),
])
def test_a_write_that_was_sent_is_not_sent_from_another_line(job, upstream, before, edits):
    upstream.handler = refuse_bad
    job.write(*before)
    job.run("--idempotent", status=22)
    for lines in edits:
        job.write(*lines)
        assert "put it back" in job.run("--idempotent", status=3).stderr
    job.write(*before[:-2], "", before[-1], before[-1] | {"id": "copy"})
    job.run("--idempotent")
    assert len(upstream.requests) == len(before) + 1


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 40))])
def test_random_edits_never_repeat_a_write(job, upstream, seed):
    """A write's `X-To` stays with it through every edit, and several writes have one body."""
    chance = random.Random(seed)
    upstream.handler = refuse_bad

    def fresh():
        return pay(chance.choice("abc"), headers={"X-To": chance.choice(["bad", str(chance.random())])})

    def edited(lines):
        at, writes = chance.randrange(len(lines) + 1), [line for line in lines if isinstance(line, dict)]
        return chance.choice([
            lines[:at] + lines[at + 1:], lines[:at] + [""] + lines[at + 1:], lines + [fresh()],
            lines[:at] + [chance.choice([fresh(), "# note", ""])] + lines[at:], chance.sample(lines, len(lines)),
            numbered(writes, chance.randrange(3)), [line | {"id": None} for line in writes],
            [line for line in writes if line["headers"]["X-To"] != "bad"]])

    accepted = lines = [fresh() for _ in range(4)]
    for _ in range(15):
        job.write(*lines)
        status = job.run("--no-share", *["--idempotent"] * (seed % 2), status=None).returncode
        assert status in (0, 3, 22)
        accepted = accepted if status == 3 else lines
        sent = [it.headers["X-To"] for it in upstream.requests if it.headers["X-To"] != "bad"]
        assert len(sent) == len(set(sent))
        assert {line["headers"]["X-To"] for line in accepted if isinstance(line, dict)} <= {"bad", *sent}
        lines = edited(accepted)


def test_identical_lines_are_each_sent_and_an_unknown_one_again_under_a_new_id(job, upstream):
    upstream.answer(Reply(), Reply(500), Reply())
    job.write(ANN, ANN)
    job.run(status=22)
    job.write(ANN, "", ANN)
    job.run(status=3)
    job.write(ANN, ANN | {"id": "again"})
    assert "under a new id" in job.run().stderr
    job.out.write_text("")
    assert "it has no result" in job.run(status=56).stderr and len(upstream.requests) == 3


def test_a_refused_line_is_sent_again_once_its_headers_or_the_base_change(job, upstream):
    upstream.answer(Reply(), Reply(429, headers={"Retry-After": "0.01"}), Reply(400))
    job.flags += ["--idempotent", "--no-share"]
    job.write(ANN, BOB)
    job.run(status=22)
    assert "correct it or delete its result" in job.run(status=22).stderr and len(upstream.requests) == 3
    job.write(*(line | {"headers": {"X-Version": "2"}} for line in (ANN, BOB)))
    job.run(status=22)
    job.run("-H", "X-Team: all", status=22)
    job.flags[5] += "/v2"
    upstream.answer(Reply())
    job.run("-H", "X-Team: all")
    assert [json.loads(it.body)["to"] for it in upstream.requests] == ["ann"] + ["bob"] * 5
    assert [it["status"] for it in job.results().values()] == [200, 200]


def test_ctrl_c_waits_for_the_answer_on_its_way(job, upstream):
    asked_to_stop = threading.Event()
    upstream.handler = lambda request: asked_to_stop.wait(PATIENCE_S) and Reply()
    job.write(*posts(3))
    # A shell that starts the tests in the background has them ignore SIGINT, and Weir would inherit that.
    with job.running(stderr=subprocess.PIPE, text=True,
                     preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        upstream.wait_for_requests(1)
        process.send_signal(signal.SIGINT)
        assert "stopping" in process.stderr.readline()
        asked_to_stop.set()
        assert process.wait(PATIENCE_S) == -signal.SIGINT and "resumes" in process.stderr.read()
    assert list(job.results()) == ["n0"]
    job.run()
    assert len(upstream.requests) == 3


@pytest.mark.parametrize("keyed", [True, False])
@pytest.mark.parametrize("count, kills", [(300, 4), pytest.param(100_000, 20, marks=pytest.mark.slow)])
def test_kills_at_random_leave_one_result_each_and_no_duplicate(job, upstream, keyed, count, kills):
    replies, effects, lock = {}, collections.Counter(), threading.Lock()

    def honour_keys(request):
        key = request.headers.get("Idempotency-Key") or object()
        with lock:
            if key not in replies:
                effects[request.path] += 1
                replies[key] = request.body
        return Reply(body=replies[key], headers={"Content-Type": "application/json"})

    upstream.handler = honour_keys
    job.write(*posts(count))
    flags = ["--parallel", "8", *["--idempotent"] * keyed]
    for reached in sorted(random.sample(range(count), kills)):
        with job.running(*flags, stderr=subprocess.DEVNULL) as process:
            wait_until(lambda: len(effects) > reached or process.poll() is not None, "progress", timeout=300)
    job.run(*flags, status=0 if keyed else None, timeout=300)
    results = job.results()
    unknown = [name for name, it in results.items() if "error" in it]
    assert len(results) == count and set(effects.values()) == {1} and len(unknown) <= (0 if keyed else 8 * kills)
    assert all(it["body"] == {"n": int(name[1:])} for name, it in results.items() if "body" in it)


@pytest.mark.slow
def test_a_job_too_large_for_the_table_in_memory_resumes(job, upstream):
    job.write(*posts(200_000))
    job.out.write_text("".join(f'{{"id":"n{number}","status":200}}\n' for number in range(2, 200_000)))
    assert "state was missing" in job.run(timeout=120).stderr
    assert paths(upstream) == ["/items/0", "/items/1"]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_job(job, upstream):
    def peak_kilobytes(count):
        """All lines but the last have a result, and each has been read twice when that one leaves."""
        peaks = []
        with job.requests.open("w") as requests, job.out.open("w") as out:
            for number in range(count):
                print(f'{{"id":{number},"url":"/items/{number}","json":1}}', file=requests)
                print(f'{{"id":{number - 1},"status":200}}', file=out)
        job.state.unlink(missing_ok=True)
        with job.running() as process:
            upstream.handler = lambda request: peaks.append(Path(f"/proc/{process.pid}/status").read_text()) or Reply()
            assert process.wait(300) == 0
        return int(re.search(r"VmHWM:\s*(\d+)", peaks[0])[1])

    assert peak_kilobytes(1_000_000) < peak_kilobytes(100_000) + 1000


SPENT = {"X-RateLimit-Limit": 5, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 3000}


@pytest.mark.parametrize("with_results", [False, True])
def test_a_spent_host_does_not_stall_the_others(job, upstream, make_upstream, with_results):
    spent = make_upstream(lambda request: Reply(headers=SPENT))
    upstream.handler = echo_target
    job.requests.write_text("".join(f"{spent.url}/{number}\n{upstream.url}/{number}\n" for number in range(30)))
    job.flags = ["--input", job.requests, *["--results", job.out] * with_results]
    with job.running(stdout=subprocess.PIPE) as process:
        upstream.wait_for_requests(30)
        process.terminate()
        printed = process.stdout.read()
    assert [request.path for request in upstream.requests] == [f"/{number}" for number in range(30)]
    assert len(spent.requests) == 1 and b"/28" in (job.out.read_bytes() if with_results else printed)


@pytest.mark.parametrize("flags", [[], ["--parallel", "2", "-X", "POST"]])
def test_a_spent_route_does_not_stall_the_others(job, upstream, flags):
    upstream.handler = lambda request: Reply(headers=SPENT if "slow" in request.path else {
        "X-RateLimit-Limit": 1000, "X-RateLimit-Remaining": 1000 - len(upstream.requests), "X-RateLimit-Reset": 60})
    job.write(*({"url": f"/{route}/{number}"} for number in range(20) for route in ("slow", "fast")))
    with job.running(*flags):
        wait_until(lambda: "/fast/19" in paths(upstream), "the last of the other route")


def test_writes_that_wait_for_their_limit_do_not_stall_reads(job, upstream):
    job.write(*({"url": "/items", "method": method} for method in ["POST"] * 5 + ["GET"] * 5))
    with job.running("--limit", "POST 1/h", "--concurrency", "3"):
        upstream.wait_for_requests(6)
    assert sorted(request.method for request in upstream.requests) == ["GET"] * 5 + ["POST"]


def test_a_limits_path_may_leave_out_the_base(tmp_path, upstream):
    job = Job(tmp_path, upstream.url + "/api/v1/")
    job.write(*({"url": path} for path in ["/a", "/v1/b", "/c", "/d"] * 2))
    job.run("--limit", "/a 1/h", "--limit", "/v1/b 1/h", "--limit", "/api/v1/c 1/h", "-m", "5", status=28)
    assert paths(upstream) == ["/api/v1/" + name for name in "abcdd"]


def test_a_terminal_shows_progress_and_the_time_left(job):
    job.write(*posts(6))
    screen, terminal = pty.openpty()
    with job.running("--rate", "10/s", stderr=terminal) as process:
        assert process.wait(PATIENCE_S) == 0
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert re.search(r"[1-5]/6 done, \d+ s left", shown) and "6/6 done" in shown
