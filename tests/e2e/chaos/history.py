"""What happened in a run, as it can be seen from outside. Times are time.monotonic()."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field

BILLED = ("requests", "units", "tokens", "money")


@dataclass
class Attempt:
    """One request. Its client fills in the answer, and the origin `runs` and `units`."""

    role: str
    caller: str
    gateway: int
    order: str = ""  # its Idempotency-Key
    sent: float = field(default_factory=time.monotonic)
    ended: float = math.inf
    status: int = 0  # 0 if the connection broke
    body: str = ""
    runs: int = 0
    units: int = 0  # what the origin said that its runs cost
    may_be_anonymous: bool = False  # an imported key on an open route, at a gateway that may not have read it
    account: str = ""  # if its limits are the account's
    number: int = 0  # its X-Request-Id and its trace id
    tokens: int = 0  # what a language model said that it used, with their price in millionths
    money: int = 0
    seated: tuple = ()  # from when to when that model worked on it

    @property
    def holder(self):
        """Whose budget it spends."""
        return self.account or self.caller


@dataclass
class Fault:
    name: str
    cuts_off: tuple  # the gateways that may be unable to use the store meanwhile
    began: float = field(default_factory=time.monotonic)
    ended: float = math.inf


@dataclass
class Backup:
    gateway: int  # whose link to the store it used
    began: float = field(default_factory=time.monotonic)
    ended: float = math.inf
    error: str = ""
    lacks: list = field(default_factory=list)  # the keys that were revoked before it, and are not once it is restored


@dataclass
class History:
    attempts: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    revoked: dict = field(default_factory=dict)  # when each caller's revocation, suspension or ban was acknowledged
    statements: dict = None  # what each key or user was billed for in the end, in the order of BILLED
    ceilings: dict = field(default_factory=dict)  # of each holder that tries to pass its own
    # The rest is filled in only with every feature on.
    quotas: dict = field(default_factory=dict)  # of each account that may go over its own
    overage: dict = field(default_factory=dict)  # what each account was billed for past its quota
    events: list = field(default_factory=list)  # the id, subject and threshold of each delivery to the webhook
    changes: list = field(default_factory=list)  # the action, target and time of each acknowledged change
    trail: Counter = field(default_factory=Counter)  # of the audit entries, by action and target
    backups: list = field(default_factory=list)
    logged: dict = None  # how many lines of the access logs have each Attempt's number
