"""Statements say what each account, key and model spent each day, and agree with the origin."""

import csv
import io
import json
import resource
import shutil
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from xml.etree import ElementTree

import pytest

from harness import Reply, free_port, in_parallel, run_weir, wait_until
from harness.clock import DAY
from harness.fleet import shared, wait_for_health, wait_for_key
from harness.models import Model
from test_llm import PRICES, ask, millionths

ROOMY = {"tiers": {"only": {"day": {"sliding_window": "1M/day"}}}}
MODELS = ROOMY | {"llm": "openai", "prices": PRICES}
EVER = ["--from", "2000-01-01", "--to", "2100-01-01"]


def export(weir, *flags):
    return json.loads(weir.cli("usage", "export", "--format", "json", *flags).stdout, parse_float=Decimal)


def column(lines, by, count="requests"):
    return {line[by]: line[count] for line in lines}


def requests_by(weir, by):
    return column(export(weir, "--by", by, *EVER), by)


def clock_at(make_clock, day):
    noon = datetime.fromisoformat(f"{day}T12:00:00+00:00")
    return make_clock((noon - datetime.now(timezone.utc)).total_seconds())


@pytest.mark.both_stores(always=True)
def test_a_statement_has_what_was_served_after_refunds(gateway, upstream):
    upstream.handler = lambda request: Reply(500 if request.target == "/broken" else 200)
    weir = gateway({"tiers": {"only": {"day": {"sliding_window": "20/day", "refund": ["5xx"]}}}, "routes": [
        {"match": "/dear", "cost": 5}, {"match": "/free", "exempt": True},
        {"match": "/down", "upstream": f"http://127.0.0.1:{free_port()}"}]})
    first, second, alone = weir.issue_key(account="acme"), weir.issue_key(account="acme"), weir.issue_key()
    assert weir.statuses(2, "/broken", key=first) + weir.statuses(1, "/down", key=first) == [500, 500, 502]
    assert weir.statuses(6, "/dear", key=first) == [200] * 4 + [429] * 2
    for _ in range(3):
        assert weir.post("/", key=second, headers={"Idempotency-Key": "once"}).status == 200
    weir.statuses(2, "/free", key=second)
    weir.statuses(3, key=alone)
    weir.get(source="127.0.0.2"), weir.get(source="127.0.0.3")

    def counts(lines, by):
        return {line[by]: (line["requests"], line["refusals"], line["units"]) for line in lines}
    assert counts(export(weir, *EVER), "account") == {"acme": (5, 2, 21), None: (5, 0, 5)}
    by_key = export(weir, "--by", "key", *EVER)
    assert counts(by_key, "key") == {first.id: (4, 2, 20), second.id: (1, 0, 1), alone.id: (3, 0, 3),
                                     "anonymous": (2, 0, 2)}
    assert weir.admin.get("/v1/statements?by=key&from=2000-01-01").json() == by_key
    assert counts(export(weir, "--key", second.id, *EVER), "account") == {"acme": (1, 0, 1)}
    assert [line["key"] for line in export(weir, "--by", "key", "--top", "2", *EVER)] == [first.id, alone.id]


