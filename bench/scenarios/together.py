"""Every optional feature on, beside none and beside each alone, through the proxy, /forward-auth and /v1/decide.

"sum of parts" is the plain gateway's time plus what each feature adds alone. "every feature" should not be above it.
"""

import base64
import hmac
import json
import re
from collections.abc import Collection
from dataclasses import replace

from rig.bench import Bench, Server, free_port
from rig.gateways import serve_command, write_config
from rig.job import KEY_NUMBER, Job, key, request
from rig.load import Load, measure_cost
from rig.table import Row

CALLERS, ACCOUNTS = 10_000, 1000
FEATURES = ("tokens", "rules", "capacity", "models", "overage", "access log")
ISSUER, SECRET = "https://login.example.com/", "a secret for the benchmark's tokens"
PROMPT = json.dumps({"model": "big", "max_tokens": 100, "messages": [{"role": "user", "content": "Say hello. " * 20}]})
ANSWER = json.dumps({"choices": [{"message": {"content": "Hello."}}],
                     "usage": {"prompt_tokens": 60, "completion_tokens": 3, "total_tokens": 63}})
FIELDS = "Content-Type: application/json\r\nX-Forwarded-For: 198.51.100.7\r\n"
QUESTION = json.dumps({"subject": f"user-{KEY_NUMBER}", "account": f"org-{KEY_NUMBER}", "tier": "bench"})
REQUESTS = {
    "proxy": request("POST /v1/chat/completions", FIELDS, PROMPT),
    "/forward-auth": request("GET /forward-auth", f"{FIELDS}X-Forwarded-Method: POST\r\n"
                             "X-Forwarded-Uri: /v1/chat/completions\r\nX-Forwarded-Host: api.example.com\r\n"),
    "/v1/decide": f"POST /v1/decide HTTP/1.1\r\nHost: weir\r\nContent-Length: {len(QUESTION)}\r\n\r\n{QUESTION}",
}


def token(user: int) -> str:
    """Any algorithm would do, since a token is verified only once."""
    def encoded(raw: bytes) -> str:
        return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()
    claims = {"iss": ISSUER, "aud": "api", "sub": f"user-{user:08}", "org": f"org-{user % ACCOUNTS:08}",
              "plan": "bench", "scope": "read write", "region": "eu"}
    signed = ".".join(encoded(json.dumps(part).encode()) for part in ({"alg": "HS256"}, claims))
    return f"{signed}.{encoded(hmac.digest(SECRET.encode(), signed.encode(), 'sha256'))}"


def settings(features: Collection[str], origin: Server, decisions_port: int) -> str:
    chosen: dict[str, object] = {"decisions": f"127.0.0.1:{decisions_port}", "trusted_proxies": "127.0.0.1"}
    limits: dict[str, object] = {}
    if "tokens" in features:
        chosen["jwt"] = {"issuer": ISSUER, "audience": "api", "secret": SECRET, "account": "org", "tier": "plan"}
    if "rules" in features:
        chosen["routes"] = [{"match": "/*", "when": {"ip": "10.0.0.0/8"}, "exempt": True},
                            {"match": "/*", "when": {"header:User-Agent": "*crawler*"}, "deny": True},
                            {"match": "/admin/*", "scope": "admin"},
                            {"match": "POST /v1/*", "when": {"host": "api.example.com"}, "cost": 2}]
    if "capacity" in features:
        chosen["capacity"] = Job.connections // 2
    if "models" in features:
        chosen |= {"llm": "openai", "prices": {"big": {"input": 2.5, "output": 10}}}
        limits |= {"tpm": {"token_bucket": "100000M/min", "counts": "tokens"},
                   "spend": {"fixed_window": "1M/month", "counts": "money"}}
    if "overage" in features:
        chosen |= {"time_zone": "Europe/Kyiv",
                   "webhook": {"url": f"http://127.0.0.1:{origin.port}/hook", "secret": "c29h" * 8}}
        limits["month"] = {"fixed_window": "1M/month", "per": "account", "over": "allow", "notify": "80%"}
    if "access log" in features:
        chosen["access_log"] = "/dev/null"
    return "".join(f"{name}: {json.dumps(value)}\n" for name, value in (chosen | {"limits": limits}).items())


def start(bench: Bench, name: str, features: Collection[str], interface: str) -> Load:
    origin_port, port, decisions_port = free_port(), free_port(), free_port()
    origin = bench.start([bench.tool("origin"), origin_port, Job.reply_bytes, ANSWER], origin_port, bench.load_cpus)
    job = Job(REQUESTS[interface], keys=CALLERS, settings=settings(features, origin, decisions_port))
    if "tokens" in features and interface != "/v1/decide":
        fields = (f"Authorization: Bearer {token(user)}" for user in range(CALLERS))
        job = replace(job, request="\0".join(re.sub("X-API-Key: [^\r]*", field, job.request) for field in fields))
    config = write_config(bench, "weir", job, port, origin)
    keys = config.parent / "keys.csv"
    keys.write_text("key,account\n" + "".join(f"{key(user)},org-{user % ACCOUNTS:08}\n" for user in range(CALLERS)))
    bench.output([bench.weir, "key", "import", "-c", config, keys])
    if "rules" in features:
        bench.output([bench.weir, "ban", "add", "-c", config, "account:gone",
                      *(f"198.{number % 50}.{number // 50}.0/24" for number in range(1000))])
    server = bench.start(serve_command(bench, config), port)
    return Load(bench, name, server if interface == "proxy" else Server(server.pid, decisions_port), job)


def compare(bench: Bench, interface: str) -> Row:
    choices = {"weir": (), "every feature": FEATURES} | {feature: (feature,) for feature in FEATURES}
    loads = [start(bench, name, features, interface) for name, features in choices.items()]
    drives = {load.name: (load.server, load.flat_out) for load in loads}
    cost, _ = measure_cost(bench, f"No features, {interface}", drives)
    cost.rounds["sum of parts"] = [plain + sum(cost.rounds[feature][number] - plain for feature in FEATURES)
                                   for number, plain in enumerate(cost.rounds["weir"])]
    return cost


def run(bench: Bench) -> list[Row]:
    rows = []
    for interface in REQUESTS:
        with bench.part() as part:
            rows.append(compare(part, interface))
    return rows
