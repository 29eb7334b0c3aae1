"""Routes, and the subjects that limits are keyed on."""

import gzip

from harness import free_port
from harness.budgets import budget, hourly, one_tier, problem, remaining


def test_one_limit_covers_its_paths_and_every_matching_route_applies(gateway):
    gw = gateway(one_tier({"routes": [
        {"match": ["/a", "/b", "GET /c/{id}"], "limits": {"three": hourly(10)}},
        {"match": "/c/*", "cost": 2, "limits": {"wide": hourly(50), "calls": hourly(50, counts="requests")}},
        {"match": "/c/{id}", "cost": 7}]}, hour=hourly(100)))
    assert remaining(gw.request("HEAD", "/c/1")) == {"hour": 98, "three": 8, "wide": 48, "calls": 49}
    assert remaining(gw.post("/c/1")) == {"hour": 96, "wide": 46, "calls": 48}
    assert gw.statuses(4, "/a") + gw.statuses(5, "/b") == [200] * 8 + [429]
    assert gw.get("/c/2").status == 429


def test_respelling_escapes_no_limit_and_the_target_goes_upstream_as_it_came(gateway, upstream):
    gw = gateway(one_tier({"routes": [{"match": "/login", "cost": 2, "limits": {"login": hourly(100)}}]},
                          hour=hourly(1000)))
    targets = ["/login", "//login", "/login/", "/%6cogin", "/./login", "/x/../login", "/LOGIN", "/login;x",
               "/x/..;/login", "/x/%2e%2E/login", "/x%2F..%2Flogin", "/login?a=/b"]
    assert [remaining(gw.get(target))["login"] for target in targets] == list(range(98, 75, -2))
    assert [request.target for request in upstream.requests] == targets


def test_respelling_earns_no_exemption_lower_cost_or_weaker_auth(gateway):
    gw = gateway(one_tier({"auth": "required", "routes": [
        {"match": "/health", "exempt": True}, {"match": "/static/*", "cost": 0},
        {"match": "/login", "auth": "optional"}]}, hour=hourly(100)), start=False)
    key = gw.create_key()
    gw.start()
    health = gw.get("/health?deep=1")
    assert health.status == 200 and "X-RateLimit-Limit" not in health.headers
    assert gw.get("/login").status == 200
    assert {gw.get(target).status for target in [
        "/HEALTH", "//health", "/health/", "/%68ealth", "/health;x", "/admin/../health", "/x/../login",
        "/static/app.js"]} == {401}
    assert [budget(gw.get(target, key=key))[1] for target in [
        "/static/js/app.js", "/static/../api", "/static/..%2fapi", "/api/../static/x", "/STATIC/x"]] == [
        100, 99, 98, 97, 96]
    tangled = gw.get("/static" + "/%2e%2e/a%5cb;c" * 400, key=key)
    assert "path" in problem(tangled, 400)["detail"] and budget(tangled)[1] == 96


def test_a_path_with_no_upstream_is_not_found(gateway, upstream):
    gw = gateway(one_tier({"upstream": None, "decisions": f"127.0.0.1:{free_port()}",
                           "routes": [{"match": "/a", "upstream": upstream.url}]}, hour=hourly(9)))
    missing = gw.get("/b")
    assert problem(missing, 404) and budget(missing)[1] == 9
    assert gw.get("/a").text == "ok"


