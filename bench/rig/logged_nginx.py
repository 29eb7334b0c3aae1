"""An nginx that stands in for an API, and writes the time, status and path of each answer to the file `log`."""

from pathlib import Path

from rig.bench import Command

CONFIG = """
load_module /usr/lib/nginx/modules/ndk_http_module.so;
load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {}
http {
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; scgi_temp_path .; uwsgi_temp_path .;
    log_format brief '$msec $status $uri';
    access_log log brief;
    lua_shared_dict windows 1m;
    limit_req_zone $server_port zone=all:1m rate=%(rate)dr/s;
    server { listen 127.0.0.1:%(port)d; location / { %(location)s } }
}
"""


def nginx_command(folder: Path, port: int, per_second: int, location: str) -> Command:
    """`location` may use the zone `all`, which has that rate, and the Lua dictionary `windows`."""
    (folder / "nginx.conf").write_text(CONFIG % {"rate": per_second, "port": port, "location": location})
    return ["nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
