"""Three gateways keep their promises through every kind of failure at once.

The slow run has every optional feature on. CHAOS_SECONDS is its length, and CHAOS_SEED chooses the faults and calls.
"""

import faulthandler
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from chaos.checker import GATEWAYS, SETTLING_S, violations
from chaos.faults import FAULTS, run_round
from chaos.fleet import Fleet
from chaos.full_fleet import FullFleet
from chaos.history import Attempt, Backup, Fault, History

SEED = int(os.environ.get("CHAOS_SEED", 1))


def run(fleet, seconds, pace_s):
    history = History()
    rng, ended, deadline = random.Random(SEED), threading.Event(), time.monotonic() + seconds
    time.sleep(1)  # for the gateways to hear of each other
    with ThreadPoolExecutor(len(fleet.roles) + len(FAULTS)) as pool:
        callers = [pool.submit(fleet.caller(fleet, history, random.Random(rng.random()), ended).repeat, role)
                   for role in fleet.roles]
        try:
            time.sleep(2)
            while True:
                run_round(fleet, history, rng, pool, rng.choice(pace_s))
                time.sleep(SETTLING_S + 2)
                if time.monotonic() > deadline or any(caller.done() for caller in callers):
                    break
        finally:
            ended.set()
        for caller in callers:
            caller.result()
    fleet.finish(history)
    return history


def judge(history):
    answers = Counter((attempt.role, attempt.status) for attempt in history.attempts)
    print(f"{len(history.faults)} faults, {len(history.revoked)} revocations, {len(history.ceilings)} ceilings, "
          f"{len({attempt.order for attempt in history.attempts}) - 1} orders; answers: {sorted(answers.items())}")
    found = violations(history)
    assert not found, "\n".join(map(str, [f"{len(found)} violations", *found[:20], *history.faults[-100:]]))
    assert all(answers[kind] for kind in [("payer", 200), ("modest", 200), ("spender", 429), ("revoked", 401)])
    return answers


def test_a_fleet_keeps_its_promises_through_one_round_of_faults(request):
    """The timeout is longer than the default, so that a busy machine does not add outages of its own."""
    judge(run(Fleet(request, timeout_s=1), 0, pace_s=[1]))


@pytest.mark.slow
def test_a_fleet_keeps_its_promises_through_many_with_every_feature_on(request):
    faulthandler.cancel_dump_traceback_later()  # it is long by design
    history = run(FullFleet(request, timeout_s=0.25), int(os.environ.get("CHAOS_SECONDS", 120)), pace_s=[0.3, 1, 3])
    restored = sum(not backup.error for backup in history.backups)
    print(f"{len(history.events)} deliveries, {len(history.changes)} changes, {restored} backups, "
          f"{sum(history.overage.values())} of overage, {sum(attempt.tokens for attempt in history.attempts)} tokens")
    answers = judge(history)
    assert all(answers[kind] for kind in [("suspended", 403), ("banned", 429), ("denied", 403)])
    assert history.events and any(history.overage.values()) and restored
    assert any(attempt.tokens for attempt in history.attempts)


def attempts(count, role="spender", gateway=0, status=200, sent=100, order="", **more):
    runs = int(status == 200)
    return [Attempt(role, "k", gateway, order, sent, sent, status, runs=runs, units=5 * runs, **more)
            for _ in range(count)]


CUT = [Fault("partition", (0,), 0, 200)]
SEEN_SPENT = [attempts(1, gateway=gateway, status=429, sent=101)[0] for gateway in range(GATEWAYS)]
BOTH_EVENTS = [("a", "account:a", 50), ("b", "account:a", 100)]


@pytest.mark.parametrize("history, complaint", [
    (History(attempts(2, "payer", order="o")), "ran twice"),
    (History(attempts(1, "revoked"), revoked={"k": 90}), "passed"),
    (History(attempts(1, "revoked"), CUT, revoked={"k": 90}), None),
    (History(attempts(1, "revoked", status=401, sent=95) + attempts(1, "revoked"), CUT, {"k": 90}), "came back"),
    (History(attempts(1, "modest", status=429), CUT), "was refused"),
    (History(attempts(61), ceilings={"k": 60}), "61 of k passed"),
    (History(attempts(80), CUT, ceilings={"k": 60}), None),
    (History(attempts(81), CUT, ceilings={"k": 60}), "81 of k passed"),
    (History(attempts(60) + SEEN_SPENT + attempts(1, sent=150), [Fault("kill", (0,), 140)], ceilings={"k": 60}), "61"),
    (History(attempts(59) + SEEN_SPENT, ceilings={"k": 60}), "after 59"),
    (History(attempts(2), statements={"k": (3, 10)}), "billed for 3 requests"),
    (History(attempts(2), statements={"k": (2, 9)}), "billed for 9 units"),
    (History(attempts(2), [Fault("kill", (0,), 100.5)], statements={"k": (1, 5)}), None),
    (History(attempts(2), [Fault("kill", (0,), 101.5)], statements={"k": (1, 10)}), "billed for 1"),
    (History(attempts(1, money=7), statements={"k": (1, 5, 0, 8)}), "billed for 8 money"),
    (History(attempts(1, "banned", status=429, sent=95) + attempts(1, "banned"), CUT, {"k": 90}), "came back"),
    (History(attempts(1, "denied"), CUT), "a denied request passed"),
    (History(attempts(4, seated=(100, 101))), "4 seats"),
    (History(attempts(4, seated=(100, 101)), CUT), None),
    (History(attempts(1, account="a"), quotas={"a": 20}, overage={"a": 1}), "1 of overage"),
    (History(attempts(5, account="a"), CUT, quotas={"a": 20}, events=BOTH_EVENTS), "0 of overage"),
    (History(attempts(5, account="a"), [Fault("kill", (0,), 100.5)], quotas={"a": 20}), None),
    (History(attempts(4, account="a"), quotas={"a": 20}, events=BOTH_EVENTS[:1]), "0 events for 100%"),
    (History(attempts(4, account="a"), quotas={"a": 20}, events=[*BOTH_EVENTS, ("c", "account:a", 50)]), "2 events"),
    (History(changes=[("ban.add", "ip:1", 100)], trail=Counter([("ban.add", "ip:1")])), "no event"),
    (History(faults=CUT, changes=[("key.rotate", "k", 100)]), "trail lacks"),
    (History(faults=CUT, changes=[("key.create", "k", 100)]), "trail lacks"),
    (History(faults=CUT, changes=[("key.create", "k", 100)], trail=Counter([("key.create", None)])), None),
    (History(backups=[Backup(1, 100, 101, "no store")], faults=CUT), "a backup failed"),
    (History(backups=[Backup(0, 100, 101, lacks=["k"])], faults=CUT), "not whole"),
    (History(attempts(1), CUT, logged={}), "0 lines"),
])
def test_the_checker_finds_each_broken_promise(history, complaint):
    assert [complaint in violation for violation in violations(history)] == ([True] if complaint else [])
