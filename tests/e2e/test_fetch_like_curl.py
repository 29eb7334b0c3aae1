"""curl's flags and variables, beside the real curl; and lists of URLs as people save them."""

import json
import re
import ssl
import subprocess

import pytest

from consumer import fetch
from harness import PATIENCE_S, Reply, run_weir


def curl(*args, **options):
    return subprocess.run(["curl", "-q", "-s", *args], capture_output=True, text=True, timeout=PATIENCE_S, **options)


def essence(request):
    kind = request.headers.get("Content-Type", "")
    boundary = kind.partition("boundary=")[2] or "none"
    body = request.body.replace(boundary.encode(), b"B")
    for inner in re.findall(rb"boundary=(\S+)", body):
        body = body.replace(inner, b"I")
    return request.method, request.target.lower(), kind.replace(boundary, "B"), body


@pytest.mark.parametrize("args", [
    ["-F", "a=é b", "-F", "b=@sub/note.txt", "-F", "c=<sub/note.txt", "-F", "d=@blob", "-F", "e="],
    ["-F", "a=@blob;type=text/csv;charset=utf-8;filename=x.png", "-F", 'b="x;\\"y";type=a/b',
     "-F", "c=@blob;filename=c.pdf"],
    ["-F", 'f=@blob;type=a/b,sub/note.txt;filename=z,"blob"', "-F", "g=a,b", "-F", "h=@blob,blob"],
    ["--form-string", 'q"=@a;type=b', "-X", "PUT", "-H", "Content-Type: multipart/related"],
    ["--data-urlencode", "a=é &+~*", "--data-urlencode", "=b=c", "--data-urlencode", "d e", "-d", "f=g"],
    ["--data-urlencode", "a@sub/note.txt", "--data-urlencode", "@blob", "--data-urlencode", "to=a@b"],
    ["-G", "-d", "a=1", "--data-urlencode", "q=x y&z"],
    ["-G", "-d", "a=1", "-X", "DELETE"],
    ["-G", "-d", "a=1", "-I"],
], ids=" ".join)
def test_the_request_is_the_one_that_curl_sends(upstream, tmp_path, args):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/note.txt").write_text("one\r\ntwo\n")
    (tmp_path / "blob").write_bytes(bytes(range(256)))
    for run in (curl, fetch):
        run(*args, f"{upstream.url}/a?b=1#c", cwd=tmp_path)
    theirs, ours = map(essence, upstream.requests)
    assert ours == theirs


def test_write_out_prints_what_curl_does(upstream, tmp_path):
    upstream.handler = lambda request: (Reply(302, headers={"Location": "/b"}) if request.path == "/a" else
                                        Reply(body="four", headers={"Content-Type": "text/plain", "X-Left": "7"}))
    form = (r"|%{http_code} %{size_download} %{url_effective} %{content_type} %header{x-left} %{num_redirects} "
            r"%{method} %{remote_ip}:%{remote_port} %{http_version} %{urlnum} %{exitcode} "
            r"100%% %z\t\n%{stderr}e%{onerror}never")
    for flags in (["-L"], ["-L", "-o", tmp_path / "1", "-o", "/dev/null"]):
        theirs, ours = (run(*flags, "-w", form, f"{upstream.url}/a", f"{upstream.url}/c") for run in (curl, fetch))
        assert (ours.stdout, ours.stderr) == (theirs.stdout, theirs.stderr)
    report = json.loads(fetch("-o", "/dev/null", "-w", "%{json}", upstream.url).stdout)
    assert report["http_code"] == 200 and report["time_total"] > 0
    assert fetch("-w", "%{http_code}", "http://[bad", status=3).stdout == "000"
    assert "no variable %{nope}" in fetch("-w", "%{nope}", upstream.url, status=2).stderr


def test_verbose_shows_the_headers_and_no_credential(upstream, nginx, certificate):
    upstream.answer(Reply(headers={"Set-Cookie": "id=s3cret", "Link": "</?access_token=s3cret&page=2>", "X-A": "b"}))
    secrets = ["-H", "X-Api-Key: s3cret", "-H", "Cookie: a=s3cret", "-u", "me:s3cret", "-H", "X-Plain: shown"]
    shown = fetch("-sv", *secrets, "-x", f"http://me:s3cret@{upstream.address}", f"{upstream.url}/a?key=s3cret&b=1",
                  env={"no_proxy": "", "NO_PROXY": ""}).stderr
    for line in ("/a?key=[hidden]&b=1 HTTP/1.1", "> X-Plain: shown", "> Authorization: [hidden]", "< HTTP/1.1 200 OK",
                 "> Proxy-Authorization: [hidden]", "< X-A: b", "Trying 127.0.0.1"):
        assert line in shown
    own = certificate()
    server = nginx(f"ssl_certificate {own.cert}; ssl_certificate_key {own.key}; return 200;", listen="ssl http2")
    shown += fetch("-v", *secrets, "--cacert", own.cert, f"https://{server.address}/?api_key=s3cret").stderr
    assert "< HTTP/2 200" in shown and not re.search("s3cret|bWU6czNjcmV0", shown)