@pytest.mark.both_stores(always=True)
def test_tokens_and_money_equal_the_models_own_count(gateway, upstream):
    model = upstream.handler = Model()
    weir = gateway(MODELS | {"access_log": "access.log"})
    key = weir.issue_key(account="acme")
    for turn in range(3):
        in_parallel(10, lambda number: ask(weir, key, model=["big", "small-1"][number % 2], stream=number % 3 == 0,
                                           headers={"X-Input": 90_000_001 * number + turn + 9, "X-Cached": 7}))
        assert weir.admin.get("/v1/statements").status == 200
    lines, metrics = export(weir, "--by", "model", *EVER), weir.admin.get("/metrics").text
    assert [line["model"] for line in lines] == ["big", "small-1"]
    for line in lines:
        served = [usage for usage in model.served if usage.model == line["model"]]
        assert line["money"] * 10**6 == sum(map(millionths, served))
        assert line["tokens"] == sum(usage.total for usage in served)
        assert (line["requests"], line["cached_input_tokens"], line["output_tokens"]) == (15, 105, 150)
        assert f'weir_money_spent_total{{model="{line["model"]}"}} {line["money"]}\n' in metrics
        assert f'weir_input_tokens_total{{model="{line["model"]}"}} {line["input_tokens"]}\n' in metrics
    weir.stop()
    logged = [json.loads(line, parse_float=Decimal) for line in (weir.folder / "access.log").read_text().splitlines()]
    assert Counter((line["model"], line["tokens"], line["money"] * 10**6) for line in logged) == Counter(
        (usage.model, usage.total, millionths(usage)) for usage in model.served)


def test_invented_models_make_few_rows_and_hold_no_key(gateway, upstream):
    model = Model()
    upstream.handler = lambda request: Reply(404) if b"missing" in request.body else model(request)
    weir = gateway(MODELS)
    inventor, other = weir.issue_key(account="inventor"), weir.issue_key(account="other")
    for number in range(80):
        ask(weir, inventor, model=f"small-{number}")
        ask(weir, other, model=f"missing-{number}")
    for name in "small-new", str(inventor), str(other):
        ask(weir, other, model=name)
    ask(weir, inventor, model="big")
    found = requests_by(weir, "model")
    assert (found["(other)"], found["small-new"], found["big"], sum(found.values())) == (110, 1, 1, 164)
    shown = json.dumps(found) + weir.admin.get("/metrics").text
    assert inventor[-12:] not in shown and other[-12:] not in shown


@pytest.mark.both_stores(always=True)
def test_periods_and_what_is_kept(gateway, make_clock):
    days = ["2031-12-30", "2031-12-31", "2032-01-30", "2032-01-31", "2032-02-28", "2032-02-29", "2032-03-05"]
    weir = gateway(ROOMY, start=False)
    key = weir.create_key(account="acme")
    weir.cli("account", "update", "acme", "--billing-day", "31")

    def visit(day, count):
        weir.env |= clock_at(make_clock, day).env
        (weir.data_dir / "clock").unlink(missing_ok=True)
        weir.start().statuses(count, key=key)
        wait_until(lambda: day in column(weir.admin.get(f"/v1/statements?by=day&from={day}").json(), "day"), day)

    for number, day in enumerate(days):
        visit(day, number + 1)
        weir.stop()

    def found(*flags):
        return [line["day"] for line in export(weir, "--by", "day", *flags)]
    assert requests_by(weir, "day") == {day: number + 1 for number, day in enumerate(days)}
    assert requests_by(weir, "account") == {"acme": 28}
    assert found() == days[6:]
    assert found("--month", "2032-01") == days[2:4]
    assert found("--from", days[1], "--to", days[4]) == days[1:5]
    assert found("--account", "acme", "--cycle", "last") == days[3:5]
    assert found("--account", "acme", "--cycle", "current") == days[5:]
    assert found("--account", "acm") == []

    visit(str(date(2032, 1, 31) + timedelta(400)), 1)
    wait_until(lambda: found(*EVER)[:-1] == days[2:], "December to be deleted")


