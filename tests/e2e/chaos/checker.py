"""Holds a History to the manual's promises. It sees the origin, the clients and the faults, and nothing of Weir."""

import math
from collections import Counter, defaultdict

GATEWAYS = 3
# How long a gateway has, after a fault or a change, to be in step with the store again.
SETTLING_S = 3


def _grouped(attempts, name):
    groups = defaultdict(list)
    for attempt in attempts:
        groups[getattr(attempt, name)].append(attempt)
    return groups


def _may_be_cut_off(history, gateway, since, until):
    return any(gateway in fault.cuts_off and fault.began <= until and fault.ended + SETTLING_S >= since
               for fault in history.faults)


def _first_answers(attempts, status):
    """When each gateway first gave this status."""
    firsts = [math.inf] * GATEWAYS
    for attempt in attempts:
        if attempt.status == status:
            firsts[attempt.gateway] = min(firsts[attempt.gateway], attempt.ended)
    return firsts


def repeated_orders(history):
    for order, attempts in _grouped(history.attempts, "order").items():
        receipts = {attempt.body for attempt in attempts if attempt.status == 200}
        if order and (sum(attempt.runs for attempt in attempts) > 1 or len(receipts) > 1):
            yield f"an order ran twice: {attempts}"


def revoked_keys_that_passed(history):
    """Only a gateway that has been cut off ever since the revocation is excused."""
    callers = _grouped(history.attempts, "caller")
    for caller, revoked in history.revoked.items():
        refused = _first_answers(callers[caller], 401)
        for attempt in callers[caller]:
            seconds = range(math.ceil(revoked) + SETTLING_S, math.floor(attempt.sent) + 1) if attempt.runs else ()
            if attempt.runs and attempt.sent > refused[attempt.gateway]:
                yield f"a revoked key came back: {attempt}"
            elif any(not _may_be_cut_off(history, attempt.gateway, second, second) for second in seconds):
                yield f"a key that was revoked at {revoked} passed: {attempt}"


def wrong_refusals(history):
    for attempt in history.attempts:
        if attempt.role in ("modest", "payer") and attempt.status in (401, 429):
            yield f"a valid caller under its limits was refused: {attempt}"


def passed_ceilings(history):
    """Each gateway may add its share, if it lacked the store before it had seen the budget spent."""
    callers = _grouped(history.attempts, "caller")
    for caller, ceiling in history.ceilings.items():
        attempts = callers[caller]
        seen_spent = _first_answers(attempts, 429)
        cut_off = sum(_may_be_cut_off(history, gateway, attempts[0].sent, seen_spent[gateway])
                      for gateway in range(GATEWAYS)) if attempts else 0
        passed, allowed = sum(attempt.runs for attempt in attempts), ceiling + cut_off * math.ceil(ceiling / GATEWAYS)
        if passed > allowed:
            yield f"{passed} of {caller} passed, where {allowed} may with {cut_off} gateways cut off"


def early_refusals(history):
    """A 429 must follow as many requests as the limit allows. One that got 503 in an outage may have been charged."""
    def may_count(attempt):
        return attempt.status != 429 and (
            attempt.status != 503 or _may_be_cut_off(history, attempt.gateway, attempt.sent, attempt.ended))
    callers = _grouped(history.attempts, "caller")
    for caller, ceiling in history.ceilings.items():
        refused = min(_first_answers(callers[caller], 429))
        sent = sum(attempt.sent < refused and may_count(attempt) for attempt in callers[caller])
        if refused < math.inf and sent < ceiling:
            yield f"{caller} got 429 at {refused}, after {sent} requests of {ceiling} since {callers[caller][0].sent}"


def wrong_statements(history):
    """Never over what the origin ran, and short only by what a killed gateway finished in its last second."""
    def may_be_lost(attempt):
        return any(fault.name.startswith("kill") and attempt.gateway in fault.cuts_off and
                   attempt.ended >= fault.began - 1 and attempt.sent <= fault.ended for fault in history.faults)
    if history.statements is None:
        return
    most, least, billed = Counter(), Counter(), Counter()
    for attempt in history.attempts:
        unnamed = attempt.may_be_anonymous and _may_be_cut_off(history, attempt.gateway, attempt.sent, attempt.ended)
        for name, is_excused in (attempt.caller.split()[0], unnamed), ("all", False):
            served = {(name, "requests"): attempt.runs, (name, "units"): attempt.units}
            most.update(served)
            least.update({} if is_excused or may_be_lost(attempt) else served)
    for key, (requests, units) in history.statements.items():
        for name in key, "all":
            billed.update({(name, "requests"): requests, (name, "units"): units})
    for (name, count), at_most in most.items():
        found, at_least = billed[name, count], least[name, count]
        if (name == "all" or name.startswith("k_")) and not at_least <= found <= at_most:
            yield f"{name} was billed for {found} {count}, and not {at_least} to {at_most}"


def violations(history):
    checks = (repeated_orders, revoked_keys_that_passed, wrong_refusals, passed_ceilings, early_refusals,
              wrong_statements)
    return [violation for check in checks for violation in check(history)]
