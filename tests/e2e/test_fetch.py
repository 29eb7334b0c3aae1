"""`weir fetch` as a stand-in for curl: requests, output and exit codes."""

import os
import pty
import signal
import subprocess
import threading

import pytest

from consumer import KEY, FixedWindowApi, echo_target, fetch, pages
from harness import PATIENCE_S, WEIR, Reply, free_port, wait_until

MEGABYTE = b"0123456789abcdef" * 65536


def cut_short(body=MEGABYTE):
    """A reply whose connection breaks after `body`."""
    def chunks():
        yield body
        raise ConnectionError
    return Reply(body=chunks())


def test_nothing_about_the_caller_is_sent_unasked(upstream):
    assert fetch(upstream.url).stdout == "ok"
    fetch("--call-site", "sync.sh", upstream.url)
    plain, named = upstream.requests
    assert {name for name, _ in plain.headers.items()} == {"Host", "User-Agent", "Accept"}
    assert named.headers["X-Call-Site"] == "sync.sh"


def test_curls_habits(upstream, tmp_path):
    (tmp_path / "form").write_text("b=2\n")
    (tmp_path / "headers").write_text("\ufeffX-One: 1\r\n\r\n \t\nX-Empty;\r\n")
    fetch("-d", "a=1", "-d", "@form", "-H", "@headers", "-H", "Accept:", "-u", "me:pw", upstream.url, cwd=tmp_path)
    assert fetch("-i", "-X", "PUT", "--json", "@-", upstream.url, input="{}\n").stdout.startswith("HTTP/1.1 200 OK\n")
    assert fetch("-I", f"me:pw@{upstream.address}").stdout.endswith("Content-Length: 2\n\n")
    post, put, head = upstream.requests
    assert (post.method, post.body) == ("POST", b"a=1&b=2")
    assert (post.headers["X-One"], post.headers["X-Empty"], "Accept" in post.headers) == ("1", "", False)
    assert (put.method, put.body, put.headers["Content-Type"]) == ("PUT", b"{}\n", "application/json")
    assert head.method == "HEAD"
    assert post.headers["Authorization"] == head.headers["Authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize("args, status, words", [
    ([], 2, "give a URL"),
    (["--rate", "fast", "URL"], 2, "10/s"),
    (["--parallel", "0", "URL"], 2, "from 1 to 500"),
    (["-H", "A: b\r\nC: d", "URL"], 2, "line break"),
    (["-H", "A b", "URL"], 2, "Name: value"),
    (["-H", "@headers", "URL"], 2, "headers:3: a header"),
    (["-X", "GET /x", "URL"], 2, "method"),
    (["file:///dev/null"], 1, "only http"),
    (["http://[bad"], 3, "not a URL"),
    (["-d", "@missing", "URL"], 26, "missing"),
    (["-o", "missing/out", "URL"], 23, "No such file"),
])
def test_mistakes_are_named_and_send_nothing(upstream, tmp_path, args, status, words):
    (tmp_path / "headers").write_text("A: 1\r\n\r\nB 2\r\n")
    done = fetch(*(upstream.url if arg == "URL" else arg for arg in args), status=status, cwd=tmp_path)
    assert words in done.stderr
    assert not upstream.requests


def test_failures_have_curls_codes_and_do_not_show_the_query(upstream):
    upstream.answer(Reply(404, "gone"), Reply(body="ok"), Reply(404, "gone"))
    done = fetch(f"{upstream.url}/a?api_key=s3cret", upstream.url, status=22)
    assert done.stdout == "goneok" and "HTTP 404" in done.stderr and "s3cret" not in done.stderr
    assert fetch("-f", upstream.url, status=22).stdout == ""
    fetch("--retry", "0", f"http://127.0.0.1:{free_port()}", status=7)


