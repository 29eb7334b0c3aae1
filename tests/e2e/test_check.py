"""`weir check`: what it says of a good file, and where it points in a bad one."""
import re
from pathlib import Path

import pytest

from harness.program import run_weir

ROOT = Path(__file__).parents[2]
UPSTREAM = "upstream: http://127.0.0.1:3000\n"
SECRET = "hunter2-and-then-some"


@pytest.fixture
def check(tmp_path):
    def run(text, *flags, status=0, **options):
        (tmp_path / "weir.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return run_weir("check", "-c", "weir.yaml", *flags, cwd=tmp_path, status=status, **options)
    return run


def limit(terms):
    return f"limits: {{a: {{{terms}}}}}"


# A file, with » where the mistake must be reported, and a part of what must be said.
MISTAKES = [
    ("»upstrem: x", 'did you mean "upstream"?'),
    ("»Listen: 80", 'did you mean "listen"?'),
    ("timeouts: {»banana: 1s}", "use one of: request_head, connect"),
    ("auth: required\n»auth: optional", "remove it here or on line 1"),
    ("auth: »sometimes", "optional, required, upstream"),
    ("»auth:", "the value is missing"),
    ("memory: »256", "use 16KiB or more"),
    ("drain_timeout: »25", "a number and a unit"),
    ("access_log: »true", "write a file"),
    ("data_dir: »~/weir", "${HOME}"),
    ("admin_token: »${WEIR_TEST_UNSET}", "the environment has no WEIR_TEST_UNSET"),
    ("admin_token: »$WEIR_TOKEN", "needs braces"),
    ("admin_token: »!ENV TOKEN", "write ${NAME}"),
    ("tiers:\n»\ta: {}", "indent with spaces"),
    ("tiers:\n»\u00a0\u00a0a: {}", "plain space"),
    ("»auth:\u00a0required", "plain space"),
    ("»```yaml", "Markdown"),
    ("admin_token: »“abc”", "straight quotes"),
    ("routes:\n- match: [GET /a/»{id}]", "quote an item that holds {id}"),
    ("auth: required\n---\n»cost: 1", "second document"),
    ("cost: &a [»*a]", "no earlier &anchor"),
    ("cost: " + "[" * 15 + "»" + "[" * 5000, "nested over 16 deep"),
    ("»tiers: {a: {}, b: {}}", "add default_tier: a"),
    ("default_tier: »Starter", 'did you mean "starter"?'),
    ("tiers:\n  »free:\n  hour: {sliding_window: 1/h}", "indent its limits"),
    ("tiers: {free: {»token_bucket: 1/s}}", "this limit has no name"),
    ("limits: {a: »10/s}", "{token_bucket: 10/s}"),
    ("limits: {»'a\"b': {concurrent: 1}}", "cannot be a name"),
    ("limits: {»Hour: {concurrent: 1}}", "only in letter case"),
    (limit("token_bucket: 1/s, burst: »0"), "no request could pass; use 1 or more"),
    (limit("sliding_window: »0.5/s"), "1/2s"),
    (limit("sliding_window: 10,»000/h"), "quote a value that has a comma"),
    (limit("sliding_window: 1/s, burst: »5"), "only a token_bucket"),
    (limit("sliding_window: 1/s, »concurrent: 5"), "one kind"),
    (limit("»concurrent:5"), "a colon and a space"),
    (limit("concurrent: 1, per: »user"), "header:NAME"),
    (limit("concurrent: 1, per: [ip, »global]"), "combines with nothing"),
    (limit("token_bucket: 1/s, refund: [»6xx]"), "[304, 5xx]"),
    (limit("token_bucket: 1/s, tiers: {»gold: 2/s}"), "use one of: starter, production"),
    (limit("token_bucket: 1/s, ban: {after: 1, for: 1h, max: »1min}"), "shorter than"),
    ("routes:\n- {match: /a, limits: {hour: {concurrent: 1}}}\n- {match: /a, limits: {»hour: {concurrent: 2}}}",
     "line 2 has this name and match"),
    ("routes: [{match: /a, cost: »101}]", 'never fit the limit "second" of the tier starter'),
    ("routes: [{match: /a/b, cost: »6}, {match: /a/*, limits: {a: {fixed_window: 5/h}}}]", "at most 5"),
    ("routes: [{match: /, limits: »{" + ", ".join(f"n{i}: {{concurrent: 1}}" for i in range(13)) + "}}]",
     "over 14 limits"),
    ("routes: [»{cost: 2}]", 'no "match"'),
    ("routes: [{match: »PSOT /a}]", 'did you mean "POST"?'),
    ("routes: [{match: »login}]", "starts with /"),
    ("routes:\n- match: »GET,POST /a", "as a list"),
    ("routes:\n- match: »/users/:id", "{id}"),
    ("routes:\n- match: »/a/*/b", "last segment"),
    ("routes:\n- match: »/a?b=1", "only the path"),
    ("routes: [{match: /a, exempt: »true, cost: 2}]", 'remove this or "cost"'),
    ("routes: [{match: /a, exempt: »true, idempotency: required}]", 'remove this or "idempotency"'),
    ("trusted_proxies: [»10.1.2.3/8]", "write 10.0.0.0/8"),
    ("cors_origins: »https://*.example.com", "not an origin"),
    ("listen: {address: 8443, tls: {cert: »missing.pem, key: missing.key}}", "cannot read this file"),
    ("listen: »8081", "both want 127.0.0.1:8081"),
    ("decisions: »0.0.0.0:9000", "set decisions_token"),
    ("store: {url: 'redis://a', ca: »weir.yaml}", "write rediss://"),
    (f"store: »redis://me:{SECRET}@a:port", "HOST:PORT"),
    (f"store: »redis://me:{SECRET}", "HOST:PORT"),
    (f"store: {{url: 'redis://a', »password:{SECRET}}}", "a colon and a space"),
    (f"store: {{url: 'redis://a', password: a,»{SECRET}}}", "has a comma"),
    (f"routes: [{{match: /, upstream: »'http://me:{SECRET}/x@a'}}]", "no user name or password"),
    ("listen: »${WEIR_TEST_SECRET}", "not an address"),
    ("auth: »${WEIR_TEST_SECRET}", "write one of"),
]


@pytest.mark.parametrize("marked, remedy", MISTAKES, ids=lambda text: text[:40])
def test_a_mistake_is_placed_and_explained(check, marked, remedy):
    lines = marked[:marked.index("»")].split("\n")
    done = check(marked.replace("»", "") + "\n" + UPSTREAM, status=2, env={"WEIR_TEST_SECRET": SECRET})
    assert done.stderr.startswith(f"weir.yaml:{len(lines)}:{len(lines[-1]) + 1}: ")
    assert remedy in done.stderr and SECRET not in done.stderr
    assert done.stderr.count("\n") == 1 and not done.stdout


def test_each_kind_is_said_in_plain_words(check, tmp_path):
    said = check(UPSTREAM + f"""
admin_token: {SECRET}
limits:
  month: {{fixed_window: 50000/month, per: [account, ip], refund: [304, 5xx]}}
  mail: {{leaky_bucket: 2/s, queue: 5, tiers: {{production: 20/s}}, shadow: true}}
  slots: {{concurrent: 3, per: global}}
""").stdout
    assert "second: 10 every second, in bursts of up to 100, per key\n" in said
    assert "hour: at most 10,000 in any hour, per key\n" in said
    assert "50,000 in each month of the UTC calendar, per account and address\n    refunded on 304, 5xx\n" in said
    assert "up to 5 waiting, per key (shadow: refuses nobody)\n    for the tier production: 20 every" in said
    assert "slots: at most 3 in flight at once, for all callers together\n" in said
    assert SECRET not in said
    assert [path.name for path in tmp_path.iterdir()] == ["weir.yaml"]


def test_anonymous_callers_need_not_afford_a_route_that_needs_a_key(check):
    text = UPSTREAM + "default_tier: production\nanonymous_tier: starter\nroutes: [{match: /a, cost: 500, auth: %s}]"
    check(text % "required")
    assert "of the tier starter" in check(text % "optional", status=2).stderr


def test_a_certificate_must_be_usable(check, certificate):
    own, other = certificate().setting, certificate().setting
    text = UPSTREAM + "listen: {address: 8443, tls: {cert: %s, key: %s}}"
    assert "with TLS" in check(text % (own["cert"], own["key"])).stdout
    assert check(text % (own["cert"], other["key"]), status=2).stderr.startswith("weir.yaml:2:30: cannot use the key")
    assert "must be a PEM file" in check("upstream: {url: 'https://a', ca: weir.yaml}", status=2).stderr


def test_how_an_editor_saves_a_file_does_not_matter(check):
    text = (ROOT / "examples/saas.yaml").read_text()
    expected = check(text).stdout
    for saved in (text.encode("utf-8-sig"), text.encode("utf-16"), text.replace("\n", "\r\n"),
                  text.replace("\n", "  \n").rstrip(), f"---\n{text}...\n"):
        assert check(saved).stdout == expected
    assert re.match(r"weir.yaml:2:\d+: .*UTF-8", check(b"cost: 1\n# caf\xe9 au lait\n", status=2).stderr)


def test_a_file_cannot_exhaust_memory(check):
    bomb = "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 10}]\n" for i in range(30))
    assert "use fewer aliases" in check(bomb, status=2).stderr
    assert "larger than the limit" in check("#" * (2**20 + 1), status=2).stderr