def test_header_and_parameter_subjects(gateway):
    gw = gateway(one_tier({"routes": [
        {"match": "/t", "limits": {"tenant": hourly(9, per="header:X-Tenant", hidden=False)}},
        {"match": ["/users/{user}", "/users"], "limits": {"user": hourly(9, per="param:user", hidden=False)}},
        {"match": "/pair", "limits": {"pair": hourly(9, per=["ip", "header:X-Tenant"])}},
        {"match": "/all", "limits": {"all": hourly(9, per="global")}}]}, hour=hourly(100)))

    def left(target, source=1, **headers):
        return budget(gw.get(target, headers={f"X-{name}": value for name, value in headers.items()},
                             source=f"127.0.0.{source}"))[1]

    assert [left("/t", Tenant="a"), left("/t", 2, tenant="a"), left("/t", Tenant="b")] == [8, 7, 8]
    assert [left("/t"), left("/t", 2), left("/t", 2, Tenant="ip:127.0.0.1"), left("/t")] == [8, 8, 8, 7]
    assert [left(target) for target in ["/users/ann", "/users/%41nn;1", "/users?user=ann", "/users/bob"]] == [
        8, 7, 6, 8]
    assert [left("/pair", source, Tenant=name) for source, name in [(1, "a"), (1, "a"), (2, "a"), (1, "b")]] == [
        8, 7, 8, 8]
    assert [left("/all", 1), left("/all", 2)] == [8, 7]
    problem(gw.get("/t", headers=[("X-Tenant", "a"), ("X-Tenant", "b")]), 400)
    problem(gw.get("/users?user=ann&user=bob"), 400)


def test_body_subjects(gateway, upstream):
    guess = hourly(9, per="body:email", hidden=False)
    gw = gateway(one_tier({"routes": [{"match": "POST /login", "limits": {"guess": guess}}]}, hour=hourly(100)))
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    parts = '--b\r\nContent-Disposition: form-data; name="email"\r\n\r\nann@example.com\r\n--b--\r\n'
    same = [{"json": {"email": "ann@example.com"}}, {"json": {"n": [1], "email": " ANN@example.com\n"}},
            {"body": "p=1&email=Ann%40example.com+", "headers": form},
            {"body": parts, "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            {"body": "6\r\nemail=\r\nf\r\nann@example.com\r\n0\r\n\r\n", "headers": {"Transfer-Encoding": "chunked"}}]
    assert [remaining(gw.post("/login", **parts))["guess"] for parts in same] == [8, 7, 6, 5, 4]
    assert upstream.requests[2].text == same[2]["body"] and upstream.requests[4].text == "email=ann@example.com"
    assert [remaining(gw.post("/login", **parts))["guess"] for parts in [{}, {"json": {}}, {"body": "{x"}]] == [8, 7, 6]
    for status, parts in [(400, {"body": '{"email": "a", "email": "b"}'}), (400, {"body": "email=a&email=b"}),
                          (413, {"body": "email=a&x=".ljust(65537, "x")}),
                          (415, {"body": gzip.compress(b"email=a"), "headers": {"Content-Encoding": "gzip"}})]:
        response = gw.post("/login", **parts)
        assert problem(response, status) and remaining(response)["hour"] == 92
    assert gw.post("/login", body="email=a&x=".ljust(65536, "x")).status == 200
    assert len(upstream.requests) == 9


def test_a_body_that_a_limit_needs_is_asked_for(gateway, connect, upstream):
    gw = gateway(one_tier(guess=hourly(9, per="body:email", hidden=False)))
    client = connect(gw).send("POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 7\r\n\r\n")
    assert client.read_response().status == 100
    client.send("email=a")
    while (response := client.read_response()).status == 100:
        pass
    assert budget(response)[1] == 8 and upstream.requests[0].text == "email=a"


def test_a_body_subject_is_the_same_in_any_script_and_encoding(gateway, upstream):
    gw = gateway(one_tier(guess=hourly(9, per="body:email", hidden=False)))
    spellings = ["rené.k@example.com", "RENÉ.K@example.com", "\u00a0rené.\u212a@example.com\u2003"]
    assert [budget(gw.post(json={"email": email}))[1] for email in spellings] == [8, 7, 6]
    for encoding in ["utf-16", "utf-16-be", "utf-32-le"]:
        assert "UTF-8" in problem(gw.post(body=' {"email": "a"}'.encode(encoding)), 415)["detail"]
    assert gw.post(body=b"\0\0\0\x18ftypmp42").status == 200
