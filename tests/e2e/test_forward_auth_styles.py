"""`forward_auth`: the setting alone says how a proxy describes a request."""

import pytest
import yaml

from harness import free_port
from harness.budgets import budget, hourly, one_tier, problem
from harness.fronts import EXAMPLES, settings_for, start_front

pytestmark = pytest.mark.both_stores

ROUTES = [
    {"match": "/health", "exempt": True},
    {"match": "/*", "when": {"host": "open.example.com"}, "exempt": True},
    {"match": "/*", "when": {"host": "closed.example.com"}, "deny": True},
    {"match": "POST /reports", "cost": 5},
    {"match": "/search", "limits": {"term": hourly(2, per="param:q")}},
]


@pytest.fixture
def decider(gateway):
    def start(style, **settings):
        port = free_port()
        return gateway(one_tier({"upstream": None, "listen": None, "decisions": f"127.0.0.1:{port}",
                                 "forward_auth": style, "routes": ROUTES, **settings}, hour=hourly(50)), port=port)
    return start


def ask(gw, style, method, target, host="api.example.com", headers=None):
    """Asks as that proxy does, which passes on the client's `headers` unless it sets them itself."""
    if style == "envoy":
        prefix = envoy_service()["path_prefix"]
        return gw.request(method, prefix + target, headers=(headers or {}) | {"Host": host, "Content-Length": "0"})
    own = {"X-Original-Method": method, "X-Original-URL": f"https://{host}{target}"}
    if style == "x-forwarded":
        own = {"X-Forwarded-Method": method, "X-Forwarded-Uri": target, "X-Forwarded-Host": host}
    return gw.get("/forward-auth", headers=(headers or {}) | own | {"Host": "weir.default.svc.cluster.local"})


def envoy_service():
    [listener] = yaml.safe_load((EXAMPLES / "envoy.yaml").read_text())["static_resources"]["listeners"]
    filters = listener["filter_chains"][0]["filters"][0]["typed_config"]["http_filters"]
    return next(it["typed_config"]["http_service"] for it in filters if it["name"].endswith("ext_authz"))


STYLES = pytest.mark.parametrize("style", ["x-forwarded", "ingress-nginx", "envoy"])


@STYLES
def test_the_method_path_query_and_host_are_the_clients(decider, style):
    gw = decider(style)
    assert [budget(ask(gw, style, method, "/reports"))[1] for method in ("GET", "POST", "HEAD")] == [49, 44, 43]
    assert [ask(gw, style, "GET", f"/search?q={term}").status for term in "aaab"] == [200, 200, 429, 200]
    assert "RateLimit" not in ask(gw, style, "GET", "/health").headers
    assert "RateLimit" not in ask(gw, style, "GET", "/", "open.example.com:8443").headers
    problem(ask(gw, style, "GET", "/", "closed.example.com"), 403)
    for path, left in [("/v1/decide", 39), ("/_weir/healthz", 38)]:
        assert budget(ask(gw, style, "GET", path, "localhost"))[1] == left
    preflight = {"Origin": "https://app.example.com", "Access-Control-Request-Method": "POST"}
    assert ask(gw, style, "OPTIONS", "/reports", headers=preflight).status == 200
    assert budget(ask(gw, style, "GET", "/"))[1] == 37


@STYLES
def test_a_client_gains_nothing_by_the_headers_of_another_style(decider, style):
    gw = decider(style)
    forged = {"X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/health", "X-Forwarded-Host": "open.example.com",
              "X-Original-Method": "GET", "X-Original-URL": "https://open.example.com/health",
              "X-Original-URI": "/health"}
    for number, host in enumerate(["api.example.com", "localhost", "127.0.0.1"], 1):
        assert budget(ask(gw, style, "POST", "/reports", host, forged))[1] == 50 - 5 * number
    problem(ask(gw, style, "GET", "/", "closed.example.com", forged), 403)


def test_a_question_in_another_style_is_refused_until_a_reload_allows_it(decider):
    gw = decider("x-forwarded")
    styles = ["x-forwarded", "ingress-nginx", "envoy"]
    for style in styles:
        gw.reload({"upstream": None, "listen": None, "decisions": gw.address, "forward_auth": style})
        for other in set(styles) - {style}:
            assert "forward_auth" in problem(ask(gw, other, "GET", "/"), 400)["detail"]
        assert ask(gw, style, "GET", "/").status == 200


def test_a_malformed_original_is_refused(decider):
    gw = decider("ingress-nginx")
    for url in ["/health", "", "https:", "https:/", "https://", "https://a?/health", "https://a#/health", "://a/health",
                "https://open.example.com@api.example.com/"]:
        problem(gw.get("/forward-auth", headers={"X-Original-Method": "GET", "X-Original-URL": url}), 400)
    for headers in [{"X_Original_URL": "http://a/health"}, {"X_Original_Method": "GET"}]:
        problem(ask(gw, "ingress-nginx", "POST", "/reports", headers=headers), 400)
    problem(ask(gw, "ingress-nginx", "GET /health", "/"), 400)
    assert budget(ask(gw, "ingress-nginx", "GET", "/", host=""))[1] == 49


def test_behind_ingress_nginx_a_client_cannot_hide_its_host_or_path(decider, upstream, supervise, new_folder):
    gw = decider("ingress-nginx", **settings_for("ingress-nginx"))
    front = start_front("ingress-nginx", new_folder("front"), supervise, gw.port, upstream)
    assert front.get("http://closed.example.com/", headers={"Host": "open.example.com"}).status == 403
    assert front.post("/reports", headers={"Host": "open.example.com?"}).status == 400
    assert budget(front.get(headers={"X-Original-URL": "/reports", "X-Original-Method": "POST"}))[1] == 49
    [seen] = upstream.requests
    assert "X-Original-URL" not in seen.headers and "X-Original-Method" not in seen.headers


def test_check_explains_the_style_and_names_the_choices(decider):
    gw = decider("ingress-nginx")
    assert "/forward-auth reads X-Original-Method and X-Original-URL" in gw.cli("check").stdout
    gw.configure({"forward_auth": "any"})
    assert all(style in gw.cli("check", status=2).stderr for style in ("x-forwarded", "envoy"))
