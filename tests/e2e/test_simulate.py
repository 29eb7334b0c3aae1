"""`weir simulate` on other servers' logs: their formats, their faults, and what it reports."""

import collections
import contextlib
import gzip
import hashlib
import json
import os
import pty
import random
import socket
import time

import pytest
import yaml

from harness import ROOT, WEIR, Process, free_port, run_weir, wait_until
from harness.budgets import hourly, one_tier

START = 1_800_000_000  # 2027-01-15 08:00:00 UTC
DATA = ROOT / "tests/e2e/data"


def line(address="192.0.2.1", at=0, request="GET /a HTTP/1.1", status=200, user="-", agent="curl/8", hours=0):
    when = time.strftime("%d/%b/%Y:%H:%M:%S", time.gmtime(START + at + hours * 3600))
    return f'{address} - {user} [{when} {hours:+03}00] "{request}" {status} 12 "-" "{agent}"\n'


def refusals(result, of="callers"):
    return {each["name"]: each["refused"] for each in result[of] if each["refused"]}


def totals(result):
    return tuple(result[name] for name in ("requests", "admitted", "refused", "skipped"))


@pytest.fixture
def write(tmp_path):
    """write(name, contents) takes a dict for YAML, bytes, or lines."""
    def make(name, contents):
        text = yaml.safe_dump(contents) if isinstance(contents, dict) else contents
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else "".join(text).encode())
        return tmp_path / name
    return make


@pytest.fixture
def simulate(write, tmp_path):
    """simulate(config, lines or a file, *flags) returns the JSON."""
    def run(config, log, *flags, **options):
        log = write("access.log", log) if isinstance(log, (list, bytes)) else log
        done = run_weir("simulate", "-c", write("weir.yaml", config), "--json", *flags, log, cwd=tmp_path, **options)
        return json.loads(done.stdout)
    return run


THREE = one_tier(hour=hourly(3))
REAL = one_tier({"routes": [{"match": "/health", "exempt": True}]}, hour=hourly(3))


def send_traffic(server):
    """data/traefik*.log are what Traefik 3 logged of these requests, with --accesslog and then also with
    --accesslog.format=json."""
    for source, count in (("127.0.0.2", 7), ("127.0.0.3", 2)):
        server.statuses(count, '/v1/items/1234?q="a"', source=source, headers={"User-Agent": 'a "quoted" \\ é'})
    server.statuses(2, "/health", source="127.0.0.2")


def check_traffic(result):
    assert totals(result)[:3] == (11, 7, 4) and result["exempt"] == 2
    assert refusals(result) == {"ip:127.0.0.2": 4}
    assert refusals(result, "limits") == {"hour": 4}
    assert refusals(result, "endpoints") == {"GET /v1/items/{id}": 4}


def test_the_log_of_a_real_nginx(nginx, simulate):
    server = nginx("return 200;")
    send_traffic(server)
    with socket.create_connection(("127.0.0.1", server.port)) as junk:
        junk.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
    wait_until(lambda: len(server.access_log()) == 12, "nginx to log everything")
    result = simulate(REAL, server.folder / "access.log")
    check_traffic(result)
    assert [(skip["cause"], skip["lines"]) for skip in result["skips"]] == [("junk_request", 1)]


def test_the_log_of_a_real_caddy_among_its_notices(supervise, new_folder, simulate):
    folder, port = new_folder("caddy"), free_port()
    (folder / "Caddyfile").write_text(
        f"{{\nadmin off\nauto_https off\n}}\n:{port} {{\nbind 127.0.0.1\nlog\nrespond ok\n}}\n")
    homes = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(folder))
    server = supervise(Process(folder, ["caddy", "run"], port, homes)).start()
    send_traffic(server)
    server.wait_for_log("handled request", 11)
    result = simulate(REAL, [server.log()])
    check_traffic(result)
    assert [skip["cause"] for skip in result["skips"]] == ["not_a_request"]
    assert len(simulate(REAL, [server.log()], "--key", "request.headers.User-Agent")["callers"]) == 2


@pytest.mark.parametrize("name", ["traefik.log", "traefik-json.log"])
def test_the_log_of_a_real_traefik(simulate, name):
    result = simulate(REAL, DATA / name)
    check_traffic(result)
    assert result["skipped"] == 0


BALANCED = ('app/lb/50dc 192.0.2.1:2817 10.0.0.1:80 0.000 0.001 -1 200 200 34 366 '
            '"GET https://api.example.com:443/a?b=c HTTP/2.0" "curl/8" - -')