@pytest.mark.both_stores
def test_cycles_stay_the_quotas_windows_when_the_day_or_the_zone_changes(gateway, store, make_clock, tmp_path):
    settings = {"tiers": {"only": {"month": {"fixed_window": "2/month", "per": "account", "over": "allow"}}}}
    weir = gateway(settings, start=False)
    # Each account's changes on 25 February, and the days of 2031 on which its cycles then begin.
    accounts = {
        "extended": ([{"billing_day": 10}], "01-01 02-01 03-10 04-10"),
        "short": ([{"billing_day": 20}], "01-01 02-01 03-01 03-20 04-20"),
        "idle": ([{"billing_day": 10}], "01-01 02-01 03-01 03-10 04-10"),
        "undone": ([{"billing_day": 10}, {"billing_day": 1}], "01-01 02-01 03-01 04-01"),
        "unspent": ([{"billing_day": 27}], "01-01 02-01 02-27 03-27"),
        "new": ([{"billing_day": 20}], "01-20 02-20 03-20 04-20"),
        "east": ([{"time_zone": "Asia/Tokyo"}], "01-01 02-01 03-01 04-01"),
        "west": ([{"time_zone": "America/New_York"}], "01-01 02-01 03-01 04-01"),
    }
    keys = {name: weir.create_key(account=name) for name in accounts}

    def go_to(day, hour=12):
        moment = datetime.fromisoformat(f"2031-{day}T{hour:02}:00:00+00:00")
        weir.env |= make_clock((moment - datetime.now(timezone.utc)).total_seconds()).env
        (weir.data_dir / "clock").unlink(missing_ok=True)
        weir.start()

    def check_and_use(day, but=()):
        for name in sorted(accounts.keys() - set(but)):
            reset = int(weir.get(key=keys[name]).headers["X-RateLimit-Reset"])
            starts = [date.fromisoformat(f"2031-{start}") for start in accounts[name][1].split()]
            at = sum(start <= date.fromisoformat(f"2031-{day}") for start in starts)
            assert [weir.admin.get(f"/v1/statements?account={name}&cycle={cycle}").headers["Weir-Period"]
                    for cycle in ("last", "current")] == [f"{starts[i - 1]}/{starts[i] - timedelta(1)}"
                                                          for i in (at - 1, at)], (name, day)
            if not store:  # a shared store's windows follow its own clock
                assert datetime.fromtimestamp(reset + DAY / 2, timezone.utc).date() == starts[at], (name, day)
        weir.stop()

    for day, but in ("01-25", ["new"]), ("02-05", ["new", "unspent"]):
        go_to(day)
        assert {weir.get(key=key).status for name, key in keys.items() if name not in but} == {200}
        weir.stop()
    go_to("02-25")
    weir.cli("account", "update", "extended", "--billing-day", "10")
    for name, (changes, _) in accounts.items():
        for fields in changes:
            assert weir.admin.request("PATCH", f"/v1/accounts/{name}", json=fields).status == 200
    check_and_use("02-25", but=["idle"])
    go_to("02-28", hour=20)  # 1 March in Tokyo, but February's window is still open
    check_and_use("02-28", but=["idle"])
    for day in "03-01", "03-20":
        go_to(day)
        check_and_use(day)

    weir.cli("backup", tmp_path / "all")
    restored = gateway(settings | {"store": None}, env=weir.env, start=False)
    restored.cli("restore", tmp_path / "all")
    for name, days in ("extended", {"02-05": 1, "02-25": 1, "02-28": 1, "03-01": 1}), ("short", {"03-01": 1}), (
            "east", {"02-05": 1, "02-25": 1, "02-28": 1}):
        lines = export(restored, "--account", name, "--cycle", "last", "--by", "day")
        assert column(lines, "day") == {f"2031-{day}": count for day, count in days.items()}


def test_a_step_of_the_clock_deletes_nothing(gateway, make_clock):
    clock = make_clock()
    weir = gateway(ROOMY, env=clock.env)
    weir.statuses(2)
    assert requests_by(weir, "key") == {"anonymous": 2}
    weir.stop()
    clock.set(500 * DAY)
    weir.start().statuses(1)
    assert requests_by(weir, "key") == {"anonymous": 3}


