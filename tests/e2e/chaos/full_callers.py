"""Who calls when every optional feature is on: the usual roles, often with tokens in place of keys, and more."""

import ipaddress
import itertools
import json
import shutil
import time

from harness import run_weir
from harness.clock import DAY

from .callers import ROLES, Caller
from .checker import SEATS
from .history import Backup

CHAT = "/v1/chat/completions"
QUOTA, ACCOUNT_CEILING, MONEY_CEILING = 40, 90, 12


class FullCaller(Caller):
    _networks = ipaddress.ip_network("127.64.0.0/10").subnets(new_prefix=28)
    _names = itertools.count()

    def __init__(self, *parts):
        super().__init__(*parts)
        self.claims = {}  # of each user

    def changed(self, action, target):
        self.history.changes.append((action, target, time.monotonic()))

    def new_name(self):
        return f"n{next(self._names)}"

    def new_key(self, tier):
        caller, secret = super().new_key(tier)
        if secret.startswith("weir_"):
            self.changed("key.create", caller)
        return caller, secret

    def new_user(self, tier, **claims):
        name = self.new_name()
        caller = self.fleet.issuer.user(name)
        # It outlasts every step of a clock.
        self.claims[caller] = {"sub": name, "plan": tier, "exp": int(time.time()) + 400 * DAY, **claims}
        return caller, self.rotate(caller)

    def new_caller(self, tier):
        return self.new_user(tier) if self.rng.random() < 0.4 else self.new_key(tier)

    def rotate(self, caller):
        if caller in self.claims:
            return self.fleet.issuer.token(**self.claims[caller])
        secret = super().rotate(caller)
        self.changed("key.rotate", caller)
        return secret

    def revoke(self, caller):
        super().revoke(caller)
        self.changed("key.revoke", caller)

    def new_account(self, tier):
        """Returns its name, and the arguments of a request by its key and of one by its user."""
        account = self.new_name()
        made = self.administer("/v1/keys", tier=tier, account=account)
        self.changed("key.create", made["id"])
        return account, [{"caller": caller, "secret": secret, "account": account}
                         for caller, secret in [(made["id"], made["key"]), self.new_user(tier, org=account)]]

    def chat(self):
        caller, secret = self.new_caller("chat")
        for _ in range(20):
            prompt = {"model": self.rng.choice(["big", "small-1"]), "stream": self.rng.random() < 0.5, "messages": []}
            counts = {f"X-{name}": self.rng.randrange(1, 15) for name in ("Input", "Output")}
            self.send("modest", caller, secret, target=CHAT, json=prompt, headers=counts)
            self.rest(0.05)

    def overspend_together(self):
        """An account's key and user share a budget of requests, or one of money in which each request costs 0.001."""
        if self.rng.random() < 0.5:
            self.spend(ACCOUNT_CEILING, self.new_account("team")[1])
        else:
            asked = {"target": CHAT, "json": {"model": "flat", "max_tokens": 10, "messages": []}}
            self.spend(MONEY_CEILING, [way | asked for way in self.new_account("prepaid")[1]])

    def run_up_overage(self):
        account, ways = self.new_account("billed")
        self.history.quotas[account] = QUOTA
        for _ in range(self.rng.choice([QUOTA // 2 - 1, QUOTA, 2 * QUOTA, 2 * QUOTA])):
            self.send("modest", **self.rng.choice(ways))
            self.rest(0.02)

    def suspend(self):
        account, ways = self.new_account("roomy")
        way = self.rng.choice(ways)
        self.send("modest", f"{way['caller']} before", way["secret"])
        self.administer(f"/v1/accounts/{account}/suspend")
        self.changed("account.suspend", account)
        return way | {"role": "suspended"}

    def ban(self):
        network, (caller, secret) = next(self._networks), self.new_caller("roomy")
        source = str(self.rng.choice(list(network.hosts())))
        self.send("modest", f"{caller} before", secret, source=source)
        self.administer("/v1/bans", subject=str(network))
        self.changed("ban.add", f"ip:{network}")
        return {"role": "banned", "caller": caller, "secret": secret, "source": source}

    def call_while_shut_out(self):
        for shut_out in self.suspend, self.ban:
            way = shut_out()
            self.history.revoked[way["caller"]] = time.monotonic()
            self.earlier.append(way)
            for _ in range(30):
                self.send(**self.rng.choice([way, self.rng.choice(self.earlier)]))
                self.rest(0.05)

    def meet_conditions(self):
        caller, secret = self.new_caller("roomy")
        self.send("denied", caller, secret, headers={"X-Robot": "1"})
        self.send("denied", caller, secret, target="/private")
        self.send("denied", *self.new_user("roomy", region="closed"))
        self.send("modest", *self.new_user("roomy", region="open", scope="private"), target="/private")
        self.rest(1)

    def back_up(self):
        """With the configuration of any gateway. It is then restored into an embedded store."""
        revoked = [target for action, target, _ in self.history.changes if action == "key.revoke"]
        backup, folder = Backup(self.any_gateway()), self.fleet.folder / "restored"
        file = self.fleet.folder / "backup"
        done = run_weir("backup", "-c", self.fleet.backup_configs[backup.gateway], file, status=None, timeout=300,
                        env=self.fleet.clocks[backup.gateway].env)
        backup.ended = time.monotonic()
        if done.returncode == 0:
            run_weir("restore", "--data-dir", folder, file, timeout=300)
            keys = json.loads(run_weir("key", "list", "--data-dir", folder, "--status", "revoked", "--json").stdout)
            backup.lacks = list(set(revoked) - {key["id"] for key in keys})
            shutil.rmtree(folder)
        else:
            backup.error = done.stderr or f"status {done.returncode}"
        self.history.backups.append(backup)
        self.rest(1 if backup.error else 15)


FULL_ROLES = [*ROLES, *[FullCaller.chat] * (SEATS + 2), FullCaller.overspend_together, FullCaller.run_up_overage,
              FullCaller.call_while_shut_out, FullCaller.meet_conditions, FullCaller.back_up]
