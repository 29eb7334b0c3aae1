"""However a framework lets a client respell a path or a method, the limit holds and nothing is earned."""

import gzip
import json

import pytest

from harness import Client, Process, free_port
from harness.budgets import hourly, one_tier, problem, remaining

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
JSON = {"Content-Type": "application/json"}
PARTS = {"Content-Type": "multipart/form-data; boundary=b"}
CHUNKED = {"Transfer-Encoding": "chunked"}
PADDING = "x" * 300_000
ROUTES = [
    {"match": "POST /users/sign_in", "limits": {"login": hourly(1)}},
    {"match": "DELETE /items/{id}", "limits": {"delete": hourly(1)}},
    {"match": "PURGE /items/{id}", "limits": {"purge": hourly(1)}},
    {"match": "GET /export", "limits": {"export": hourly(1)}},
    {"match": ["/wp-login.php", "/Über", "/admin/*"], "limits": {"other": hourly(1)}},
]


@pytest.fixture
def spent(gateway, upstream):
    """A gateway on which each limit of ROUTES is spent."""
    port = free_port()
    gw = gateway(one_tier({"routes": ROUTES, "decisions": f"127.0.0.1:{port}"}, hour=hourly(1000)))
    gw.decisions_port = port
    for method, path in [("POST", "/users/sign_in"), ("DELETE", "/items/1"), ("PURGE", "/items/1"), ("GET", "/export"),
                         ("GET", "/admin/x")]:
        assert gw.request(method, path).status == 200
    upstream.requests.clear()
    return gw


def part(head, value):
    return f"--b\r\n{head}\r\n\r\n{value}\r\n"


def field(name, value):
    return part(f'Content-Disposition: form-data; name="{name}"', value)


def chunks(*pieces):
    return "".join(f"{len(piece):x}\r\n{piece}\r\n" for piece in pieces) + "0\r\n\r\n"


def test_a_respelled_path_is_limited(spent, upstream):
    paths = [f"/users/sign_in{end}" for end in [
        ".json", ".x1", ".json/", ".a.b", "%2Ejson", "/.json", ".", "...", ".json;x", "%20", "%09", "%0a", "%00",
        "%00.png", "%00/x", "%3Fx", "%23x", "%3Bx", "%C2%A0", "%85", "%252ejson"]] + [
        "/index.php/users/sign_in", "/index.php/users/sign_in.json", "/public/index.php/users/sign_in",
        "/users/INDEX%2EPHP/sign_in", "/users/sign_in/index.php", "/users./sign_in", "/users%20/%20sign_in",
        "/users/%2573ign_in", "/users%252Fsign_in", "/x/%252e%252e/users/sign_in", "/users/%u0073ign_in",
        "/users/%C5%BFign_in", "/users/s%C4%B1gn_in", "/users/%EF%BD%93ign_in",
        "/wp-login.php/x/y", "/%C3%BCBER", "/admin.json", "/index.php/admin/x"]
    assert [path for path in paths if spent.post(path).status != 429] == []
    assert upstream.requests == []
    others = ["/users/sign_in_json", "/users/sign_in.json/x", "/users.json", "/users/sign%20in", "/uber", "/wp-login"]
    assert [path for path in others if spent.post(path).status != 200] == []


@pytest.mark.parametrize("name", ["X-Original-URL", "X-Rewrite-URL", "x_original_url"])
def test_a_path_in_a_header_is_limited(spent, name):
    for value in ["/users/sign_in", "/users/sign_in.json?a=1", "https://example.com/users/sign_in"]:
        assert spent.post("/", headers={name: value}).status == 429
    assert spent.post("/", headers={name: "/elsewhere"}).status == 200


