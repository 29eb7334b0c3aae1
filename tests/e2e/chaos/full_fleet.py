"""The fleet with every optional feature on, and the issuer, language model and webhook that those need."""

import json
import re
import time
from collections import Counter

from harness import Client, Reply, run_weir, wait_until
from harness.models import Model
from harness.tokens import Issuer

from .checker import GATEWAYS, SEATS, THRESHOLDS
from .fleet import Fleet
from .full_callers import ACCOUNT_CEILING, FULL_ROLES, MONEY_CEILING, QUOTA, FullCaller

NAMED_TOKEN = "7d1b94e0c2a6f3587d1b94e0c2a6f358"
PRICES = {"big": {"input": 3, "output": 10}, "small-*": {"input": 1, "output": 2}, "flat": {"input": 0, "output": 100}}


class FullFleet(Fleet):
    caller, roles = FullCaller, FULL_ROLES
    admin_headers = {"Authorization": f"Bearer {NAMED_TOKEN}"}

    def __init__(self, request, timeout_s):
        make_upstream, cleanup, self.folder = map(request.getfixturevalue, ["make_upstream", "cleanup", "tmp_path"])
        self.model, self.events = Model(), []
        self.issuer = cleanup.enter_context(Issuer())
        self.provider, self.receiver = make_upstream(self.complete), make_upstream(self.receive)
        super().__init__(request, timeout_s)
        # The gateways' own files are rewritten by reloads.
        self.backup_configs = [self.folder / f"backup-{index}.yaml" for index in range(GATEWAYS)]
        for path, gateway in zip(self.backup_configs, self.gateways):
            path.write_text(gateway.config_path.read_text())

    def complete(self, request):
        attempt, began = self.origin.attempts[int(request.headers["X-Request-Id"])], time.monotonic()
        price = PRICES[json.loads(request.body)["model"].replace("-1", "-*")]
        prompt, output = int(request.headers.get("X-Input", 20)), int(request.headers.get("X-Output", 10))
        attempt.runs += 1
        attempt.units += 1
        attempt.tokens += prompt + output
        attempt.money += prompt * price["input"] + output * price["output"]
        for kept in self.provider.requests, self.model.served, self.model.sent:
            kept.clear()
        time.sleep(0.08)
        attempt.seated = began, time.monotonic()
        return self.model(request)

    def receive(self, request):
        """Fails one delivery in ten, unless it is a second try."""
        data, event_id = json.loads(request.body)["data"], request.headers["webhook-id"]
        tries = sum(earlier.headers["webhook-id"] == event_id for earlier in self.receiver.requests)
        if len(self.receiver.requests) % 10 == 0 and tries == 1:
            return Reply(500)
        self.events.append((event_id, data["subject"], data.get("threshold")))
        return Reply()

    def config(self, index, **changes):
        config = super().config(index, **changes)
        month = {"per": "account"}
        config["tiers"] |= {
            "team": {"shared": month | {"fixed_window": f"{ACCOUNT_CEILING}/month"}},
            "prepaid": {"credit": month | {"fixed_window": f"{MONEY_CEILING / 1000}/month", "counts": "money"}},
            "billed": {"quota": month | {"fixed_window": f"{QUOTA}/month", "over": "allow",
                                         "notify": [f"{threshold}%" for threshold in THRESHOLDS]}},
            "chat": {"tokens": {"token_bucket": "1M/s", "counts": "tokens", "per": ["key", "body:model"]},
                     "money": {"fixed_window": "1000/month", "counts": "money"}},
        }
        config["routes"] += [
            {"match": "/*", "when": {"header:X-Robot": "*"}, "deny": True},
            {"match": "/*", "when": {"claim:region": "closed"}, "deny": True},
            {"match": "/private", "scope": "private"},
            {"match": "/v1/*", "llm": "openai", "capacity": {"requests": SEATS, "wait": "2s", "weights": {"chat": 2}},
             "upstream": {"url": self.provider.url, "set_headers": {"Authorization": "Bearer the-providers-key"}}},
        ]
        return config | {
            "jwt": self.issuer.setting(account="org", tier="plan"), "prices": PRICES, "capacity": "auto",
            "time_zone": "Europe/Kyiv", "access_log": str(self.folder / f"access-{index}.log"),
            "admin_tokens": {"chaos": {"token": NAMED_TOKEN, "role": "admin"}},
            "webhook": {"url": self.receiver.url, "secret": "whsec_" + "c29h" * 8},
        }

    def is_outbox_empty(self):
        return all("\nweir_webhook_events_waiting 0\n" in Client(gateway.admin_port).get("/metrics").text
                   for gateway in self.gateways)

    def count_log_lines(self):
        lines = Counter()
        for path in self.folder.glob("access-*.log"):
            with path.open() as log:
                lines.update(int(trace, 16) for line in log for trace in re.findall(r'"trace_id":"(\w{32})"', line))
            path.unlink()  # those of a long run are large
        return lines

    def finish(self, history):
        time.sleep(2)  # for the last thresholds to be noticed
        wait_until(self.is_outbox_empty, "an empty outbox", timeout=120)
        super().finish(history)
        history.events, history.logged = self.events, self.count_log_lines()
        history.overage = {line["account"]: line["overage"] for line in self.export("account")}
        trail = json.loads(run_weir("audit", "-c", self.command_config, "--actor", "chaos", "--json").stdout)
        history.trail = Counter((entry["action"], entry["target"]) for entry in trail)