def test_bodies_come_in_the_order_of_the_urls(upstream):
    last_asked = threading.Event()

    def answer(request):
        if request.path == "/1":
            assert last_asked.wait(PATIENCE_S)
        if request.path == "/29":
            last_asked.set()
        return Reply(body=MEGABYTE * 2) if request.path == "/3" else echo_target(request)

    upstream.handler = answer
    listed = "\ufeff# a comment\r\n\r\n" + "".join(f' "{upstream.url}/{number}"\r\n' for number in range(1, 30))
    done = fetch("--parallel", "4", "--input", "-", f"{upstream.url}/0", input=listed)
    assert done.stdout == "".join(MEGABYTE.decode() * 2 if n == 3 else f"/{n}\n" for n in range(30))


def test_a_bad_line_of_input_is_named_before_anything_is_sent(upstream):
    assert "-:2: a URL must start" in fetch("--input", "-", input=f"{upstream.url}\nurl\n", status=3).stderr
    for bad in ("http://", "http://[::1/", upstream.url + "000/"):
        assert "-:2: not a URL" in fetch("--input", "-", input=f"{upstream.url}/\n{bad}\n", status=3).stderr
    assert "lists no URLs" in fetch("--input", "-", input="").stderr
    assert not upstream.requests


@pytest.mark.parametrize("name, line", [("a.csv", "URL,note"), ("A.CSV", "URL;note"), ("a.txt", '"URL","note"')])
def test_a_second_column_is_not_taken_for_part_of_a_url(upstream, tmp_path, name, line):
    (tmp_path / name).write_text(line.replace("URL", upstream.url + "/a"))
    assert ":1: this line has a second column" in fetch("--input", tmp_path / name, status=3).stderr


@pytest.mark.parametrize("name, quote", [("a.csv", '"'), ("a.txt", "")])
def test_listed_urls_arrive_as_they_were_written(upstream, tmp_path, name, quote):
    targets = ["/a?ids=1,2", "/a", "/" + "x" * 300 + "1", "/" + "x" * 300 + "2", "/", "/", '/?q="a",""']
    cells = (target.replace('"', '""') if quote else target for target in targets)
    (tmp_path / name).write_text("".join(f"{quote}{upstream.url}{cell}{quote}\n" for cell in cells))
    fetch("--input", tmp_path / name)
    assert [request.target for request in upstream.requests] == targets


def test_http2_and_compression(nginx, certificate):
    own = certificate()
    server = nginx(f"ssl_certificate {own.cert}; ssl_certificate_key {own.key}; gzip on;", listen="ssl http2")
    (server.files / "page.html").write_bytes(MEGABYTE)
    urls = [f"https://{server.address}/page.html?{number}" for number in range(4)]
    printed = fetch("-i", "--compressed", "--parallel", "4", "--cacert", own.cert, *urls, text=False).stdout
    assert printed.count(b"HTTP/2 200") == printed.count(b"gzip\r\n\r\n" + MEGABYTE) == 4


def test_pages_are_followed_in_order(upstream):
    upstream.handler = pages("", 3)
    done = fetch(*KEY, "--paginate", "--parallel", "2", f"{upstream.url}/a", f"{upstream.url}/b?page=2")
    assert done.stdout.split() == ["1", "2", "3", "2", "3"]
    assert all("Authorization" in request.headers for request in upstream.requests)


def test_pages_and_redirects_that_loop_end(upstream):
    upstream.answer(Reply(body="x", headers={"Link": "</a>; rel=next"}))
    assert fetch("--paginate", upstream.url, status=47).stdout == "xx"
    upstream.answer(Reply(302, headers={"Location": "/a"}))
    fetch("-L", upstream.url, status=47)


def test_a_location_with_a_space_or_an_accent_is_escaped(upstream):
    upstream.answer(Reply(302, headers={"Location": "/a b/\xe9?c=%41&d=e+f"}), Reply())
    fetch("-L", upstream.url)
    assert upstream.requests[1].target.lower() == "/a%20b/%c3%a9?c=%41&d=e+f"


def test_connections_outlast_a_wait_for_the_budget(make_upstream):
    api = make_upstream(FixedWindowApi("openai", 24))
    fetch("--parallel", 12, *(f"{api.url}/items/{number}" for number in range(72)))
    assert len({request.connection for request in api.requests}) <= 12


@pytest.mark.parametrize("flag, status, header, form", [
    ("--paginate", 200, "Link", '<{}>; rel="next"'), ("-L", 302, "Location", "{}")])
