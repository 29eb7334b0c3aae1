"""Every fenced block on the pages is run, or compared with what the program prints, or excused here by name."""

import json
import re
import subprocess
import types

import pytest
import yaml

from harness import ROOT, Client, Reply, free_port, run_weir, wait_until
from harness.pages import BLOCKS, blocks
from harness.terminal import Terminal
from test_webhooks import SECRET

SHELL = ("sh", "console")
SDK_PAGE = "docs/sdks.md"  # test_sdk_recipes.py runs its programs
OUTPUT = ("text", "http", "json")

# How such commands begin, and why they are not run here. A block is excused only if all of its commands are.
EXCUSED = {
    "sudo ": "needs root and changes the machine; test_service.py installs and starts the service in a container",
    "journalctl ": "likewise",
    "docker ": "needs a Docker engine; the page says how far it has been tried",
    "make run": "builds the project; test_demo.py runs what it starts",
    "make test": "runs these tests",
    "make package": "builds the project; test_install.py makes and uses the package",
    "make && sudo make install": "builds the project; test_install.py installs it",
    "make install ": "likewise",
    "cc app.c ": "needs the libraries installed; test_install.py builds the examples this way",
    "make sanitized": "`make test` does this",
    "ctest ": "`make test` does this",
    "WEIR=build-sanitized/weir ": "`make test` does this",
    "SOAK_SECONDS=": "takes twenty minutes; `make test-slow` runs a shorter one",
    "weir pace --upstream https://api.openai.com/v1 --env ": "needs a program; test_sdk_recipes.py runs some",
    "weir pace --upstream https://api.example.com --env ": "likewise",
    "CHAOS_SEED=": "takes as long",
    "REDIS_SERVER=": "runs the tests again, and needs Valkey, which is not in packages.txt",
}

# What the C fragments leave to the reader's own program.
C_SURROUNDINGS = """
#include <stdio.h>
#include <string.h>
#include <weir/client.h>
extern const char *user, *path;
extern struct weir_pacer *pacer;
extern struct weir_header *headers;
extern size_t header_count;
extern int status;
uint64_t now_ns(void), unix_ns(void);
void refuse(uint64_t), sleep_ns(uint64_t);
"""

KONG_DUMP = {"_format_version": "3.0", "consumers": [
    {"username": "acme", "keyauth_credentials": [{"key": "first-secret"}, {"key": "second-secret"}]},
    {"custom_id": "42", "keyauth_credentials": [{"key": "third-secret"}]},
    {"username": "keyless"},
]}


def each(found):
    assert found
    return pytest.mark.parametrize("block", found, ids=str)


def split(block):
    """A shell block's commands, and the lines of output that it shows."""
    lines = block.text.replace("\\\n", "").splitlines()
    if block.language == "sh":
        return lines, []
    return [line[2:] for line in lines if line[:2] == "$ "], [line for line in lines if line[:2] != "$ "]


def is_excused(block):
    return all(command.startswith(tuple(EXCUSED)) for command in split(block)[0])


def assert_shows(printed, lines):
    """Blanks, figures and ids may differ, and "..." is anything."""
    def shape(text):
        return re.sub(r"\s", "", re.sub(r"(?<=k_)[0-9a-f]{16}|(?<=token=)\w+|\d+", "0", text))
    for line in lines:
        pattern = ".*".join(map(re.escape, shape(line).split("...")))
        assert re.search(pattern, shape(printed)), f"{line!r} is not in:\n{printed}"


def test_no_block_is_passed_over():
    # test_migrating.py runs the nginx block.
    tested = blocks(*SHELL, *OUTPUT, "yaml", "csv", "c", "python") + blocks("nginx", page="docs/migrating.md")
    tested += blocks("js", page=SDK_PAGE)
    assert [str(block) for block in BLOCKS if block not in tested] == []


def test_every_excuse_is_used():
    commands = [command for block in blocks(*SHELL) if is_excused(block) for command in split(block)[0]]
    assert [start for start in EXCUSED if not any(command.startswith(start) for command in commands)] == []


@each(blocks("yaml"))
def test_a_configuration_is_valid(block, tmp_path, certificate):
    names = set(re.findall(r"[\w.-]+\.(?:pem|key)\b", block.text))
    files = certificate().setting if names else {}
    for name in names:
        (tmp_path / name).symlink_to(files["key" if "key" in name else "cert"])
    (tmp_path / "weir.yaml").write_text(block.text)
    flags = [] if {"upstream", "decisions"} & set(yaml.safe_load(block.text)) else ["--upstream", "unix:api.sock"]
    run_weir("check", "-c", "weir.yaml", *flags, cwd=tmp_path,
             env=dict.fromkeys(re.findall(r"\$\{(\w+)\}", block.text), "secret" * 6))