def test_flags_are_checked_too(check):
    assert "there is no upstream" in check("", status=2).stderr
    assert "forwards to unix:a.sock" in check("", "--upstream", "unix:a.sock").stdout
    assert check(UPSTREAM, "--auth", "never", status=2).stderr.startswith("--auth: ")
    assert "would listen on 127.0.0.1:8080" in check("upstream: http://localhost:8080", status=2).stderr
    assert "decisions on 127.0.0.1:9000" in check("decisions: 127.0.0.1:9000").stdout


def test_a_missing_file_is_named(tmp_path):
    assert "none.yaml" in run_weir("check", "-c", tmp_path / "none.yaml", status=2).stderr


def test_a_tier_cannot_be_dropped_while_keys_use_it(check, tmp_path):
    run_weir("key", "create", "--tier", "production", cwd=tmp_path)
    said = check(UPSTREAM + "tiers: {starter: {}}", status=2).stderr
    assert said.startswith("weir.yaml:2:1: ") and "production" in said
    check(UPSTREAM + "tiers: {starter: {}, production: {}}")


@pytest.mark.parametrize("name", ["saas", "login", "llm"])
def test_the_examples_are_valid(check, name):
    assert "Tier " in check((ROOT / f"examples/{name}.yaml").read_text()).stdout
