"""What happened in a run, as it can be seen from outside. Times are time.monotonic()."""

import math
import time
from dataclasses import dataclass, field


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


@dataclass
class Fault:
    name: str
    cuts_off: tuple  # the gateways that may be unable to use the store meanwhile
    began: float = field(default_factory=time.monotonic)
    ended: float = math.inf


@dataclass
class History:
    attempts: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    revoked: dict = field(default_factory=dict)  # when each caller's revocation was acknowledged
    statements: dict = None  # the requests and the units that each key was billed for in the end
    ceilings: dict = field(default_factory=dict)  # of each caller that tries to pass its own
