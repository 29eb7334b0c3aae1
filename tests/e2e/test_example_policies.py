"""Each configuration in examples/ does what its comments say."""

import pytest
import yaml

from harness import ROOT, Reply
from harness.budgets import problem, remaining
from harness.models import Model


@pytest.fixture
def example(gateway, upstream):
    """example(name) is a gateway, not yet started, with that file before the test's upstream."""
    return lambda name: gateway(
        yaml.safe_load((ROOT / "examples" / f"{name}.yaml").read_text()) | {"upstream": upstream.url}, start=False)


def test_saas(example):
    gw = example("saas")
    free, team = gw.create_key(account="solo"), gw.create_key(tier="team", account="acme")
    gw.start()
    assert [gw.get(path).status for path in ["/health", "/v1/plans", "/v1/items"]] == [200, 200, 401]
    report = remaining(gw.get("/v1/reports/7", key=team))
    assert (report["second"], report["month"], report["account"], report["reports"]) == (190, 999_990, 99_990, 1)
    assert "mail" in remaining(gw.post("/v1/emails", key=team))
    problem(gw.post("/v1/payments", key=team), 400)
    assert gw.post("/v1/payments", key=team, headers={"Idempotency-Key": "1"}).status == 200
    assert gw.statuses(2, "/v1/reports/7", key=free) == [200, 200]
    assert "https://example.com/pricing" in problem(gw.get("/v1/reports/7", key=free), 429)["detail"]


def test_login(example, upstream):
    gw = example("login").start()
    upstream.handler = lambda request: Reply(200 if b"right" in request.body else 401)

    def sign_in(email, password, source):
        return gw.post("/v1/login", json={"email": email, "password": password}, source=f"127.0.1.{source}")

    assert [sign_in("ann@example.com", "right", source).status for source in range(1, 13)] == [200] * 12
    assert [sign_in("Ann@example.com", "wrong", source).status for source in range(1, 12)] == [401] * 10 + [429]
    knocks = [sign_in(f"{number}@example.com", "wrong", 99) for number in range(27)]
    assert [knock.status for knock in knocks] == [401] * 5 + [429] * 22
    assert int(knocks[5].headers["Retry-After"]) <= 60 < int(knocks[-1].headers["Retry-After"]) <= 600
    assert gw.get("/", source="127.0.1.99").status == 401
    assert [gw.post(path, body="email=bob@example.com").status
            for path in ["/v1/signup", "/v1/password-reset"] * 2] == [401] * 3 + [429]


def test_llm(gateway, upstream):
    upstream.handler = Model()
    gw = gateway(yaml.safe_load((ROOT / "examples/llm.yaml").read_text()),
                 env={"PROVIDER_URL": upstream.url, "PROVIDER_KEY": "sk-the-providers"})
    key = gw.issue_key(account="research")
    asked = {"model": "big", "messages": [{"content": "x" * 70_000}], "max_tokens": 100}
    left = remaining(gw.post("/v1/chat/completions", key=key, json=asked, headers={"X-Input": 17_000}))
    assert left["spend"] == 5_000_000 - 42_600 and left["tokens"] < 14_000
    assert upstream.requests[0].headers["Authorization"] == "Bearer sk-the-providers"
    assert gw.post("/v1/messages", key=key, json=asked).json()["error"]["type"] == "rate_limit_error"
    assert gw.post("/v1/messages", key=key, json=asked | {"model": "small-1"}).status == 200
    assert [gw.get(path, key=key).status for path in ("/v1/models", "/v1/files")] == [200, 403]
