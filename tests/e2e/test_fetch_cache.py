"""`weir fetch --cache`, and identical requests in flight."""

import os
import re

import pytest

from consumer import KEY, fetch
from harness import Reply

FRESH = {"Cache-Control": "max-age=600"}
DATE = "Fri, 15 Jan 2021 08:00:00 GMT"


@pytest.fixture
def cached(upstream, tmp_path):
    return lambda *args, path="/": fetch("--cache", tmp_path / "a/cache", *args, upstream.url + path).stdout


@pytest.mark.parametrize("validator, condition, value", [
    ("ETag", "If-None-Match", '"v1"'), ("Last-Modified", "If-Modified-Since", DATE)])
def test_a_second_run_downloads_no_bodies(upstream, cached, validator, condition, value):
    def answer(request):
        if request.headers.get(condition) == value:
            return Reply(304)
        link = {"Link": "</2>; rel=next"} if request.path == "/" else {}
        return Reply(body=request.path * 300_000, headers={validator: value} | link)

    upstream.handler = answer
    assert cached("--paginate") == cached("--paginate") == "/" * 300_000 + "/2" * 300_000
    assert [condition in request.headers for request in upstream.requests] == [False, False, True, True]


def test_a_304_renews_freshness(upstream, cached):
    upstream.answer(Reply(body="a", headers={"ETag": 'W/"1"', "Age": 700} | FRESH),
                    Reply(304, headers=FRESH | {"ETag": '"1"'}))
    assert [cached() for _ in range(3)] == ["a"] * 3
    assert len(upstream.requests) == 2


@pytest.mark.parametrize("headers, sent", [
    (FRESH, 1), ({"Date": DATE, "Expires": DATE.replace("08:", "09:")}, 1), ({}, 2), ({"Expires": "0"}, 2),
    ({"Cache-Control": "max-age=600, no-store"}, 2), (FRESH | {"Vary": "*"}, 2), (FRESH | {"Age": "700, 1"}, 2),
    ({"Cache-Control": 'note="a, max-age=600"'}, 2)])
def test_only_what_is_fresh_is_reused(upstream, cached, headers, sent):
    upstream.answer(Reply(body="a", headers=headers))
    assert cached() == cached() == "a"
    assert len(upstream.requests) == sent


@pytest.mark.parametrize("name", ["Authorization", "X-Odd-Credential", "Accept-Language", "Content-Type"])
def test_nobody_gets_the_reply_to_other_headers(upstream, cached, name):
    upstream.handler = lambda request: Reply(body=request.headers[name], headers=FRESH | {"Vary": "Accept-Language"})
    assert [cached("-H", f"{name}: {value}") for value in "aba"] == list("aba")
    assert len(upstream.requests) == 2


def test_a_write_drops_every_reply_from_its_url(upstream, cached):
    upstream.handler = lambda request: Reply(body=str(len(upstream.requests)), headers=FRESH)
    reads = [lambda: cached(), lambda: cached("-H", "Accept: text/csv"), lambda: cached(path="/other")]
    assert [read() for read in reads] == ["1", "2", "3"]
    cached("-X", "PUT", "--json", "{}")
    assert [read() for read in reads * 2] == ["5", "6", "3"] * 2


def test_a_write_drops_it_on_a_file_system_with_whole_seconds(upstream, cached, tmp_path):
    upstream.answer(Reply(body="old", headers=FRESH), Reply(204), Reply(body="new"))
    cached()
    (entry,) = (tmp_path / "a/cache").iterdir()
    second = int(entry.stat().st_mtime)
    cached("-X", "DELETE")
    for file in entry.parent.iterdir():
        os.utime(file, (second, second))
    assert cached() == "new"


def test_a_write_that_redirects_to_its_own_url_shows_the_result(upstream, cached):
    upstream.answer(Reply(body="old", headers=FRESH), Reply(303, headers={"Location": "/"}), Reply(body="new"))
    assert [cached(), cached("-L", "-d", "x")] == ["old", "new"]


def test_a_read_that_another_process_overtook_with_a_write_is_not_reused(upstream, cached):
    def answer(request):
        if len(upstream.requests) == 1:
            cached("-X", "DELETE")
        return Reply(body=str(len(upstream.requests)), headers=FRESH)

    upstream.handler = answer
    assert [cached(), cached()] == ["2", "3"]


