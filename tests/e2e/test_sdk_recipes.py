"""Each recipe of docs/sdks.md, with the real SDK, through `weir pace` to a mock."""

import re
import sys

import pytest

from harness import ROOT, Reply, run_weir
from harness.pages import blocks

PAGE = "docs/sdks.md"
TABLE = re.findall(r"^\| (\w+) \| (?:`https://[^/`]+([^`]*)`|any) \| `(\w+)` \|$",
                   (ROOT / PAGE).read_text(), re.MULTILINE)
TARGETS = {"OpenAI": "/v1/chat/completions", "Anthropic": "/v1/messages", "Stripe": "/v1/customers",
           "GitHub": "/repos/acme/site/issues", "requests": "/v1/items"}
KEYS = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "STRIPE_KEY", "GITHUB_TOKEN"], "made-up")
RECIPES = list(zip(TABLE, blocks("js", "python", page=PAGE), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("row, block", RECIPES, ids=[name for name, _, _ in TABLE])
def test_a_recipe_waits_in_the_proxy_and_does_not_retry_by_itself(upstream, row, block):
    name, path, variable = row

    def run(*flags, status):
        # Were the variable not passed on, the SDK would still get no further than loopback.
        return run_weir("pace", "--upstream", upstream.url + path, "--env", variable, *flags, "--",
                        *(["node", "--input-type=module", "-e"] if block.language == "js" else [sys.executable, "-c"]),
                        block.text, cwd=ROOT, env=KEYS | {variable: upstream.url + "/unpaced"}, status=status)

    upstream.answer(Reply(429, headers={"Retry-After": "0.01"}), Reply(json={"id": "made"}))
    assert run(status=0).stdout == "made\n"
    sent = [(it.method, it.path, "Via" in it.headers) for it in upstream.requests]
    assert sent == [("POST", TARGETS[name], True)] * 2

    upstream.answer(Reply(500, json={"error": {"message": "no"}}))
    run("--retry", "0", status=1)
    assert len(upstream.requests) == 3