def test_a_respelling_earns_nothing_and_a_file_loses_nothing(gateway, upstream, make_upstream):
    inner = make_upstream()
    gw = gateway({"auth": "required", "routes": [
        {"match": ["/health", "/robots.txt", "/static/*", "/tags/{tag}", "/index.php/ping", "POST /hook"],
         "exempt": True},
        {"match": "/inner", "upstream": inner.url}]})
    for path in ["/robots.txt", "/static/app.min.js", "/static/a%20b.", "/static/x.php", "/tags/%23a", "/tags/100%25",
                 "/index.php/ping"]:
        assert gw.get(path).status == 200, path
    for path in ["/health.json", "/health%20", "/index.php/health", "/%2568ealth", "/static/%252e%252e/x", "/robots"]:
        assert gw.get(path).status == 401, path
    assert gw.get("/health", headers={"X-Original-URL": "/private"}).status == 401
    assert gw.get("/private", headers={"X-Original-URL": "/health"}).status == 401
    assert gw.get("/health", headers={"X-Original-URL": "http://a/health?x"}).status == 200
    assert gw.post("/hook", json={"padding": PADDING}).status == 200
    assert gw.post("/hook", body="_method=DELETE", headers=FORM).status == 401
    assert gw.get("/hook?_method=POST").status == 401
    key = gw.issue_key()
    assert gw.post("/hook", body="_method=DELETE", headers=FORM, key=key).status == 200
    for path, headers in [("/inner.js", {}), ("/x", {"X-Original-URL": "/inner"})]:
        assert gw.get(path, key=key, headers=headers).status == 200
    assert inner.requests == []


def test_a_path_with_a_suffix_is_charged_once(gateway):
    gw = gateway(one_tier({"routes": [
        {"match": "/report", "cost": 5, "limits": {"page": hourly(90)}},
        {"match": "/report.csv", "limits": {"csv": hourly(9)}},
        {"match": ["/both", "/both.csv", "/files/*"], "limits": {"both": hourly(9)}}]}, hour=hourly(100)))
    assert remaining(gw.get("/report.csv")) == {"hour": 99, "csv": 8}
    assert remaining(gw.get("/report.csv.json")) == {"hour": 98, "csv": 7}
    assert remaining(gw.get("/report.json")) == {"hour": 93, "page": 85}
    assert [remaining(gw.get(path))["both"] for path in ["/both.csv", "/files/a.b.c"]] == [8, 7]


def test_a_parameter_is_the_same_however_it_is_spelled(gateway):
    gw = gateway(one_tier({"routes": [{"match": ["/users/{user_id}", "/users/{user_id}/posts", "/users"],
                                       "limits": {"user": hourly(50, per="param:user_id", hidden=False)}}]},
                          hour=hourly(100)))

    def left(*paths):
        return [remaining(gw.get(path))["user"] for path in paths]

    same = ["/users/7", "/users/7.json", "/users/7.x1", "/users/7.", "/users/%2537", "/users/7%00x", "/users/7/.json",
            "/users/7/posts.json", "/index.php/users/7.xml", "/users%20/7", "/users?user.id=7", "/users?[user_id]=7"]
    assert left(*same) == list(range(49, 49 - len(same), -1))
    assert left("/users/ann", "/users/ann.json", "/users/%C4%B1an", "/users/ian") == [49, 48, 49, 48]
    assert left("/users/ann.smith", "/users/ann.jones", "/users/10.0.0.1", "/users/10.0.0.2", "/users/7.json/posts",
                "/users/a%23b", "/users/a%23c") == [49] * 7
    for path, other in [("/users/8", "/users/7"), ("/users?user_id=8", "/users?user_id=7")]:
        problem(gw.get(path, headers={"X-Original-URL": other}), 400)


def test_a_bodys_field_is_limited_in_the_query_too(gateway):
    gw = gateway(one_tier(guess=hourly(9, per="body:email", hidden=False)))
    assert [remaining(gw.post(target, body=body, headers=FORM))["guess"] for target, body in [
        ("/", "email=ann"), ("/?email=ann", "email=ann"), ("/?email=Ann", "email=decoy"),
        ("/?email=other", "email=ann"), ("/?email=ann", ""), ("/", "[email]=ann")]] == [8, 7, 6, 5, 4, 3]


