"""What docs/migrating.md says of nginx, beside a real nginx, and of a roll-out."""

import re
import threading
import time

import pytest
import yaml

from harness import PATIENCE_S, ROOT, Reply, wait_until
from harness.pages import blocks
from harness.waiting import readable

PAGE = "docs/migrating.md"
ROWS = re.findall(r"^\| `(limit_.*)` \| `(\{.*\})` \| (\d+) pass, (\d+) wait, (\d+) fail \|$",
                  (ROOT / PAGE).read_text(), re.MULTILINE)
NGINX_EXAMPLE, KONG_EXAMPLE = (yaml.safe_load(block.text) for block in blocks("yaml", page=PAGE))


@pytest.fixture(params=["nginx", "weir"])
def limited(request, nginx, gateway, upstream):
    """limited(directive, limit, rate, key) starts one of the two. It knows the status of its `refusal`."""
    def start(directive, limit, rate, key="$binary_remote_addr"):
        if request.param == "weir":
            made = gateway({"tiers": {"all": {"api": yaml.safe_load(limit.replace("10/s", rate))}}, "workers": 1})
        else:
            made = nginx(f"location / {{ {directive}; proxy_pass {upstream.url}; }}",
                         f"limit_req_zone {key} zone=api:1m rate={rate}; limit_conn_zone {key} zone=addr:1m;")
        made.refusal = 429 if request.param == "weir" else 503
        return made
    return start


def test_every_row_of_the_table_is_read():
    assert len(ROWS) == (ROOT / PAGE).read_text().count(" fail |") > 0


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_ten_requests_at_once_fare_the_same(limited, upstream, connect, cleanup, row):
    passing, waiting, failing = map(int, row[2:])
    server, release = limited(*row[:2], "1r/m"), threading.Event()
    cleanup.callback(release.set)
    upstream.handler = lambda request: release.wait(PATIENCE_S) and Reply()
    clients = [connect(server) for _ in range(10)]
    for client in clients:
        client.send(server.encode())

    def answered():
        return [client for client in clients if readable([client.socket], 0)]

    upstream.wait_for_requests(passing)
    wait_until(lambda: len(answered()) >= failing, "the refusals")
    assert server.get().status == server.refusal
    assert [client.read_response().status for client in answered()] == [server.refusal] * failing
    assert len(upstream.requests) == passing == 10 - waiting - failing


@pytest.mark.parametrize("row", [row for row in ROWS if "limit_req" in row[0]], ids=lambda row: row[0])
def test_after_the_burst_more_pass_at_the_rate_and_no_sooner(limited, upstream, row):
    server, began = limited(*row[:2], "10r/s"), time.monotonic()
    wait_until(lambda: server.get() and len(upstream.requests) == int(row[2]) + 2, "two more to pass")
    assert time.monotonic() - began > 0.19


def test_only_nginx_lets_a_missing_header_escape(limited):
    server = limited("limit_req zone=api", '{token_bucket: 10/s, burst: 1, per: "header:X-Tenant"}', "1r/m",
                     key="$http_x_tenant")
    assert server.statuses(2, headers={"X-Tenant": "a"}) == [200, server.refusal]
    assert server.statuses(2) == [200, 429 if server.refusal == 429 else 200]


def test_only_nginx_accepts_a_repeated_parameter(limited):
    server = limited("limit_req zone=api", '{token_bucket: 10/s, burst: 1, per: "param:user"}', "1r/m", key="$arg_user")
    assert server.get("/?user=a&user=b").status == (400 if server.refusal == 429 else 200)


def test_only_nginx_forgets_at_a_restart(limited):
    server = limited(*ROWS[0][:2], "1r/m")
    assert server.statuses(2) == [200, server.refusal]
    assert server.restart().get().status == (429 if server.refusal == 429 else 200)


def test_the_two_whole_files_agree(nginx, gateway, upstream):
    [old] = blocks("nginx", page=PAGE)
    slowed = old.text.replace("10r/s", "1r/m").replace("http://127.0.0.1:3000", upstream.url)
    zone, locations = re.fullmatch(r"(.*)server \{(.*)\}\n", slowed, re.DOTALL).groups()
    new = yaml.safe_dump(NGINX_EXAMPLE).replace("10/s", "1/min").replace("http://127.0.0.1:3000", upstream.url)
    for server, refusal, elsewhere in (nginx(locations, zone), 503, 404), (gateway(new), 429, 403):
        assert server.statuses(22, "/v1/a") == [200] * 21 + [refusal]
        assert server.get("/internal").status == elsewhere


def test_only_weir_passes_the_clients_host_on(limited, upstream):
    server = limited(*ROWS[0][:2], "1r/m")
    server.get(headers={"Host": "api.example.com"})
    assert upstream.requests[0].headers["Host"] == ("api.example.com" if server.refusal == 429 else upstream.address)


def test_shadow_leaves_authentication_in_force_and_does_not_claim_otherwise(gateway):
    weir = gateway({"auth": "required"}, "--shadow")
    assert weir.get().status == 401
    weir.wait_for_log("every limit in shadow")


def test_a_roll_out_refuses_nobody_until_its_flags_go(gateway, upstream):
    config = KONG_EXAMPLE | {"upstream": upstream.url,
                             "tiers": {"standard": {"hour": {"sliding_window": "2/h", "per": "account"}}}}
    flags = ["--shadow", "--auth", "optional"]
    weir = gateway(config, *flags)
    weir.cli("key", "import", "-", input="key,account\nfirst-secret,acme\nsecond-secret,acme\n")
    upstream.answer(Reply(headers={"X-RateLimit-Remaining": "7"}))

    assert weir.statuses(3, headers={"apikey": "first-secret", "X-Consumer-ID": "mine"}) == [200] * 3
    assert [upstream.requests[0].headers[name] for name in ("X-Weir-Account", "X-Consumer-ID")] == ["acme", "mine"]
    stranger = weir.get()
    assert (stranger.status, stranger.headers["X-RateLimit-Remaining"]) == (200, "7")
    wait_until(lambda: weir.records(event="shadow", limit="hour"), "the report")

    del weir.command[-len(flags):]
    weir.restart()
    assert [weir.get(target).status for target in ("/?apikey=second-secret", "/")] == [429, 401]