def test_names_stay_text_in_a_spreadsheet(gateway):
    weir = gateway(ROOMY)
    formulas, others = ["=1+1", "+1", "-2+3", "@SUM(A1)", '=HYPERLINK("x","y")'], ["a,b", 'say "hi"', "a;=1", "Київ"]
    for name in formulas + others:
        weir.get(key=weir.issue_key(account=name))
    text = weir.cli("usage", "export", *EVER).stdout
    assert {row["account"] for row in csv.DictReader(io.StringIO(text))} == {*others, *(f"'{it}" for it in formulas)}
    assert set(requests_by(weir, "account")) == {*formulas, *others}
    download = weir.admin.get("/v1/statements?format=csv&from=2000-01-01&to=2100-01-01")
    assert download.text.splitlines() == text.splitlines()
    assert download.headers["Content-Disposition"] == 'attachment; filename="statement-2000-01-01-to-2100-01-01.csv"'


@pytest.mark.slow
def test_a_real_spreadsheet_computes_no_name(gateway, tmp_path):
    def cells(text):
        """As Gnumeric reads them: each one's type, which a formula lacks, and its content."""
        (tmp_path / "in.csv").write_text(text)
        subprocess.run(["ssconvert", "-T", "Gnumeric_XmlIO:sax:0", "in.csv", "out.xml"], cwd=tmp_path, check=True,
                       env={"PATH": "/usr/bin", "HOME": str(tmp_path), "LANG": "C.UTF-8"}, capture_output=True)
        return [(cell.get("ValueType"), cell.text) for cell in ElementTree.parse(tmp_path / "out.xml").iter()
                if cell.tag.endswith("}Cell") and cell.get("Col") == "0" and cell.get("Row") != "0"]
    weir = gateway(ROOMY)
    names = ["=1+1", "+1+1", "-2+3", "@SUM(A1)", '=HYPERLINK("x","y")', "a,=1+1", 'a",=1+1', "a;=1+1", "Київ"]
    for name in names:
        weir.get(key=weir.issue_key(account=name))
    text, string = weir.cli("usage", "export", *EVER).stdout, "60"
    assert {(kind, name.removeprefix("'")) for kind, name in cells(text)} == {(string, name) for name in names}
    assert (None, "=1+1") in cells(text.replace("'=", "="))


def test_a_mistake_is_named(gateway):
    weir = gateway(ROOMY)
    for options, complaint in [
        ({"month": "2027-13"}, "month must be a year and a month"), ({"month": "2027-1"}, "such as 2027-01"),
        ({"month": "2027-01-01"}, "month must be"), ({"from": "2027-02-29"}, "from must be a date"),
        ({"to": "2027-01-01"}, "from"), ({"from": "2027-02-01", "to": "2027-01-01"}, "is after 2027-01-01"),
        ({"month": "2027-01", "from": "2027-01-01"}, "only one of"), ({"cycle": "last"}, "account"),
        ({"cycle": "next", "account": "a"}, "last or current"), ({"by": "tier"}, "account, key, day or model"),
        ({"format": "xml"}, "csv or json"), ({"key": "secret"}, "a key's id"), ({"top": "0"}, "from 1 to 100"),
        ({"tier": "free"}, "tier"),
    ]:
        done = weir.cli("usage", "export", *(f"--{name}={value}" for name, value in options.items()), status=2)
        answer = weir.admin.get("/v1/statements?" + "&".join(map("=".join, options.items())))
        assert complaint in done.stderr and done.stdout == ""
        assert answer.status == 400 and complaint in answer.json()["detail"]
    assert "no folder" in run_weir("usage", "export", "--data-dir", weir.folder / "nothing", status=1).stderr


def test_a_holder_sees_only_their_own(gateway):
    weir = gateway(ROOMY)
    mine, colleague = weir.issue_key(account="acme"), weir.issue_key(account="acme")
    weir.statuses(2, key=mine), weir.statuses(5, key=colleague), weir.statuses(7)

    def own(query=""):
        return weir.get(f"/_weir/statement{query}", key=mine)
    wait_until(lambda: sum(line["requests"] for line in own("?from=2000-01-01").json()) == 2, "two requests")
    assert own("?cycle=current&format=csv").text.startswith("day,requests,")
    assert [own(query).status for query in ("?account=acme", f"?key={colleague.id}", "?by=key")] == [400] * 3
    assert weir.get("/_weir/statement").status == 401