@pytest.fixture
def type_in(gateway, upstream, make_redis):
    """type_in(block) runs it, and returns the gateway beside it. `weir.yaml` is the nearest one above the block."""
    def run(block):
        commands, shown = split(block)
        weir = gateway(start=False)
        settings = block.above("yaml") if re.search("weir.yaml|:8082", block.text) else None
        servers = {"http://127.0.0.1:3000": upstream.url, "https://api.example.com": upstream.url,
                   "127.0.0.1:8082": f"127.0.0.1:{free_port()}", "127.0.0.1:9000": f"127.0.0.1:{free_port()}"}
        if settings and "redis://" in settings.text:
            servers["redis://:PASSWORD@redis.internal"] = make_redis(password="secret").url
        terminal = Terminal(weir, servers)
        weir.data_dir = weir.folder / "weir-data"
        weir.configure(f"data_dir: weir-data\n{terminal.swap(settings.text) if settings else ''}")
        if re.search(r"\$KEY|store copy", block.text):
            terminal.env["KEY"] = run_weir("key", "create", cwd=weir.folder).stdout.strip()
        files = {"headers.txt": "X-API-Key: secret\n", "urls.txt": f"{upstream.url}/v1/items/1\n",
                 "kong.json": json.dumps(KONG_DUMP)}
        files["requests.jsonl"] = "".join(f"{line}\n" for line in shown if '"url"' in line)
        (weir.folder / "examples").symlink_to(ROOT / "examples")
        if "--items" in block.text:
            upstream.answer(Reply(json={"data": []}))
        for name, text in files.items():
            (weir.folder / name).write_text(text)
        if not re.search("weir (serve|fetch|pace)", block.text):
            weir.start()
        assert_shows(terminal.run("\n".join(commands)), shown)
        return weir
    return run


@each([block for block in blocks(*SHELL) if not is_excused(block) and "kong.json" not in block.text])
def test_commands_succeed(block, type_in):
    type_in(block)


@each([block for block in blocks("sh") if "kong.json" in block.text])
def test_the_keys_of_a_kong_dump_are_imported(block, type_in, upstream):
    weir = type_in(block)
    for secret in ("first-secret", "second-secret", "third-secret"):
        assert weir.get(headers={"apikey": secret}).status == 200
    assert [request.headers["X-Weir-Account"] for request in upstream.requests] == ["acme", "acme", "42"]


@each([block for block in blocks(*SHELL) if is_excused(block)])
def test_excused_commands_at_least_parse(block):
    subprocess.run(["bash", "-n"], input="\n".join(split(block)[0]), text=True, check=True)


def test_output_is_shown_as_it_is_printed(gateway, make_upstream, tmp_path):
    receiver = make_upstream(lambda request: Reply())
    month = {"fixed_window": "1/month", "per": "account", "notify": ["80%"]}
    weir = gateway({"routes": [{"match": "/v1/users/{id}", "limits": {"minute": {"sliding_window": "1/min"}}},
                               {"match": "/all", "limits": {"month": month}}],
                    "webhook": {"url": receiver.url, "secret": SECRET}})
    key = weir.create_key(name="billing job", account="acme", tier="production", limit="hour=50000/h", scope="admin")
    responses = [weir.get(target, key=key) for target in ("/", "/v1/users/1", "/v1/users/2", "/all")]
    receiver.wait_for_requests(1)
    (tmp_path / "weir.yaml").write_text("limits: {a: {token_bucket: 1/s, brust: 5}}")
    wait_until(lambda: weir.records(event="refused"), "the refusal's line")
    printed = [f"HTTP/1.1 {it.status} {it.reason}\n{it.headers.encode().decode()}{it.text}" for it in responses]
    weir.cli("account", "update", "acme", "--tier", "production", "--limit", "month=5000000/month",
             "--billing-day", "15", "--time-zone", "Europe/Kyiv")
    printed += [weir.log(), receiver.requests[0].body.decode(),
                weir.cli("key", "show", key.id, "--json").stdout,
                weir.cli("account", "show", "acme", "--json").stdout,
                run_weir("check", "-c", "weir.yaml", cwd=tmp_path, status=2).stderr]
    for block in blocks(*OUTPUT):
        assert_shows("\n".join(printed), block.text.splitlines())


@each(blocks("csv"))
def test_a_table_of_keys_is_imported(block, tmp_path):
    done = run_weir("key", "import", "--json", "-", input=block.text, cwd=tmp_path)
    assert json.loads(done.stdout)["imported"] == block.text.count("\n") - 1


@each(blocks("c"))
def test_c_compiles(block):
    includes, statements = re.fullmatch(r"((?:#include.*\n)*)((?s:.*))", block.text).groups()
    subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Werror", "-I", ROOT / "include", "-xc", "-"], text=True,
                   input=f"{includes}{C_SURROUNDINGS}int main(void) {{\n{statements}}}\n", check=True)


@each([block for block in blocks("python") if block.page != SDK_PAGE])
def test_python_runs(block, gateway, upstream):
    def get(url, headers=(), timeout=None):
        response = api.get(url, headers=headers)
        return types.SimpleNamespace(status_code=response.status, headers=response.headers)

    api, waits = Client(upstream.port), []
    names = {"session": types.SimpleNamespace(get=get), "url": "/"}
    exec(block.text, names)
    if "get" in names:
        names["time"] = types.SimpleNamespace(sleep=waits.append)
        upstream.answer(Reply(429, headers={"Retry-After": "8"}), Reply(503), Reply())
        assert names["get"](names["session"], "/").status_code == 200
        assert 8 <= waits[0] <= 12 and 2 <= waits[1] <= 3
    for name, function in names.items():
        if name.startswith("test_"):
            function(gateway, upstream)
    assert upstream.requests
