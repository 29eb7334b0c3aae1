"""Weir and its peers, configured for the same job from the templates in ../peers."""

import os
import re
from pathlib import Path

from .bench import HERE, Bench, Command, Server, free_port
from .job import Job, key


def contenders(bench: Bench, job: Job) -> list[str]:
    return [name for name in job.contenders if name in (bench.options.only or job.contenders)]


def start_origin(bench: Bench, reply_bytes: int = Job.reply_bytes, h2c: bool = False) -> Server:
    port = free_port()
    return bench.start([bench.tool("h2c_origin" if h2c else "origin"), port, reply_bytes], port, bench.load_cpus)


def start_store(bench: Bench) -> Server:
    port = free_port()
    return bench.start(["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""], port)


def _tls_values(bench: Bench, folder: Path) -> dict[str, str]:
    pem = folder / "server.pem"
    bench.output(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                  "-subj", "/CN=localhost", "-out", pem, "-keyout", pem])
    return {"weir_tls": f", tls: {{cert: {pem}, key: {pem}}}",
            "nginx_tls": f" ssl http2; ssl_protocols TLSv1.3; ssl_certificate {pem}; ssl_certificate_key {pem}",
            "haproxy_tls": f" ssl crt {pem} alpn h2,http/1.1"}


def write_config(bench: Bench, name: str, job: Job, port: int, origin: Server) -> Path:
    """Fills in a contender's template, in a folder of its own."""
    per_second, per_hour = (1, 1) if job.refuse else (job.per_second, 1_000_000_000)
    values = {
        "port": port, "admin_port": job.admin_port or free_port(), "origin_port": origin.port, "workers": job.workers,
        "clients": job.connections + job.spare_connections,
        "sockets": round(job.sockets_each * job.connections) + 2 * job.spare_connections,
        "settings": job.settings,
        "origin_scheme": "h2c" if job.h2c else "http", "haproxy_h2c": " proto h2" if job.h2c else "",
        "per_second": per_second, "burst": 10 * per_second, "per_hour": per_hour,
        "nginx_rate": "1r/m" if job.refuse else f"{per_second}r/s",
        "nginx_burst": "" if job.refuse else f"burst={10 * per_second} nodelay",
        "nginx_user": "user root;" if os.geteuid() == 0 else "",
    }
    folder = bench.folder()
    values |= _tls_values(bench, folder) if job.tls else {"weir_tls": "", "nginx_tls": "", "haproxy_tls": ""}
    for template in (path for path in (HERE / "peers").iterdir() if path.is_file() and path.suffix != ".py"):
        text = re.sub(r"<(\w+)>", lambda match: str(values[match[1]]), template.read_text())
        (folder / template.name).write_text(text)
    return next(folder.glob(f"{name}.*"))


def write_keys(folder: Path, count: int) -> Path:
    path = folder / "keys.csv"
    path.write_text("key\n" + "".join(f"{key(number)}\n" for number in range(count)))
    return path


def serve_command(bench: Bench, config: Path) -> Command:
    if config.suffix == ".yaml":
        return [bench.weir, "serve", "-c", config]
    if config.suffix == ".cfg":
        return ["haproxy", "-db", "-f", config]
    return ["nginx", "-e", "stderr", "-p", config.parent, "-c", config]


def start_gateway(bench: Bench, name: str, job: Job, origin: Server) -> Server:
    port = free_port()
    config = write_config(bench, name, job, port, origin)
    if config.suffix == ".yaml":
        bench.output([bench.weir, "key", "import", "-c", config, write_keys(config.parent, job.keys)])
    return bench.start(serve_command(bench, config), port, bench.cpus[:job.workers])
