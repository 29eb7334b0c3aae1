"""`weir fetch --paginate` with cursors and URLs in the body, and lists that do not say plainly where they end."""

import json
import urllib.parse

import pytest

from consumer import fetch
from harness import Reply


def queries(upstream):
    return [urllib.parse.parse_qs(urllib.parse.urlsplit(request.target).query) for request in upstream.requests]


def answer(upstream, *bodies):
    upstream.answer(*(Reply(body=json.dumps(body, indent=1)) for body in bodies))


@pytest.mark.parametrize("last", [{"next_cursor": None}, {"next_cursor": ""}, {},
                                  {"next_cursor": "c", "has_more": False}])
def test_a_cursor_is_followed_and_each_item_is_a_line(upstream, last):
    answer(upstream, {"data": [{"a": "x y\n"}, 2], "next_cursor": "a+b/=&é"}, {"data": [], "next_cursor": 2**63},
           {"data": ["3"], **last})
    done = fetch("--paginate", "--next", "cursor=.next_cursor", "--items", ".data", f"{upstream.url}/?cursor=0&n=2")
    assert (done.stdout, done.stderr) == ('{"a":"x y\\n"}\n2\n"3"\n', "")
    assert queries(upstream) == [{"n": ["2"], "cursor": [it]} for it in ("0", "a+b/=&é", str(2**63))]


def test_the_last_items_id_can_be_the_cursor(upstream):
    answer(upstream, {"data": [{"id": "a"}, {"id": "b"}], "has_more": True}, {"data": [{"id": "c"}], "has_more": False})
    assert len(fetch("--next", "starting_after=.data[-1].id", "--items", ".data[]", upstream.url).stdout.split()) == 3
    assert queries(upstream) == [{}, {"starting_after": ["b"]}]


def test_a_url_is_followed_and_credentials_stay_with_their_origin(upstream, make_upstream):
    other = make_upstream(lambda request: Reply(json={"value": [3]}))
    answer(upstream, {"value": [1], "@odata.nextLink": "?skip=1"}, {"value": [2], "@odata.nextLink": other.url})
    assert fetch("-u", "me:pw", "--next", '."@odata.nextLink"', "--items", ".value", upstream.url).stdout == "1\n2\n3\n"
    assert ["Authorization" in it.headers for it in upstream.requests + other.requests] == [True, True, False]


def test_a_cursor_goes_into_a_json_body_under_a_key_of_its_own(upstream):
    answer(upstream, *({"data": {"list": {"nodes": [more], "pageInfo": {"endCursor": at, "hasNextPage": more}}}}
                       for at, more in [("a", True), ("b", True), ("c", False)]))
    fetch("--json", '{"query": "q", "variables": {"n": 1}}', "--idempotent", "--next",
          "variables.after=.data.list.pageInfo.endCursor", upstream.url)
    assert [json.loads(it.body) for it in upstream.requests] == [
        {"query": "q", "variables": {"n": 1, **after}} for after in ({}, {"after": "a"}, {"after": "b"})]
    assert len({it.headers["Idempotency-Key"] for it in upstream.requests}) == 3


@pytest.mark.parametrize("rest, warns", [
    ({"next_cursor": "a"}, True), ({"has_more": True}, True), ({"meta": {"nextPageToken": "a"}}, True),
    ({"links": {"next": "/2"}}, True), ({"next": None}, False),
    ({"has_more": False, "next_cursor": "a"}, False), ({}, False),
])
def test_pages_that_are_left_get_a_warning(upstream, rest, warns):
    answer(upstream, {"data": [{"next": "song"}], **rest})
    assert ("--next" in fetch("--paginate", upstream.url).stderr) == warns
    assert ("--next" in fetch("--next", "cursor=.mistyped", upstream.url).stderr) == warns


def test_sentrys_last_page_is_the_last(upstream):
    upstream.answer(*(Reply(json=[1], headers={"Link": f'</?c=0>; rel="previous"; results="false", </?c={number}>; '
                                                       f'rel="next"; results="{more}"; cursor="0:1:0"'})
                      for number, more in enumerate(["true", "false"])))
    assert fetch("--paginate", "--items", ".", upstream.url).stdout == "1\n1\n"


@pytest.mark.parametrize("body", ["", "[ ]", "{}", '{"data": [], "page": 7}'])
def test_empty_pages_do_not_go_on_for_ever(upstream, body):
    upstream.handler = lambda request: Reply(body=body, headers={"Link": f'</{len(upstream.requests)}>; rel="next"'})
    assert "empty pages" in fetch("--paginate", upstream.url, status=47).stderr
    assert len(upstream.requests) == 3


def test_a_cursor_that_is_given_up_on_is_no_success(upstream):
    upstream.handler = lambda request: Reply(json={"data": [1] if request.target == "/" else [],
                                                   "next": len(upstream.requests)})
    done = fetch("--paginate", "--next", "c=.next", "--items", ".data", upstream.url, status=47)
    assert done.stdout == "1\n" and "items may be missing" in done.stderr


@pytest.mark.parametrize("flags, body, status, words", [
    (["--next", "cursor=.next"], '{"next": "same", "data": [1]}', 47, "leads back"),
    (["--next", ".next"], '{"next": 2}', 47, "NAME=.next"),
    (["--items", ".dta"], '{"data": []}', 47, "no array at .dta"),
    (["--items", ".data"], "<html>", 47, "not JSON"),
    (["--next", "cursor"], "", 2, "NAME=PATH"),
    (["--items", "data"], "", 2, "such as .data"),
])
def test_paths_that_do_not_fit_are_named(upstream, flags, body, status, words):
    upstream.answer(Reply(body=body))
    assert words in fetch(*flags, upstream.url, status=status).stderr


def test_an_error_is_not_printed_among_the_items(upstream):
    upstream.answer(Reply(json={"data": [1], "next": "/2"}), Reply(401, "no"))
    done = fetch("--next", ".next", "--items", ".data", upstream.url, status=22)
    assert done.stdout == "1\n" and "(page 2): HTTP 401" in done.stderr