@pytest.mark.parametrize("text", [
    line().rsplit(' "-"', 1)[0],
    line().strip() + ' "198.51.100.1, 10.0.0.1"',
    line().strip() + " rt=0.003 upstream=a",
    "api.example.com:443 " + line().strip(),
    "api.example.com:443 " + line().strip() + " 410 1290",
    "api.example.com " + line().strip() + ' "198.51.100.1"',
    line().rsplit(' "-"', 1)[0] + " 1234",
    line(user="frank").replace(" - ", " joe ").strip(),
    line(user="Ada Lovelace", agent='\\"a\\" \\\\').strip(),
    line(request="GET http://api.example.com/a HTTP/1.1").strip(),
    line("::ffff:192.0.2.1", hours=-8).strip(),
    f'h2 2027-01-15T08:00:00.186641Z {BALANCED} arn:aws:x "Root=1-58" "-" "-" 0 2027-01-15T08:00:00.185000Z "forward"',
    f"2027-01-15T08:00:00.186641Z {BALANCED}",
])
def test_other_formats_need_no_option(simulate, text):
    result = simulate(THREE, [text + "\r\n"] * 5)
    assert totals(result) == (5, 3, 2, 0) and result["from"].startswith("2027-01-15T08:00:00")
    assert (refusals(result), refusals(result, "endpoints")) == ({"ip:192.0.2.1": 2}, {"GET /a": 2})


def test_callers_are_found_as_the_gateway_finds_them(simulate):
    forwarded = line("10.0.0.1").strip() + ' "203.0.113.9, 198.51.100.1"\n'
    log = [line(f"2001:db8::{n}") for n in range(5)] + [forwarded] * 4 + [line("crawler.example.com")] * 6
    assert refusals(simulate(THREE | {"trusted_proxies": ["10.0.0.0/8"]}, log)) == {
        "ip:2001:db8::/64": 2, "ip:198.51.100.1": 1, "crawler.example.com": 3}


@pytest.mark.parametrize("address, caller", [
    ("2001:db8:1:2:3:4:5:6:52817", "ip:2001:db8:1:2::/64"), ("[2001:db8::1]:52817", "ip:2001:db8::/64"),
    ("2001:db8::2:3:4:5:2817", "ip:2001:db8::/64")])
def test_a_load_balancer_puts_a_port_after_an_ipv6_address(simulate, address, caller):
    text = BALANCED.replace("192.0.2.1:2817", address).replace("443/a?b=c", "443?b=/c")
    result = simulate(THREE, [f"h2 2027-01-15T08:00:00.186641Z {text}\n"] * 5)
    assert (refusals(result), refusals(result, "endpoints")) == ({caller: 2}, {"GET /": 2})


def test_a_forwarded_address_is_found_whatever_the_line_before(simulate):
    forwarded = line("10.0.0.1").strip() + ' "192.0.2.1"'
    log = [line().strip() + " more\n", forwarded + "\n", forwarded + " rt=1\n", line("192.0.2.1, 10.0.0.1")]
    assert refusals(simulate(THREE | {"trusted_proxies": ["10.0.0.0/8"]}, log)) == {"ip:192.0.2.1": 1}


def test_a_format_may_have_a_header_in_place_of_the_address(simulate):
    log = [f"192.0.2.{n % 2} {START} /a 0.1, 0.2 : 0.3 200\n" for n in range(7)]
    pattern = "$http_x_forwarded_for $msec $uri $upstream_response_time $status"
    assert refusals(simulate(THREE, log, "--format", pattern)) == {"ip:192.0.2.0": 1}
    assert totals(simulate(THREE, [line()] * 4, "--format", "combined")) == (4, 3, 1, 0)


def test_a_cut_line_that_runs_into_the_next_is_not_mixed_with_it(simulate, tmp_path):
    first, second = line("192.0.2.1").strip(), line("192.0.2.2", at=60, request="GET /b HTTP/1.1")
    log = [line(), line("-")] + [first[:length] + second for length in range(len("192.0.2.1 "), len(first) + 1)]
    result = simulate(THREE, log, "--verdicts", "verdicts")
    verdicts = map(json.loads, (tmp_path / "verdicts").read_text().splitlines())
    assert {(each["caller"], each["time"][11:19]) for each in verdicts} <= {
        ("ip:192.0.2.1", "08:00:00"), ("ip:192.0.2.2", "08:01:00")}
    assert result["requests"] + result["skipped"] == len(log)