def test_an_overridden_method_is_limited(spent, upstream):
    asks = [("", {name: value}, None) for name, value in [
        ("X-HTTP-Method-Override", "DELETE"), ("X-HTTP-Method", "delete"), ("X-Method-Override", "PUT, Delete"),
        ("X_HTTP_Method_Override", "DELETE"), ("X.HTTP.Method", "DELETE"), ("X-HTTP-Method-Override", "purge")]]
    asks += [(query, {}, None) for query in [
        "?_method=DELETE", "?a=1&%5Fmethod=%64elete", "?.method=DELETE", "?_method[]=DELETE", "?_METHOD=DELETE",
        "?_method=PUT&_method=DELETE", "?x-http-method-override=DELETE"]]
    asks += [("", FORM, body) for body in [
        "_method=DELETE", "a=1&+_method=delete&b=2", "[_method]=delete", "_method%00x=delete", "_method=delete\0",
        f"_method=DELETE&a={PADDING}"]]
    asks += [("", PARTS, body + "--b--\r\n") for body in [
        field("_method", "DELETE"), field("_me\\thod", "delete"), part("Content-ID: _method", "delete"),
        field("_method", "DELETE") + field("file", PADDING)]]
    asks += [("", JSON, body) for body in [
        '{"a": {"b": "}"}, "_method": "DELETE"}', '{"\\u005fmethod": ["d\\u0065lete"]}',
        '{"_method": "DELETE"}'.encode("utf-16")]]
    asks += [("", {}, "_method=DELETE"), ("", {"Content-Type": "multipart/form-data"}, "_method=DELETE"),
             ("", FORM | CHUNKED, chunks(*"a=1&_method=%44ELETE")),
             ("", FORM | {"Content-Encoding": "gzip"}, gzip.compress(b"_method=DELETE")),
             ("?_method=DELETE", {"Idempotency-Key": "1", "X-API-Key": "k"}, None),
             ("", FORM | {"Idempotency-Key": "2", "X-API-Key": "k"}, "_method=DELETE")]
    assert [(query, headers, str(body)[:80]) for query, headers, body in asks
            if spent.post("/items/1" + query, headers=headers, body=body).status != 429] == []
    preflight = {"Origin": "https://a.example", "Access-Control-Request-Method": "GET", "X-HTTP-Method": "DELETE"}
    assert [spent.get("/items/1?_method=DELETE").status, spent.request("delete", "/items/1").status,
            spent.request("OPTIONS", "/items/1", headers=preflight).status, spent.request("HEAD", "/export").status,
            spent.post("/export.csv?_method=HEAD").status,
            spent.get("/users/sign_in", headers={"X-HTTP-Method": "POST"}).status,
            spent.post("/users/sign_in?_method=GET").status] == [429] * 7
    assert upstream.requests == []


def test_a_body_that_overrides_nothing_arrives_whole(spent, upstream):
    asks = [(FORM, "payment_method=DELETE&note=_method%3DDELETE&_method2=DELETE"), (FORM, f"a={PADDING}&_method=PUT"),
            (JSON, json.dumps({"a": {"_method": "DELETE"}, "b": "_method", "c": "DELETE", "d": PADDING})),
            (PARTS, field("_method", "PUT") + field("action", "DELETE") + field("file", PADDING) + "--b--\r\n"),
            (PARTS, field("page", '<input name="_method">\r\n\r\nDELETE\r\n') + "--b--\r\n"),
            ({"Content-Type": "text/plain"}, "_method=DELETE"),
            (FORM | {"Idempotency-Key": "1", "X-API-Key": "k"}, f"_method=PUT&a={PADDING}")]
    assert [spent.post("/items/1", headers=headers, body=body).status for headers, body in asks] == [200] * len(asks)
    assert spent.post("/items/1", headers=asks[-1][0], body=asks[-1][1]).headers["Idempotent-Replayed"] == "true"
    assert [request.text for request in upstream.requests] == [body for _, body in asks]


def test_a_body_is_not_held_back_where_no_other_method_is_stricter(gateway, upstream, connect):
    routes = [{"match": "POST /chat", "cost": 10, "auth": "optional"}, {"match": "GET /chat", "cost": 2}]
    gw = gateway(one_tier({"routes": routes}, hour=hourly(10)))
    assert gw.post("/chat").status == 200
    head = gw.encode("POST", "/chat", headers=JSON, body="{}").removesuffix(b"{}")
    assert connect(gw).send(head).read_response().status == 429


@pytest.mark.parametrize("routes, status", [
    ([{"match": "DELETE /a.csv", "cost": 10}], 429),
    ([{"match": "POST /a.csv", "cost": 1}, {"match": "/*", "cost": 10}], 429),
    ([{"match": "POST /a.csv", "cost": 1}, {"match": "DELETE /a", "cost": 10}], 429),
    ([{"match": "POST /*", "exempt": True}, {"match": "DELETE /*", "cost": 10}], 429),
    ([{"match": "DELETE /*", "auth": "required"}], 401),
    ([{"match": "POST /*", "auth": "optional"}, {"match": "/*", "auth": "required"}], 401)])
