"""What is tested: three gateways, their store and their origin."""

import json
from datetime import datetime, timezone
from decimal import Decimal

import yaml

from harness import run_weir

from .callers import ROLES, Caller, Origin
from .checker import GATEWAYS

TOKEN = "0c5e1f7a94b3d2860c5e1f7a94b3d286"


class Fleet:
    """Each gateway has a clock and a link to the store of its own. No true month ends during a run."""

    caller, roles = Caller, ROLES
    ceilings = {"day": 60, "month": 90, "leased": 1200}
    admin_headers = {"Authorization": f"Bearer {TOKEN}"}

    def __init__(self, request, timeout_s):
        gateway, make_clock, make_redis, make_relay, tmp_path = map(
            request.getfixturevalue, ["gateway", "make_clock", "make_redis", "make_relay", "tmp_path"])
        to_mid_month = (15 - datetime.now(timezone.utc).day) * 86400
        self.timeout_s, self.origin = timeout_s, Origin(request.getfixturevalue("upstream"))
        self.store_clock, *self.clocks = [make_clock(to_mid_month) for _ in range(1 + GATEWAYS)]
        self.store = make_redis(env=self.store_clock.env)
        self.relays = [make_relay(self.store) for _ in range(GATEWAYS)]
        self.gateways = [gateway(self.config(index), env=self.clocks[index].env) for index in range(GATEWAYS)]
        self.command_config = tmp_path / "weir.yaml"
        self.command_config.write_text(yaml.safe_dump(self.config(0) | {"upstream": "http://127.0.0.1:1"}))

    def config(self, index, extra_rate="3M/day"):
        return {
            "store": {"url": self.relays[index].url, "timeout": f"{round(1000 * self.timeout_s)}ms"},
            "auth": "required", "failed_auth": "off", "admin_token": TOKEN, "default_tier": "roomy",
            "tiers": {"roomy": {"second": {"token_bucket": "5000/s"}, "extra": {"fixed_window": extra_rate}},
                      "day": {"day": {"sliding_window": "60/day"}}, "month": {"month": {"fixed_window": "90/month"}},
                      "leased": {"day": {"sliding_window": "1200/day"}}},
            "routes": [{"match": "/open", "auth": "optional"},
                       {"match": "POST /", "cost": 3, "cost_header": "X-Cost"},
                       {"match": "POST /open", "cost": 3, "cost_header": "X-Cost"},
                       {"match": "/slots", "limits": {"slots": {"concurrent": 500, "per": "global"}}}],
        }

    def export(self, by):
        lines = run_weir("usage", "export", "-c", self.command_config, "--from", "2000-01-01", "--to", "2100-01-01",
                         "--by", by, "--json").stdout
        return json.loads(lines, parse_float=Decimal)

    def finish(self, history):
        """Stops the gateways, and adds what they have stored to the history."""
        for gateway in self.gateways:
            gateway.stop()
        history.statements = {line["key"]: (line["requests"], line["units"], line["tokens"], line["money"] * 10 ** 6)
                              for line in self.export("key")}
