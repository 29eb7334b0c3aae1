"""Real proxies that ask Weir for verdicts, set up as in examples/."""

import shutil

import pytest
import yaml

from .nginx import Nginx
from .ports import free_port
from .process import Process
from .program import ROOT
from .waiting import wait_until

EXAMPLES = ROOT / "examples"
FRONTS = ["nginx", "caddy", "ingress-nginx", pytest.param("traefik", marks=pytest.mark.slow)]
INGRESS_TOKEN = "a-long-and-secret-token-for-the-ingress"

# What the controller makes of an Ingress's auth annotations, less its Lua and its tuning.
INGRESS_SERVER = """
{server-snippet}
location = /_external-auth {{
    internal;
    proxy_pass_request_body off;
    proxy_http_version 1.1;
    proxy_set_header Content-Length "";
    proxy_set_header Host weir.default.svc.cluster.local;
    proxy_set_header X-Forwarded-Proto "";
    proxy_set_header X-Original-URL $scheme://$http_host$request_uri;
    proxy_set_header X-Original-Method $request_method;
    proxy_set_header X-Real-IP $remote_addr;
    proxy_set_header X-Forwarded-For $remote_addr;
    proxy_set_header X-Auth-Request-Redirect $request_uri;
    {auth-snippet}
    set $target {auth-url};
    proxy_pass $target;
}}
location / {{
    auth_request /_external-auth;
    auth_request_set $auth_cookie $upstream_http_set_cookie;
    add_header Set-Cookie $auth_cookie;
    {copies}
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-For $remote_addr;
    proxy_set_header X-Forwarded-Host $http_host;
    {configuration-snippet}
    proxy_pass http://127.0.0.1:3000;
}}
"""


def settings_for(name):
    """What the gateway needs besides `decisions`."""
    return {"forward_auth": name, "decisions_token": INGRESS_TOKEN} if name == "ingress-nginx" else {}


def ingress_server():
    ingress = yaml.safe_load((EXAMPLES / "kubernetes/ingress-nginx.yaml").read_text())
    notes = {name.split("/")[1]: value for name, value in ingress["metadata"]["annotations"].items()}
    copies = "".join(f"auth_request_set $copy{n} $upstream_http_{name.lower().replace('-', '_')};"
                     f"proxy_set_header {name} $copy{n};"
                     for n, name in enumerate(notes["auth-response-headers"].split(",")))
    text = INGRESS_SERVER.format(copies=copies, **notes).replace("DECISIONS_TOKEN", INGRESS_TOKEN)
    return text.replace("weir.default.svc.cluster.local:", "127.0.0.1:")


def conda_program(name):
    found = shutil.which(name, path=ROOT / "build-programs/bin") or shutil.which(name)
    assert found, f"{name} is missing: `make test-slow` installs it from conda-forge"
    return found


def start_front(name, folder, supervise, decisions_port, upstream):
    port = free_port()

    def localised(text):
        return text.replace(":8082", f":{decisions_port}").replace(":3000", f":{upstream.port}").replace(
            ":8080", f":{port}")

    if name == "nginx":
        text = localised((EXAMPLES / "nginx-auth-request.conf").read_text())
        return supervise(Nginx(folder, text, http="underscores_in_headers on;")).start()
    if name == "ingress-nginx":
        return supervise(Nginx(folder, localised(ingress_server()))).start()
    if name == "caddy":
        (folder / "Caddyfile").write_text(localised((EXAMPLES / "Caddyfile").read_text()))
        homes = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(folder))
        return supervise(Process(folder, ["caddy", "run"], port, homes)).start()
    shutil.copytree(EXAMPLES / "traefik", folder, dirs_exist_ok=True)
    for file in folder.glob("*.yaml"):
        file.write_text(localised(file.read_text()))
    # It listens before it has read its routes. One more, which it answers itself, shows when it has.
    routes = yaml.safe_load((folder / "routes.yaml").read_text())
    routes["http"]["routers"]["ready"] = {"rule": "Path(`/traefik-is-ready`)", "service": "noop@internal"}
    (folder / "routes.yaml").write_text(yaml.safe_dump(routes))
    front = supervise(Process(folder, [conda_program("traefik"), "--configFile=traefik.yaml"], port)).start()
    wait_until(lambda: front.get("/traefik-is-ready").status != 404, "Traefik's routes")
    return front
