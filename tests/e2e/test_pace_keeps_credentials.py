"""`weir pace` forwards only what was meant for its API."""

import subprocess

from consumer import KEY
from harness import PATIENCE_S, Reply


def curl_through(proxy, url, *flags):
    command = ["curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", "--noproxy", "", "-x", proxy.url, *KEY, *flags]
    return subprocess.run([*command, url], capture_output=True, text=True, timeout=PATIENCE_S).stdout


def test_as_a_proxy_it_serves_only_its_api(pace, upstream, make_upstream):
    proxy, other = pace(), make_upstream()
    for url in other.url, "http://other.example/", "http://other/":
        assert curl_through(proxy, url) == "421"
    assert curl_through(proxy, other.url, "-H", f"Host: {proxy.address}") == "421"
    assert curl_through(proxy, other.url, "--proxytunnel") == "000"
    assert not upstream.requests and not other.requests
    assert curl_through(proxy, upstream.url, "--proxy-user", "a:b") == curl_through(proxy, proxy.url) == "200"
    assert "Proxy-Authorization" not in upstream.requests[0].headers


def test_other_hosts_and_web_sites_are_refused(pace, upstream):
    proxy = pace()
    for host in "rebound.example:9000", "localhost.example", "192.0.2.1.example", "3221225985":
        assert proxy.get(headers={"Host": host}).status == 421
    for headers in ({"Origin": "https://site.example"}, {"Origin": "http://192.0.2.1"}, {"Origin": "null"},
                    {"Sec-Fetch-Site": "cross-site"}):
        assert proxy.post(headers=headers, body="x").status == 403
    assert not upstream.requests
    for host in ("localhost:1", "[::1]:9000", "host.docker.internal:9000", "172.17.0.2:9000", "[2001:db8::1]",
                 "github.test", "pace.default.svc.cluster.local"):
        assert proxy.get(headers={"Host": host, "Origin": "http://localhost:3000"}).status == 200


def test_a_path_cannot_name_a_host(pace, upstream, make_upstream):
    other = make_upstream()
    pace().get(f"//{other.address}/a")
    assert [request.target for request in upstream.requests] == [f"//{other.address}/a"] and not other.requests


def test_no_link_leads_out_of_tls(pace, make_upstream, certificate):
    own = certificate()
    api = make_upstream(tls=own.server())
    api.answer(Reply(302, headers={"Location": "//cdn.example/a", "Link": "</2>; rel=next"}))
    proxy = pace("--cacert", own.cert, url=api.url)
    response = proxy.get(headers={"Host": api.address})
    assert response.headers["Location"] == "https://cdn.example/a"
    assert response.headers["Link"] == f"<{proxy.url}/2>; rel=next"