def spooled(weir, name="fleet-statements.db"):
    with closing(sqlite3.connect(weir.data_dir / name)) as db:
        return db.execute("SELECT count(*) FROM batches").fetchone()[0]


@pytest.mark.both_stores(always=True)
def test_a_clean_stop_loses_nothing_and_a_kill_repeats_nothing(gateway, upstream):
    weir = gateway(ROOMY)
    keys = [weir.issue_key(account=f"account {number}") for number in range(5)]
    for stop in weir.stop, weir.kill, weir.stop:
        in_parallel(100, lambda number: weir.get(key=keys[number % 5]))
        if stop == weir.kill:
            wait_until(lambda: sum(requests_by(weir, "key").values()) == 200, "the requests to be saved")
        stop()
        assert sum(requests_by(weir, "key").values()) == len(upstream.requests)
        weir.start()
    assert requests_by(weir, "key") == {key.id: 60 for key in keys}


def test_an_export_is_whole_while_nothing_can_be_written(gateway):
    def served():
        return column(weir.admin.get("/v1/statements?from=2000-01-01").json(), "account")

    def alter(statement):
        with closing(sqlite3.connect(weir.data_dir / "statements.db", timeout=30)) as db:
            db.execute(statement)
    weir = gateway(ROOMY)
    keys = {name: weir.issue_key(account=name) for name in "abcd"}
    weir.get(key=keys["b"]), weir.get(key=keys["c"])
    assert served() == {"b": 1, "c": 1}

    alter("CREATE TRIGGER no_room BEFORE INSERT ON writers BEGIN SELECT RAISE(ABORT, 'no room'); END")
    weir.get(key=keys["a"]), weir.get(key=keys["c"])
    assert served() == requests_by(weir, "account") == {"a": 1, "b": 1, "c": 2}

    # Past this size a write fails as it does on a full disk. The log is smaller.
    room = (weir.data_dir / "statement-batches.db-wal").stat().st_size
    before = resource.prlimit(weir.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(weir.pid, resource.RLIMIT_FSIZE, (room, before[1]))
    for count in 1, 2, 3:
        weir.get(key=keys["d"])
        assert served() == {"a": 1, "b": 1, "c": 2, "d": count}
    weir.wait_for_log("statements are not being saved")

    resource.prlimit(weir.pid, resource.RLIMIT_FSIZE, before)
    alter("DROP TRIGGER no_room")
    weir.stop()
    assert requests_by(weir, "account") == {"a": 1, "b": 1, "c": 2, "d": 3}


@pytest.mark.slow
def test_a_key_that_is_imported_in_a_gateways_outage_is_anonymous_there(gateway, redis, make_relay, upstream):
    """It looks like any stranger's credential, which an open route serves. A key of Weir's own form does not."""
    def imported(secret):
        done = other.cli("key", "import", "--json", "-", input=f"key\n{secret}\n")
        return json.loads(done.stdout)["ids"][0]
    relay = make_relay(redis)
    config = ROOMY | {"auth": "required", "routes": [{"match": "/open", "auth": "optional"}]}
    cut_off, other = gateway(config | shared(relay, timeout="1s")), gateway(config | shared(redis))
    early, late = "3f1c9a52-7be0-4d68-9a41-c05e8d27b6f3", "8d04e6b1-25fa-47c9-b3d7-6a19f0c4e582"
    early_id = imported(early)
    wait_for_key([cut_off], early)
    relay.cut = True
    wait_for_health([cut_off], failing=True)
    late_id, issued = imported(late), other.issue_key()
    assert [cut_off.get("/open", key=key).status for key in (early, late, issued)] == [200, 200, 503]
    assert cut_off.get(key=late).status == 503
    relay.cut = False
    wait_for_key([cut_off], late)
    assert cut_off.get("/open", key=late).status == 200
    wait_until(lambda: requests_by(other, "key") == {early_id: 1, late_id: 1, "anonymous": 1}, "three requests")


def test_a_fleet_counts_once_through_outages(gateway, redis, make_relay, upstream):
    relay = make_relay(redis)
    cut_off, other = gateway(ROOMY | shared(relay, timeout="1s")), gateway(ROOMY | {"store": redis.url})
    key = other.issue_key(account="acme")
    assert other.statuses(3, key=key) == [200] * 3

    relay.mute_from(b"{statements}:rows")
    assert cut_off.statuses(4, key=key) == [200] * 4
    cut_off.wait_for_log("statements are not reaching the store")
    relay.cut = True
    cut_off.statuses(5, key=key)
    cut_off.stop()
    assert "wait in data_dir for the next start" in cut_off.log()

    twin = gateway(ROOMY | {"store": redis.url}, start=False)
    shutil.copytree(cut_off.data_dir, twin.data_dir)
    cut_off.configure(ROOMY | {"store": redis.url})
    for weir in cut_off.start(), twin.start():
        assert column(weir.admin.get("/v1/statements?from=2000-01-01").json(), "account") == {
            "acme": len(upstream.requests)}


def test_a_batch_whose_answer_was_lost_is_not_added_again(gateway, redis, make_relay):
    relay = make_relay(redis)
    weir, reader = gateway(ROOMY | shared(relay, timeout="1s")), gateway(ROOMY | shared(redis), start=False)
    weir.get()
    wait_until(lambda: requests_by(reader, "key") == {"anonymous": 1}, "the script to be loaded")
    relay.mute_from(b"\0anonymous\0")
    weir.get()
    weir.wait_for_log("statements are not reaching the store")
    assert requests_by(reader, "key") == {"anonymous": 2}
    weir.kill()
    weir.configure(ROOMY | {"store": redis.url})
    assert column(weir.start().admin.get("/v1/statements?by=key&from=2000-01-01").json(), "key") == {"anonymous": 2}


def test_writes_that_the_store_lost_are_made_again(gateway, redis):
    weir = gateway(ROOMY | {"store": redis.url})
    weir.statuses(2)
    wait_until(lambda: requests_by(weir, "key") == {"anonymous": 2}, "two requests")
    names = [f"weir:{{statements}}:{part}" for part in ("rows", "index", "writers")]
    earlier = {name: redis.call("DUMP", name) for name in names}
    weir.statuses(3)
    wait_until(lambda: requests_by(weir, "key") == {"anonymous": 5}, "five requests")
    redis.call("EVAL", "for i = 1, 3 do redis.call('RESTORE', KEYS[i], 0, ARGV[i], 'REPLACE') end", 3, *names,
               *earlier.values())
    weir.statuses(1)
    wait_until(lambda: requests_by(weir, "key") == {"anonymous": 6}, "six requests")


def test_store_copy_carries_them_once(gateway, redis):
    weir = gateway(ROOMY)
    key = weir.issue_key(account="acme")
    weir.statuses(3, key=key)
    weir.stop()
    weir.configure(ROOMY | {"store": redis.url})
    assert [weir.cli_json("store", "copy")["statement_rows"] for _ in range(2)] == [1, 0]
    weir.start().statuses(2, key=key)
    weir.stop()
    assert requests_by(weir, "key") == {key.id: 5}


def test_a_newer_format_is_left_alone(gateway, redis):
    redis.call("HSET", "weir:{statements}:writers", "format", "2")
    weir = gateway(ROOMY | {"store": redis.url})
    assert weir.get().status == 200
    weir.wait_for_log("the statements are in a newer format")
    assert "newer format" in weir.cli("usage", "export", status=1).stderr
    wait_until(lambda: spooled(weir) == 1, "the batch to wait")
    assert redis.call("EXISTS", "weir:{statements}:rows") == 0
