"""A configuration means what its author meant, or `weir check` says why not."""

import json

import pytest

from harness import run_weir


@pytest.fixture
def check(tmp_path):
    def run(text, status=0, **env):
        (tmp_path / "weir.yaml").write_text(text + ("\n" if "upstream" in text else "\nupstream: http://a\n"))
        done = run_weir("check", "-c", "weir.yaml", cwd=tmp_path, env=env, status=status)
        return done.stderr if status else done.stdout
    return run


def route(pattern):
    return f"routes: [{{match: {json.dumps(pattern)}, cost: 2}}]"


@pytest.mark.parametrize("cause, patterns", [
    ("regular expressions", ["/login$", "/login/$", "^/login", "POST ^/login$", "~ ^/api", "~/api", "/api/(.*)",
                             "/api/.*", "/api/.+", "/users/\\d+", "/users/[0-9]+", "/(a|b)", "/login/?", "/user(s)",
                             "/login(.:format)", "/docs(/:page)", "/(json)", "/u/(?P<id>x)"]),
    ("braces", ["/users/$id", "/users/$1/x", "/users/user-$id", "/users/:id", "/users/<int:id>", "/f/v<n>",
                "/f/file-:id", "/report.:format", "/users/%d", "/users/%s/x"]),
    ("wildcard", ["/sensors/+/heat", "/static/..."]),
    ("last segment", ["/static/**", "/*.js", "/api*", "/a/*/b"]),
    ("only the path", ["/search?q=1", "https://api.example.com/login", "POST http://localhost:3000/login"]),
    ("no path", ["POST", "GET, POST /items"]),
    ("quote", ['/login"', "/login\u201d"]),
    ("invisible", ["/login\u00a0", "/log\u200bin"]),
])
def test_another_routers_syntax_is_a_mistake_that_names_the_cause(check, cause, patterns):
    assert [pattern for pattern in patterns if cause not in check(route(pattern), 2)] == []


def test_paths_that_only_look_like_it_are_taken(check):
    for pattern in ["/odata/$metadata", "/Products(7)", "/v1/items:batchGet", "/c++", "/@me", "/~ann", "/tiles/1,2",
                    "/users/%24id", "/100%25"]:
        assert f"Route {pattern}\n" in check(route(pattern))


@pytest.mark.parametrize("template, items", [
    ("upstream: %s", ["http://127.0.0.1:1", "http://127.0.0.1:2"]),
    ("listen: %s", ["127.0.0.1:1", "127.0.0.1:2"]),
    ("routes: [{match: %s, cost: 2}]", ["POST /a", "/b", "GET /c/{id}"]),
    ("limits: {a: {sliding_window: 5/h, per: %s}}", ["ip", "body:email"]),
    ("limits: {a: {sliding_window: 5/h, refund: %s}}", ["304", "5xx"]),
    ("key_from: %s", ["bearer", "header:X-Token", "query:k"]),
    ("headers: %s", ["ietf", "x-ratelimit"]),
    ("cors_origins: %s", ["https://a.example", "https://b.example"]),
    ("idempotency: {cookies: %s}", ["session", "csrf"]),
])
def test_every_list_takes_commas(check, template, items):
    expected = check(template % json.dumps(items))
    assert check(template % json.dumps(", ".join(items))) == expected
    assert check(template % '"${LIST}"', LIST=",".join(items)) == expected
    assert check(template % json.dumps(["${LIST}", items[-1]]), LIST=", ".join(items[:-1]) + ",") == expected


@pytest.mark.parametrize("written", ["10.0.0.0/8, 127.0.0.0/8, 192.168.0.0/16", "${PROXIES}"])
def test_each_proxy_of_a_list_with_commas_is_trusted(gateway, written):
    gw = gateway(f"trusted_proxies: {written}\ntiers: {{only: {{hour: {{sliding_window: 1/h}}}}}}",
                 env={"PROXIES": "10.0.0.0/8,127.0.0.0/8,192.168.0.0/16"})
    assert [gw.get(headers={"X-Forwarded-For": f"192.0.2.{number}, 192.168.0.1, 10.0.0.1"}).status
            for number in (1, 2, 1)] == [200, 200, 429]


def test_a_mistake_in_a_list_names_its_cause_and_no_variables_value(check):
    assert "commas" in check("trusted_proxies: 10.0.0.0/8 192.168.0.0/16", 2)
    assert "empty" in check("trusted_proxies: 10.0.0.0/8,,private", 2)
    assert "hunter2" not in check("headers: ${LIST}", 2, LIST="ietf,hunter2")
    assert "unknown" in check("headers: ${LIST}", 2, LIST="ietf,${OTHER}", OTHER="ietf")