def test_credentials_never_follow_to_another_origin(upstream, make_upstream, flag, status, header, form):
    other = make_upstream()
    upstream.answer(Reply(status, headers={header: form.format(other.url)}))
    assert fetch(flag, *KEY, "-H", "X-Odd: s3cret", "-H", "Accept: a/b", upstream.url).stdout == "ok"
    assert "s3cret" not in repr(other.requests) and other.requests[0].headers["Accept"] == "a/b"


def test_an_event_stream_is_not_held_back(upstream):
    seen = threading.Event()

    def events():
        yield "one\n"
        assert seen.wait(PATIENCE_S)

    upstream.answer(Reply(body=events()))
    with subprocess.Popen([WEIR, "fetch", upstream.url], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"one\n"
        seen.set()
    assert child.returncode == 0


def test_each_url_may_have_its_own_file(upstream, tmp_path):
    upstream.handler = echo_target
    fetch("--parallel", "2", "-o", "a", f"{upstream.url}/a", "-o", "b", f"{upstream.url}/b", cwd=tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a": "/a\n", "b": "/b\n"}


def test_a_broken_download_leaves_the_old_file(upstream, tmp_path):
    (tmp_path / "out").write_text("old")
    upstream.answer(cut_short())
    fetch("--retry", "0", "-o", "out", upstream.url, cwd=tmp_path, status=18)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"out": "old"}


def test_a_broken_download_starts_again(upstream, tmp_path):
    replies = {"/small": [Reply(body="a"), cut_short(b"x")], "/large": [Reply(body="b"), cut_short()],
               "/spooled": [Reply(body="c"), cut_short(MEGABYTE * 2)]}
    upstream.handler = lambda request: replies[request.path].pop()
    fetch("--parallel", "3", "-o", "out", *(upstream.url + path for path in ("/large", "/small", "/spooled")),
          cwd=tmp_path)
    assert (tmp_path / "out").read_text() == "bac"


def test_what_was_printed_is_not_printed_again(upstream):
    upstream.answer(cut_short())
    assert fetch(upstream.url, text=False, status=18).stdout == MEGABYTE
    assert len(upstream.requests) == 1


def test_ctrl_c_leaves_no_file(upstream, tmp_path):
    ended = threading.Event()

    def stalls():
        yield MEGABYTE
        ended.wait(PATIENCE_S)

    upstream.answer(Reply(body=stalls()))
    command = ["env", "--default-signal=INT", WEIR, "fetch", "-o", "out", upstream.url]
    with subprocess.Popen(command, cwd=tmp_path) as child:
        wait_until(lambda: any(file.stat().st_size for file in tmp_path.iterdir()))
        child.send_signal(signal.SIGINT)
    ended.set()
    assert child.returncode == -signal.SIGINT
    assert not list(tmp_path.iterdir())


def test_a_terminal_sees_progress_and_a_low_budget(upstream):
    upstream.answer(Reply(headers={"X-RateLimit-Limit": 100, "X-RateLimit-Remaining": 4}))
    screen, terminal = pty.openpty()
    subprocess.run([WEIR, "fetch", upstream.url], stderr=terminal, check=True)
    shown = os.read(screen, 4096).decode()
    os.close(screen)
    os.close(terminal)
    assert "running low: 4 of 100 remaining" in shown and "1/1 done" in shown and "budget 4/100" in shown
    assert fetch("-s", upstream.url).stderr == ""


@pytest.mark.parametrize("megabytes", [64, pytest.param(1024, marks=pytest.mark.slow)])
def test_a_large_body_streams_in_constant_memory(upstream, megabytes):
    def peak_kilobytes(size):
        upstream.answer(Reply(body=(MEGABYTE for _ in range(size + 1))))
        with subprocess.Popen([WEIR, "fetch", upstream.url], stdout=subprocess.PIPE) as child:
            assert all(child.stdout.read(len(MEGABYTE)) == MEGABYTE for _ in range(size))
            with open(f"/proc/{child.pid}/status") as status:
                peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
            assert child.stdout.read() == MEGABYTE
        return peak

    assert peak_kilobytes(megabytes) < peak_kilobytes(2) + 8192