def test_files_are_merged_by_time_and_agree_with_a_model(simulate, write, tmp_path):
    chance = random.Random(1)
    requests = sorted((chance.randrange(900), f"192.0.2.{chance.randrange(6)}") for _ in range(1500))
    admitted, expected = collections.defaultdict(list), collections.Counter()
    for at, address in requests:
        if sum(earlier > at - 60 for earlier in admitted[address]) < 15:
            admitted[address].append(at)
        else:
            expected[f"ip:{address}"] += 1
    requests.sort(key=lambda request: request[0] + chance.uniform(0, 20))
    first, second, third = ([line(address, at, hours=n) for at, address in requests[n::3]] for n in range(3))
    files = [write("a.log", first), write("b.gz", gzip.compress("".join(second).encode())), write("empty.log", [])]
    result = simulate(one_tier(minute={"sliding_window": "15/min"}), "-", *files, input="".join(third))
    assert refusals(result) == expected and result["skipped"] == 0
    assert sum(step["refused"] for step in result["timeline"]) == result["refused"]
    assert not (tmp_path / "weir-data").exists()


def test_logs_joined_in_the_wrong_order_are_not_squeezed_into_a_moment(simulate):
    log = [line(at=86400 + 10 * n) for n in range(34_000)] + [line()] * 100
    result = simulate(one_tier(minute={"sliding_window": "10/min"}), log)
    assert totals(result) == (34_000, 34_000, 0, 100) and result["skips"][0]["cause"] == "out_of_order"


def test_each_skipped_line_has_its_cause(simulate):
    log = ["\ufeff" + line(), "\n", line()[:70] + "\n", line(request="-"), line(request="\\x16\\x03"), "hello\n",
           line().replace("15/Jan", "31/Feb"), line("?"), line(status="abc"), "x" * 400_000 + "\n", '{"ts": 1\n',
           line().strip()]
    result = simulate(THREE, log)
    assert totals(result) == (2, 2, 0, 9)
    assert {skip["cause"]: (skip["lines"], skip["line"]) for skip in result["skips"]} == {
        "cut": (2, 3), "junk_request": (2, 4), "unknown_format": (1, 6), "bad_time": (1, 7), "bad_address": (1, 8),
        "bad_number": (1, 9), "too_long": (1, 10)}