def test_a_wrong_proxy_password_fails_at_once(upstream, make_upstream):
    proxy = make_upstream(lambda request: Reply(407, headers={"Proxy-Authenticate": 'Basic realm="a"'}))
    flags = ["-x", proxy.url, "-U", "me:wrong", "--noproxy", ""]
    done = fetch(*flags, f"https://{upstream.address}/", status=None)
    assert "password" in done.stderr and done.returncode in (56, 7)  # by libcurl's version
    fetch(*flags, upstream.url, status=22)
    assert [(it.method, it.headers["Proxy-Authorization"]) for it in proxy.requests] == [
        (method, "Basic bWU6d3Jvbmc=") for method in ("CONNECT", "GET")]
    assert not upstream.requests


def test_a_client_certificate_is_shown(make_upstream, certificate, tmp_path):
    own, client = certificate(), certificate("client")
    context = own.server()
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(client.cert)
    api = make_upstream(tls=context)
    subprocess.run(["openssl", "pkey", "-in", client.key, "-aes128", "-passout", "pass:pw",
                    "-out", tmp_path / "both"], check=True)
    (tmp_path / "both").write_text((tmp_path / "both").read_text() + client.cert.read_text())
    for flags in (["--cert", client.cert, "--key", client.key], ["-E", f"{tmp_path}/both:pw"]):
        assert fetch("--cacert", own.cert, *flags, api.url).stdout == "ok"
    fetch("--cacert", own.cert, "--cert", tmp_path / "missing", api.url, status=58)
    assert fetch("--cacert", own.cert, "--retry", "0", api.url, status=None).returncode
    assert len(api.requests) == 2


@pytest.mark.parametrize("variable", ["CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_authorities_come_from_curls_variables(make_upstream, certificate, variable):
    own = certificate()
    api = make_upstream(tls=own.server())
    env = {"CURL_CA_BUNDLE": "", "SSL_CERT_FILE": "", variable: str(own.cert)}
    assert fetch(api.url, env=env).stdout == "ok"
    fetch("--cacert", certificate().cert, api.url, env=env, status=60)
    paced = run_weir("pace", "--upstream", api.url, "--env", "A", "--", "sh", "-c", 'curl -s "$A"', env=env)
    assert paced.stdout == "ok"


@pytest.mark.parametrize("vary, sent", [("Accept", 1), ("Accept, X-Request-Id", 2)])
def test_tracing_headers_do_not_defeat_the_cache(upstream, tmp_path, vary, sent):
    upstream.answer(Reply(body="ok", headers={"Cache-Control": "max-age=600", "Vary": vary}))
    for number in range(2):
        flags = [f"-H{name}: {number}" for name in ("traceparent", "tracestate", "X-Request-Id", "X-B3-SpanId")]
        assert fetch("--cache", tmp_path / "cache", *flags, upstream.url).stdout == "ok"
    assert len(upstream.requests) == sent and "traceparent" in upstream.requests[0].headers


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("text", [
    "url\nU/a\nU/b\n", '\ufeff"Page URL",\r\n"U/a",\r\n"U/b",\r\n,\r\n', "U/a,\nU/b;;\n", "'U/a', \n'U/b'",
    "\u200bU/a\u200b\nU/\u200b\u2060b\u00a0\n", "\u202aU/a\u202c\n\u200b\nU/\u00adb\u200d\n",
    'sep=;\nName;URL;Note\n"a;b";U/a;\n5" disk;"U/b";c\n', "url,note\nU/a,x\nU/b\n",
], ids=ascii)
def test_a_list_is_read_as_it_was_meant(upstream, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.replace("U/", upstream.url + "/").encode())
    fetch("--input", tmp_path / name)
    assert [request.target for request in upstream.requests] == ["/a", "/b"]


def test_a_comma_that_may_be_a_urls_is_not_taken_for_its_end(upstream):
    listed = f"url,note\n{upstream.url}/?ids=1,2,a note\n"
    assert "-:2: this line has more columns" in fetch("--input", "-", input=listed, status=3).stderr