@pytest.mark.parametrize("reply", [
    Reply(404), Reply(301, headers={"Location": "/elsewhere"}), Reply(304, headers={"Cache-Control": "no-cache"}),
    Reply(304, headers={"Cache-Control": "no-store"}), Reply(304, headers=FRESH | {"ETag": "2"})])
def test_a_check_can_end_the_freshness_of_an_entry(upstream, cached, tmp_path, reply):
    upstream.answer(Reply(body="old", headers=FRESH | {"ETag": "1"}), reply, Reply(body="new"))
    cached()
    fetch("--cache", tmp_path / "a/cache", "-L", "-H", "Cache-Control: no-cache", upstream.url, status=None)
    assert cached() == "new"


def test_a_304_cannot_put_another_tag_on_the_stored_body(upstream, cached):
    upstream.answer(Reply(body="a", headers={"ETag": "1"}), Reply(304, headers=FRESH | {"ETag": "2"}))
    cached()
    assert "ETag: 1\n" in cached("-i")


def test_a_reused_reply_tells_its_age_and_nothing_of_its_connection(upstream, cached):
    upstream.answer(Reply(body=["a"], headers=FRESH | {"Age": 100}))
    cached()
    printed = cached("-i")
    (age,) = re.findall(r"Age: (\d+)", printed)
    assert 100 <= int(age) < 600 and "Transfer-Encoding" not in printed


def test_a_damaged_file_makes_a_miss(upstream, cached, tmp_path):
    upstream.handler = lambda request: Reply(body=str(len(upstream.requests)), headers=FRESH)
    cached()
    (entry,) = (tmp_path / "a/cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [cached(), cached(), cached("-H", "Cache-Control: no-cache")] == ["2", "2", "3"]


def test_no_credential_reaches_the_disk(upstream, cached, tmp_path, state_dir):
    upstream.handler = lambda request: Reply(
        headers=FRESH | {"Set-Cookie": "s3cret", "Link": f"<{request.target}>; rel=self"})
    cached(*KEY)
    cached(path="/?api_key=s3cret")
    files = [*(tmp_path / "a/cache").iterdir(), *state_dir.iterdir()]
    assert len(files) == 2
    assert all(b"s3cret" not in file.read_bytes() and file.stat().st_mode & 0o077 == 0 for file in files)


def test_identical_gets_in_flight_become_one(upstream):
    upstream.answer(Reply(503, headers={"Retry-After": "0.01"}), Reply(body="x" * 400_000, headers=FRESH))
    assert fetch("--parallel", "5", *[upstream.url] * 5).stdout == "x" * 2_000_000
    assert len(upstream.requests) == 2


@pytest.mark.parametrize("headers", [
    {}, {"ETag": 'W/"1"'}, {"Cache-Control": "max-age=0"}, FRESH | {"Set-Cookie": "a=b"}])
def test_identical_gets_get_their_own_answers_unless_those_may_be_cached(upstream, headers):
    ids = iter(range(6))
    upstream.handler = lambda request: Reply(body=str(next(ids)), headers=headers)
    assert sorted(fetch("--parallel", "6", *[upstream.url] * 6).stdout) == list("012345")


def test_nobody_spends_its_max_time_waiting_for_anothers_answer(upstream):
    upstream.handler = lambda request: upstream.wait_for_requests(2) and Reply(body="a")
    assert fetch("--parallel", "2", "--max-time", "8", upstream.url, upstream.url).stdout == "aa"


def test_identical_gets_get_their_own_redirects(upstream):
    ids = iter(range(3))
    upstream.handler = lambda request: (Reply(302, headers={"Location": f"/{next(ids)}"}) if request.path == "/" else
                                        Reply(body=request.path[1:], headers=FRESH))
    assert sorted(fetch("-L", "--parallel", "3", *[upstream.url] * 3).stdout) == list("012")


def test_a_file_under_anothers_name_or_a_pipe_is_a_miss(upstream, cached, tmp_path):
    upstream.handler = lambda request: Reply(body=request.headers["X-Key"], headers=FRESH)
    cached("-H", "X-Key: a")
    (first,) = (tmp_path / "a/cache").iterdir()
    cached("-H", "X-Key: b")
    (second,) = set(first.parent.iterdir()) - {first}
    first.rename(second)
    os.mkfifo(first)
    assert [cached("-H", "X-Key: b"), cached("-H", "X-Key: a")] == ["b", "a"]