def test_a_cut_archive_gives_what_it_has(simulate):
    packed = gzip.compress("".join(line(at=n) for n in range(5000)).encode())
    result = simulate(THREE, packed[:len(packed) // 2])
    assert 1000 < result["requests"] < 5000 and [skip["cause"] for skip in result["skips"]] == ["damaged"]


@pytest.mark.parametrize("contents, flags, message", [
    (b"Dear diary,\n", [], "no access log"),
    (random.Random(1).randbytes(5000), [], "no access log"),
    (b'{"level": "info"}\n', [], "no access log"),
    (b"", [], "no request"),
    ([line().strip() + " more\r"] * 2, [], "no access log"),
    ([line()], ["missing.log"], "cannot open missing.log"),
    ([line()], ["."], "cannot read ."),
    ([line()], ["--key", "http_x_api_key"], "no line of the log has such a field"),
    ([line()], ["--format", "$remote_addr $request"], "it has no time"),
    ([line()], ["--format", "$msec $request"], "it has no caller"),
    ([line(request="-")], [], "line 1: the client sent no valid request"),
    ([line()], ["--suggest", "0.99"], "such as 99%"),
    ([line()], ["--tier", "gold"], "no such tier"),
    ([line()], ["--html", "access.log"], "is also to be read"),
], ids=range(14))
def test_a_mistake_is_named(write, tmp_path, contents, flags, message):
    assert message in run_weir("simulate", *flags, write("access.log", contents), status=2, cwd=tmp_path).stderr


def test_a_format_of_ones_own_gives_keys_durations_and_statuses(simulate, tmp_path):
    pattern = "'$msec $remote_addr $request_method $host$request_uri ' '$status $request_time \"$http_authorization\"';"
    secret = "sk-0123456789abcdefghij"
    log = [f'{START + ended} 192.0.2.{n} GET api/a {status} {took} "Bearer {secret}"\n' for n, (ended, took, status)
           in enumerate([(0.6, 0.1, 200), (1.0, 1.0, 500), (2.1, 0.1, 200), (3.1, 0.1, 200), (4.1, 0.1, 200)])]
    config = one_tier(running={"concurrent": 1}, hour=hourly(2, refund=["5xx"]))
    result = simulate(config, log, "--format", pattern, "--key", "$http_authorization", "--verdicts", "out")
    verdicts = [json.loads(each) for each in (tmp_path / "out").read_text().splitlines()]
    assert [(each["line"], each["limit"]) for each in verdicts] == [
        (2, None), (1, "running"), (3, None), (4, None), (5, "hour")]
    assert refusals(result) == {"credential:" + hashlib.sha256(secret.encode()).hexdigest()[:24]: 2}


@pytest.mark.parametrize("escape, target, logged", [
    ("", "$uri$is_args$args", ["/a-", "/a?b=-", "/a--"]),
    ("", "${document_uri}${is_args}$query_string", ["/a-", "/a?b=-", "/a--"]),
    ("escape=none", "$uri$is_args$args", ["/a", "/a?b=-", "/a-"]),
])
def test_the_dash_for_no_query_is_not_part_of_the_path(simulate, escape, target, logged):
    config = one_tier({"routes": [{"match": "/a", "limits": {"a": hourly(1)}}]}, hour=hourly(9))
    result = simulate(config, [f"{START} 192.0.2.1 -{each} 200\n" for each in logged],
                      "--format", f"log_format own {escape} '$msec $remote_addr $http_host{target} $status';")
    assert totals(result) == (3, 2, 1, 0)


def test_an_output_replaces_only_an_earlier_one_of_its_kind(write, tmp_path):
    def run(*flags, status=0):
        return run_weir("simulate", *flags, "access.log.1", status=status, cwd=tmp_path)
    write("access.log.1", [line()])
    write("page", [])
    for _ in range(2):
        run("--html", "page", "--verdicts", "verdicts")
    assert "give each its own" in run("--html", "new", "--verdicts", "new", status=2).stderr
    write("access.log", [line()])
    write("index.html", ["<!doctype html>\n<title>Mine</title>\n"])
    write("weir.log", ['{"time":"2027-01-15T08:00:00Z","event":"admitted","caller":"a"}\n'])
    for flag, name in [("--html", "access.log"), ("--html", "index.html"), ("--html", "verdicts"),
                       ("--verdicts", "weir.log"), ("--verdicts", "page")]:
        before = (tmp_path / name).read_bytes()
        assert f"would replace {name}" in run(flag, name, status=2).stderr and (tmp_path / name).read_bytes() == before


def test_a_key_sent_as_a_user_name_is_not_shown(simulate):
    secret, address = "sk_test_0123456789abcdefghijklmn", "somebody.with.a.long.name.1@example.com"
    result = simulate(THREE, [line(user=secret), line(user=address)], "--key", "remote_user")
    assert {caller["name"] for caller in result["callers"]} == {
        "credential:" + hashlib.sha256(secret.encode()).hexdigest()[:24], address}


def test_a_secret_is_not_shown_however_short_and_is_one_key_however_escaped(simulate):
    spellings = ("pin/1+2", "pin%2F1%2B2", "%70in/1+2", "pin%2f1+2")
    log = [line(request=f"GET /a?api_key={each} HTTP/1.1") for each in spellings]
    log += [line(request="GET /a?api_key=%6Fther HTTP/1.1")]
    result = simulate(THREE, log, "--key", "param:api_key")
    assert {caller["name"]: caller["refused"] for caller in result["callers"]} == {
        "credential:" + hashlib.sha256(secret).hexdigest()[:24]: refused
        for secret, refused in ((b"pin/1+2", 1), (b"other", 0))}


def test_keys_choose_the_tier_and_addresses_stand_in_for_them(simulate):
    config = {"tiers": {"paid": {"hour": hourly(3)}, "guest": {"day": hourly(1)}}, "default_tier": "paid",
              "anonymous_tier": "guest", "routes": [{"match": "/admin", "scope": "admin"}]}
    log = [line(user="ada", request="GET /admin HTTP/1.1")] * 5 + [line("192.0.2.2")] * 2
    assert refusals(simulate(config, log, "--key", "remote_user")) == {"ada": 2, "ip:192.0.2.2": 1}
    assert refusals(simulate(config, log, "--key", "remote_user", "--tier", "guest"))["ada"] == 4
    assert simulate(config | {"auth": "required"}, log, "--key", "remote_user")["rejected"] == 2
    for each in (config, config | {"auth": "required"}):
        result = simulate(each, log)
        assert refusals(result)["ip:192.0.2.1"] == 2 and "each address stands for one" in result["notes"][0]


def test_limits_that_the_log_cannot_exercise_are_named_and_refuse_nobody(simulate):
    config = {"tiers": {"a": {"hour": hourly(9)}, "b": {"gold": hourly(1)}}, "default_tier": "a",
              "jwt": {"issuer": f"http://127.0.0.1:{free_port()}/", "audience": "api"},
              "limits": {"user": hourly(1, per="header:X-User"), "running": {"concurrent": 1},
                         "org": hourly(1, per="claim:org"), "page": hourly(2, per="param:page"),
                         "agent": hourly(1, per="header:User-Agent")},
              "routes": [{"match": "/b", "limits": {"other": hourly(1)}},
                         {"match": "/a", "when": {"body:kind": "x"}, "limits": {"kind": hourly(1)}}]}
    result = simulate(config, [line(request="GET /a?page=1 HTTP/1.1", agent=agent) for agent in "aabc"])
    assert refusals(result, "limits") == {"page": 1, "agent": 1}
    reasons = {each["name"]: each["why"] for each in result["not_exercised"]}
    expected = {"gold": "--tier b", "user": "header:x-user", "running": "durations", "org": "claim:org",
                "other": "no request", "kind": "body:kind"}
    assert reasons.keys() == expected.keys() and all(expected[name] in reasons[name] for name in expected)


def test_against_shows_who_gains_and_who_loses(simulate, write):
    log = [line("192.0.2.1")] * 5 + [line("192.0.2.2", request="POST /login HTTP/1.1")] * 3 + [line("192.0.2.3")]
    new = one_tier({"routes": [{"match": "POST /login", "limits": {"login": hourly(1)}}]}, hour=hourly(9))
    against = simulate(new, log, "--against", write("old.yaml", THREE))["against"]
    assert against["gainers"] == [{"name": "ip:192.0.2.1", "before": 2, "after": 0}]
    assert against["losers"] == [{"name": "ip:192.0.2.2", "before": 0, "after": 2}]


@pytest.mark.parametrize("share, most", [("100%", 0), ("97.5%", 2), ("80", 20)])
def test_suggested_limits_spare_the_share_and_no_smaller_ones_do(simulate, write, share, most):
    chance = random.Random(2)
    log = write("many.log", [line(f"10.0.0.{n}", chance.randrange(span)) for n in range(100)
                             for span in [chance.choice([5, 600, 9000])] for _ in range(chance.randrange(1, 130))])
    suggested = yaml.safe_load(run_weir("simulate", "--suggest", share, log).stdout)
    assert len(refusals(simulate(suggested, log))) <= most
    limits = suggested["tiers"]["suggested"]
    for name, limit in limits.items():
        count, period = limit["sliding_window"].split("/")
        smaller = limits | {name: {"sliding_window": f"{int(count) - 1}/{period}"}}
        assert len(refusals(simulate(one_tier(**smaller), log))) > most


MARKUP = "<img/src=x/onerror=alert(1)></table><script>alert(2)</script>&amp;"


@pytest.mark.xdist_group("browser")
def test_the_page_has_charts_and_text_stays_text(simulate, page, tmp_path):
    log = [line(user=MARKUP, at=n, request="GET /<b>x</b>'\\x22 HTTP/1.1") for n in range(9)]
    simulate(THREE, log, "--key", "remote_user", "--html", "report.html")
    page.get((tmp_path / "report.html").as_uri())
    page.see("td", MARKUP)
    page.see("td", "GET /<b>x</b>'\"")
    assert page.all("img, script, link, td b") == [] and len(page.all("rect.refused")) == 12


def test_a_terminal_gets_progress_and_no_control_characters_from_the_log(write):
    log = write("access.log", [line(user="\\x1b[2J")] * 17_000)
    pid, terminal = pty.fork()
    if pid == 0:
        os.execv(WEIR, [WEIR, "simulate", "--key", "remote_user", log])
    shown = b""
    with contextlib.suppress(OSError), open(terminal, "rb", buffering=0) as screen:
        while piece := screen.read(4096):
            shown += piece
    assert os.waitpid(pid, 0)[1] == 0
    assert b"\rRead 17000 lines, 100%" in shown and b"%1B[2J" in shown and b"\x1b[2J" not in shown
    assert run_weir("simulate", log).stderr == ""
