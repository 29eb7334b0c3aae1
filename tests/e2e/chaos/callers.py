"""Who calls during a run. Each role is a method that a thread repeats, and that stops when the run does."""

import itertools
import json
import time
import uuid

from harness import Client, Reply, run_weir

from .history import Attempt


class Ended(Exception):
    pass


class Origin:
    """The API. It finds each request's Attempt by a header, and counts it there."""

    def __init__(self, upstream):
        self.attempts, self._upstream = {}, upstream
        upstream.handler = self._answer

    def _answer(self, request):
        self._upstream.requests.clear()
        number = request.headers["X-Request-Id"]
        attempt, cost = self.attempts[int(number)], 1 + int(number) % 7 if request.method == "POST" else 1
        attempt.runs += 1
        attempt.units += cost
        return Reply(body=f"receipt {number}", headers={"X-Cost": cost})


class Caller:
    _numbers = itertools.count(1)

    def __init__(self, fleet, history, rng, ended):
        self.fleet, self.history, self.rng, self.ended = fleet, history, rng, ended
        self.earlier = []
        self.recognised = set()  # each secret with each gateway that has shown that it knows the key

    def repeat(self, role):
        try:
            while True:
                role(self)
        except Ended:
            pass

    def rest(self, seconds):
        if self.ended.wait(seconds):
            raise Ended

    def any_gateway(self):
        return self.rng.randrange(len(self.fleet.gateways))

    def send(self, role, caller, secret, order="", target="/", gateway=None, account="", headers=(), **parts):
        attempt = Attempt(role, caller, self.any_gateway() if gateway is None else gateway, order, account=account)
        attempt.may_be_anonymous = (target == "/open" and not secret.startswith("weir_") and
                                    (secret, attempt.gateway) not in self.recognised)
        number = attempt.number = next(self._numbers)
        self.fleet.origin.attempts[number] = attempt
        self.history.attempts.append(attempt)
        client, headers = self.fleet.gateways[attempt.gateway], {"X-Request-Id": number, **dict(headers)}
        headers["traceparent"] = f"00-{number:032x}-{number:016x}-00"
        try:
            if order:
                response = client.post(target, key=secret, headers=headers | {"Idempotency-Key": order}, body="5")
            else:
                response = client.request("POST" if "json" in parts else "GET", target, key=secret, headers=headers,
                                          **parts)
            attempt.status, attempt.body = response.status, response.text if order or response.status != 200 else ""
        except (OSError, EOFError):
            pass
        attempt.ended = time.monotonic()
        if target != "/open" and attempt.status == 200:
            self.recognised.add((secret, attempt.gateway))
        return attempt.status

    def administer(self, target, **fields):
        """Tries any gateway's admin API until one acknowledges the change."""
        while True:
            admin = Client(self.fleet.gateways[self.any_gateway()].admin_port, self.fleet.admin_headers)
            try:
                response = admin.post(target, json=fields)
                if response.status < 300:
                    return response.json()
                assert response.status == 503, response.text
            except (OSError, EOFError):
                pass
            self.rest(0.1)

    def import_key(self, secret, tier):
        """Returns its id, or None if the import was not acknowledged."""
        done = run_weir("key", "import", "-c", self.fleet.command_config, "--json", "-", status=None,
                        input=f"key,tier\n{secret},{tier}\n")
        return json.loads(done.stdout)["ids"][0] if done.returncode == 0 else None

    def new_uuid(self):
        return str(uuid.UUID(int=self.rng.getrandbits(128), version=4))

    def new_key(self, tier):
        secret = self.new_uuid()
        if self.rng.random() < 0.2 and (imported := self.import_key(secret, tier)):
            return imported, secret
        made = self.administer("/v1/keys", tier=tier)
        return made["id"], made["key"]

    def new_caller(self, tier):
        return self.new_key(tier)

    def rotate(self, caller):
        return self.administer(f"/v1/keys/{caller}/rotate", grace="300d")["key"]

    def revoke(self, caller):
        self.administer(f"/v1/keys/{caller}/revoke")

    def pay(self):
        """Pays at once with a new key, and retries at once, across rotations, and much later."""
        caller, secret = self.new_caller("roomy")
        for rotates in (False, True, False, True, False):
            order = self.rng.choice([self.new_uuid(), f"order-{next(self._numbers)}"])
            self.send("payer", caller, secret, order)
            if rotates:
                secret = self.rotate(caller)
            self.earlier.append((caller, secret, order))
            for retry in 2 * self.earlier[-1:] + self.rng.choices(self.earlier, k=3):
                self.send("payer", *retry)
                self.rest(self.rng.choice([0, 0, 0.2]))

    def pay_across_an_import(self):
        secret, order = self.new_uuid(), self.new_uuid()
        self.send("newcomer", secret, secret, order, "/open")
        self.import_key(secret, "roomy")
        for _ in range(6):
            self.send("newcomer", secret, secret, order, "/open")
            self.rest(0.3)

    def stay_under(self):
        """Uses a third of a small limit, and then a large one briskly enough for it to be leased."""
        for tier, count, pause_s in ("month", 30, 0.03), ("roomy", 150, 0.003):
            caller, secret = self.new_caller(tier)
            for _ in range(count):
                self.send("modest", caller, secret, target=self.rng.choice(["/", "/open", "/", "/slots"]))
                self.rest(pause_s)

    def overspend(self):
        """Spends a new key until every gateway refuses it or none will say, and keeps trying those that are spent."""
        tier, ceiling = self.rng.choice(list(self.fleet.ceilings.items()))
        caller, secret = self.new_caller(tier)
        self.spend(ceiling, [{"caller": caller, "secret": secret}])

    def spend(self, ceiling, ways):
        """Each of `ways` is the arguments of a request that spends the same budget."""
        self.history.ceilings[ways[0].get("account") or ways[0]["caller"]] = ceiling
        untold, turned_away = set(range(len(self.fleet.gateways))), 0
        while untold and turned_away < 300:
            gateway = self.any_gateway()
            status = self.send("spender", gateway=gateway, **self.rng.choice(ways))
            untold -= {gateway} if status == 429 else set()
            turned_away = 0 if status == 200 else turned_away + 1
            self.rest(0.001 if status == 200 else 0.01)
            if self.earlier and self.rng.random() < 0.1:
                self.send("spender", **self.rng.choice(self.earlier[-10:]))
        self.earlier += ways
        for _ in range(30):
            self.send("spender", **self.rng.choice(self.earlier))
            self.rest(0.02)

    def use_revoked_keys(self):
        caller, secret = self.new_key("roomy")
        self.send("modest", f"{caller} before", secret)
        self.revoke(caller)
        self.history.revoked[caller] = time.monotonic()
        self.earlier.append((caller, secret))
        for _ in range(40):
            self.send("revoked", *self.rng.choice([self.earlier[-1], self.rng.choice(self.earlier)]),
                      target=self.rng.choice(["/", "/open"]))
            self.rest(0.03)


ROLES = [Caller.pay, Caller.pay, Caller.pay_across_an_import, Caller.stay_under, Caller.overspend, Caller.overspend,
         Caller.use_revoked_keys]
