"""10,000 users' RS256 tokens, beside as many issued keys and HAProxy's jwt_verify."""

import dataclasses
import json
import re

from rig.bench import HERE, Bench, free_port
from rig.gateways import contenders, serve_command, start_gateway, start_origin, write_config
from rig.job import Job, request
from rig.load import Load, measure_cost
from rig.table import Row

ISSUER, AUDIENCE = "https://login.example.com/", "api"
USERS = 10_000

# The same checks, and budgets by the token's subject.
HAPROXY_RULES = """
    http-request deny status 401 unless {{ http_auth_bearer,jwt_header_query('$.alg') -m str RS256 }}
    http-request deny status 401 unless {{ http_auth_bearer,jwt_verify(RS256,{key}) -m int 1 }}
    http-request deny status 401 unless {{ http_auth_bearer,jwt_payload_query('$.iss') -m str {issuer} }}
    http-request deny status 401 unless {{ http_auth_bearer,jwt_payload_query('$.aud') -m str {audience} }}
    http-request set-var(txn.now) date
    http-request deny status 401 if {{ http_auth_bearer,jwt_payload_query('$.exp','int'),sub(txn.now) -m int lt 0 }}
    http-request set-var(txn.user) http_auth_bearer,jwt_payload_query('$.sub')
"""


def run(bench: Bench) -> list[Row]:
    made = json.loads(bench.output(["node", HERE / "tools/sign_tokens.mjs", ISSUER, AUDIENCE, USERS]))
    jwks, pem = bench.scratch / "keys.json", bench.scratch / "key.pem"
    jwks.write_text(json.dumps(made["jwks"]))
    pem.write_text(made["pem"])
    keyed = Job(keys=USERS, contenders=("weir", "haproxy"))
    job = dataclasses.replace(
        keyed, settings=f'jwt: {{issuer: "{ISSUER}", audience: {AUDIENCE}, jwks: {jwks}, account: org_id, tier: plan}}',
        request="\0".join(re.sub("X-API-Key: [^\r]*", f"Authorization: Bearer {token}", request())
                          for token in made["tokens"]))
    loads = []
    for name in contenders(bench, job):
        port = free_port()
        config = write_config(bench, name, job, port, start_origin(bench))
        if name == "haproxy":
            rules = HAPROXY_RULES.format(key=pem, issuer=ISSUER, audience=AUDIENCE)
            config.write_text(config.read_text().replace("req.fhdr(x-api-key)", "var(txn.user)")
                              .replace("\n    http-request track-sc0", f"{rules}    http-request track-sc0"))
        loads.append(Load(bench, name, bench.start(serve_command(bench, config), port), job))
    loads.append(Load(bench, "Weir with issued keys", start_gateway(bench, "weir", keyed, start_origin(bench)), keyed))
    return measure_cost(bench, "RS256 tokens", {load.name: (load.server, load.flat_out) for load in loads})
