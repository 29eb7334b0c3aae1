"""Each recipe of docs/sdks.md, with the real SDK, through `weir pace` to a mock."""

import re
import shutil
import subprocess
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
LINES = (ROOT / PAGE).read_text().splitlines()
PYTHON_SDKS = {"openai": "2.29.0", "anthropic": "1.4.0"}


def row_of(block):
    heading = next(line for line in reversed(LINES[:block.line]) if line.startswith("## "))
    return next(row for row in TABLE if heading == f"## {row[0]}")


def python_with_sdks():
    """Debian has neither, so they go into an environment of their own: from conda-forge, or else from PyPI."""
    wanted = [f"{name}=={version}" for name, version in PYTHON_SDKS.items()]
    folder = ROOT / "build-python" / "-".join(PYTHON_SDKS.values())
    python, complete = folder / "bin/python", folder / "complete"
    if complete.exists():
        return python
    shutil.rmtree(folder, ignore_errors=True)
    if shutil.which("micromamba"):
        subprocess.run(["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "python=3.12", *wanted],
                       check=True)
    else:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *wanted], check=True)
    complete.touch()
    return python


@pytest.mark.slow
@pytest.mark.xdist_group("sdks")
@pytest.mark.parametrize("block", blocks("js", "python", page=PAGE), ids=lambda it: f"{row_of(it)[0]}-{it.language}")
def test_a_recipe_waits_in_the_proxy_and_does_not_retry_by_itself(upstream, block):
    name, path, variable = row_of(block)
    if block.language == "js":
        program = ["node", "--input-type=module", "-e"]
    else:
        program = [python_with_sdks() if name.lower() in PYTHON_SDKS else sys.executable, "-c"]

    def run(*flags, status):
        # Were the variable not passed on, the SDK would still get no further than loopback.
        return run_weir("pace", "--upstream", upstream.url + path, "--env", variable, *flags, "--",
                        *program, block.text, cwd=ROOT, env=KEYS | {variable: upstream.url + "/unpaced"},
                        status=status, timeout=120)

    upstream.answer(Reply(429, headers={"Retry-After": "0.01"}), Reply(json={"id": "made"}))
    assert run(status=0).stdout == "made\n"
    sent = [(it.method, it.path, "Via" in it.headers) for it in upstream.requests]
    assert sent == [("POST", TARGETS[name], True)] * 2

    upstream.answer(Reply(500, json={"error": {"message": "no"}}))
    run("--retry", "0", status=1)
    assert len(upstream.requests) == 3