def test_an_overridden_method_meets_the_stricter_settings(gateway, routes, status):
    gw = gateway(one_tier({"routes": routes}, hour=hourly(10)))
    assert gw.get("/b").status in (200, 401)
    assert gw.post("/a.csv", headers=FORM, body="_method=DELETE").status == status


def test_a_proxy_may_unescape_the_path_that_it_repeats_in_a_header(gateway):
    gw = gateway(one_tier({"routes": [{"match": "/u/{name}", "limits": {"user": hourly(1, per="param:name")}}]},
                          hour=hourly(1000)))
    asks = [("/u/a@b", "/u/a%40b"), ("/u/a@b", "/u/a%40b"), ("/u/c@b", "/u/a%40b"), ("/u/d;x", "/u/d%3Bx")]
    assert [gw.get(path, headers={"X-Original-URI": sent}).status for path, sent in asks] == [200, 429, 400, 400]


def test_a_method_too_late_to_charge_never_arrives(spent, upstream):
    for headers, body in [(FORM, f"a={PADDING}&_method=DELETE"),
                          (FORM | CHUNKED, chunks(f"a={PADDING}&_method=DELETE")),
                          (JSON, json.dumps({"a": PADDING, "_method": "DELETE"})),
                          (JSON | CHUNKED, chunks(json.dumps({"a": PADDING, "_method": "DELETE"}))),
                          (PARTS, field("file", PADDING) + field("_method", "DELETE") + "--b--\r\n")]:
        assert "_method" in problem(spent.post("/items/1", headers=headers, body=body), 400)["detail"]
    assert spent.get("/").status == 200
    assert [request.method for request in upstream.requests] == ["GET"]


def test_forward_auth_sees_the_same_and_refuses_half_a_description(spent):
    def ask(headers):
        return Client(spent.decisions_port).get("/forward-auth", headers=headers)

    post = {"X-Forwarded-Method": "POST"}
    assert [ask(post | more).status for more in [
        {"X-Forwarded-Uri": "/users/sign_in.json"}, {"X-Forwarded-Uri": "/items/1?_method=DELETE"},
        {"X-Forwarded-Uri": "/items/1", "X-HTTP-Method-Override": "DELETE"},
        {"X-Forwarded-Uri": "/", "X-Original-URL": "https://a.example/users/sign_in"},
        {"X-Forwarded-Uri": "/items/1"}]] == [429] * 4 + [200]
    for headers in [post, post | {"X-Original-URL": "/admin/x"}, post | {"X_Forwarded_Uri": "/"}]:
        assert "X-Forwarded-Uri is missing" in problem(ask(headers), 400)["detail"]
    assert "X-Forwarded-Method is missing" in problem(ask({"X-Forwarded-Uri": "/items/1"}), 400)["detail"]
    assert ask({"X-Forwarded-Uri": "/", "CF-Connecting-IP": "192.0.2.1"}).status == 200
    spent.wait_for_log("sends CF-Connecting-IP")


RAILS = """
require "action_controller"
require "webrick"
routes = ActionDispatch::Routing::RouteSet.new
action = ->(env) { [200, {}, ["ran"]] }
routes.draw { post "/users/sign_in", to: action; delete "/items/:id", to: action }
Rack::Handler::WEBrick.run(Rack::MethodOverride.new(routes), Host: "127.0.0.1", Port: ARGV[0])
"""


def test_what_rails_would_run_never_reaches_it(gateway, supervise, new_folder):
    port = free_port()
    rails = supervise(Process(new_folder("rails"), ["ruby", "-e", RAILS, port], port)).start()
    gw = gateway(one_tier({"routes": ROUTES, "upstream": rails.url}, hour=hourly(100)))
    assert [gw.post("/users/sign_in", body="").text, gw.request("DELETE", "/items/1").text] == ["ran", "ran"]
    for path, headers, body in [
            ("/users/sign_in.json", {}, ""), ("/users/sign_in.x1/", {}, ""), ("/items/1.json", FORM, "_method=delete"),
            ("/items/1", {"X-HTTP-Method-Override": "delete"}, ""), ("/items/1", FORM, "]_method]=delete"),
            ("/items/1", PARTS, part("Content-ID: _method", "delete") + "--b--\r\n")]:
        assert rails.post(path, headers=headers, body=body).text == "ran"
        assert gw.post(path, headers=headers, body=body).status == 429
