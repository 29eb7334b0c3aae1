"""Holds a History to the manual's promises. It sees the origin, the clients and the faults, and nothing of Weir."""

import math
from collections import Counter, defaultdict

from .history import BILLED

GATEWAYS = 3
SEATS = 3  # the language model's capacity
THRESHOLDS = (50, 100)
SHUT_OUT = {"revoked": 401, "suspended": 403, "banned": 429}  # each role's answer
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


def _may_be_lost(history, attempt):
    """Whether its gateway was killed within a second of its end."""
    return any(fault.name.startswith("kill") and attempt.gateway in fault.cuts_off and
               attempt.ended >= fault.began - 1 and attempt.sent <= fault.ended for fault in history.faults)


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


def shut_out_callers_that_passed(history):
    """Only a gateway that has been cut off ever since the revocation, suspension or ban is excused."""
    callers = _grouped(history.attempts, "caller")
    for caller, revoked in history.revoked.items():
        attempts = callers[caller]
        refused = _first_answers(attempts, SHUT_OUT[attempts[0].role]) if attempts else None
        for attempt in attempts:
            seconds = range(math.ceil(revoked) + SETTLING_S, math.floor(attempt.sent) + 1) if attempt.runs else ()
            if attempt.runs and attempt.sent > refused[attempt.gateway]:
                yield f"a caller that was shut out came back: {attempt}"
            elif any(not _may_be_cut_off(history, attempt.gateway, second, second) for second in seconds):
                yield f"a caller that was shut out at {revoked} passed: {attempt}"


def wrong_refusals(history):
    for attempt in history.attempts:
        if attempt.role in ("modest", "payer") and attempt.status in (400, 401, 403, 429):
            yield f"a valid caller under its limits was refused: {attempt}"


def passed_ceilings(history):
    """Each gateway may add its share, if it lacked the store before it had seen the budget spent."""
    callers = _grouped(history.attempts, "holder")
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
    callers = _grouped(history.attempts, "holder")
    for caller, ceiling in history.ceilings.items():
        refused = min(_first_answers(callers[caller], 429))
        sent = sum(attempt.sent < refused and may_count(attempt) for attempt in callers[caller])
        if refused < math.inf and sent < ceiling:
            yield f"{caller} got 429 at {refused}, after {sent} requests of {ceiling} since {callers[caller][0].sent}"


def wrong_statements(history):
    """Never over what the origin ran, and short only by what a killed gateway finished in its last second."""
    if history.statements is None:
        return
    most, least, billed = Counter(), Counter(), Counter()
    for attempt in history.attempts:
        unnamed = attempt.may_be_anonymous and _may_be_cut_off(history, attempt.gateway, attempt.sent, attempt.ended)
        for name, is_excused in (attempt.caller.split()[0], unnamed), ("all", False):
            served = {(name, count): amount
                      for count, amount in zip(BILLED, (attempt.runs, attempt.units, attempt.tokens, attempt.money))}
            most.update(served)
            least.update({} if is_excused or _may_be_lost(history, attempt) else served)
    for key, amounts in history.statements.items():
        for name in key, "all":
            billed.update({(name, count): amount for count, amount in zip(BILLED, amounts)})
    for (name, count), at_most in most.items():
        found, at_least = billed[name, count], least[name, count]
        if (name == "all" or name.startswith(("k_", "user:"))) and not at_least <= found <= at_most:
            yield f"{name} was billed for {found} {count}, and not {at_least} to {at_most}"


def denied_requests_that_passed(history):
    return [f"a denied request passed: {attempt}" for attempt in history.attempts
            if attempt.role == "denied" and attempt.runs]


def passed_capacity(history):
    """A gateway that is cut off may take its share of the seats on top."""
    ends = []
    for began, ended in sorted(attempt.seated for attempt in history.attempts if attempt.seated):
        ends = [end for end in ends if end > began] + [ended]
        if len(ends) > SEATS:
            cut_off = sum(_may_be_cut_off(history, gateway, began, began) for gateway in range(GATEWAYS))
            if len(ends) > SEATS + cut_off * math.ceil(SEATS / GATEWAYS):
                yield f"{len(ends)} seats were taken at {began}, with {cut_off} gateways cut off"


def _spending_of_quotas(history):
    """Each account with its quota, its attempts, and the units that they spent."""
    accounts = _grouped(history.attempts, "account")
    for account, quota in history.quotas.items():
        yield account, quota, accounts[account], sum(attempt.units for attempt in accounts[account])


def wrong_overage(history):
    """Never too much. It may be short if one of the account's gateways ended while it held charges for the store."""
    for account, quota, attempts, spent in _spending_of_quotas(history):
        found, due = history.overage.get(account, 0), max(spent - quota, 0)
        if found > due or (found < due and not _may_have_ended_with_charges(history, attempts)):
            yield f"{account} was billed for {found} of overage, and not {due}, since {attempts[0].sent}"


def _may_have_ended_with_charges(history, attempts):
    def ends_too_soon(fault, attempt):
        seconds = range(math.ceil(attempt.ended) + 1, math.floor(fault.began))
        return (attempt.gateway in fault.cuts_off and attempt.sent <= fault.ended and
                all(_may_be_cut_off(history, attempt.gateway, second, second) for second in seconds))
    return any(ends_too_soon(fault, attempt) for fault in history.faults if fault.name.startswith(("kill", "stop"))
               for attempt in attempts if attempt.runs)


def wrong_events(history):
    """Each threshold that was passed has one id for the whole fleet, and each ban has one at least."""
    ids = defaultdict(set)
    for event_id, subject, threshold in history.events:
        ids[subject, threshold].add(event_id)
    for account, quota, attempts, spent in _spending_of_quotas(history):
        for threshold in THRESHOLDS:
            found, due = len(ids[f"account:{account}", threshold]), int(100 * spent >= threshold * quota)
            if found > due or (found < due and not _may_have_ended_with_charges(history, attempts)):
                yield f"{account} spent {spent} of {quota}, and had {found} events for {threshold}%"
    for action, target, made in history.changes:
        if action == "ban.add" and not ids[target, None]:
            yield f"no event told of the ban of {target} at {made}"


def unrecorded_changes(history):
    """In an outage, a key is revoked even with no entry, and a new key's entry may never be given its id."""
    unnamed = history.trail["key.create", None]
    for action, target, made in history.changes:
        if history.trail[action, target]:
            continue
        unnamed -= action == "key.create"
        in_outage = any(_may_be_cut_off(history, gateway, made, made) for gateway in range(GATEWAYS))
        if not (in_outage and (action == "key.revoke" or (action == "key.create" and unnamed >= 0))):
            yield f"the audit trail lacks {action} of {target} at {made}"


def wrong_backups(history):
    for backup in history.backups:
        if backup.lacks or (backup.error and not _may_be_cut_off(history, backup.gateway, backup.began, backup.ended)):
            yield f"a backup failed or was not whole: {backup}"


def wrong_log_lines(history):
    for attempt in history.attempts if history.logged is not None else ():
        lines = history.logged.get(attempt.number, 0)
        if lines > 1 or (lines == 0 and (attempt.runs or attempt.status) and not _may_be_lost(history, attempt)):
            yield f"the access logs have {lines} lines for {attempt}"


def violations(history):
    checks = (repeated_orders, shut_out_callers_that_passed, wrong_refusals, passed_ceilings, early_refusals,
              wrong_statements, denied_requests_that_passed, passed_capacity, wrong_overage, wrong_events,
              unrecorded_changes, wrong_backups, wrong_log_lines)
    return [violation for check in checks for violation in check(history)]
