"""What `make run` does: starts a gateway, issues a key, and says what to try."""

import argparse
import contextlib
import errno
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import api
from traffic import CUSTOMERS

HERE = Path(__file__).resolve().parent
WEIR = os.environ.get("WEIR") or os.path.relpath(HERE.parent / "build/weir")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream", help="your own API, instead of the demo's; it is sent no demo traffic")
    parser.add_argument("--listen", default="127.0.0.1:8080")
    parser.add_argument("--admin", default="127.0.0.1:8081")
    parser.add_argument("--no-traffic", action="store_true")
    return parser.parse_args()


def host_and_port(address: str, variable: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        sys.exit(f"weir: {variable}={address} is not an address; write HOST:PORT, such as 127.0.0.1:9090")
    return host.strip("[]"), int(port)


def is_listening(address: tuple[str, int]) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(address, timeout=1):
        return True
    return False


def require_free(address: str, variable: str) -> tuple[str, int]:
    """Otherwise whatever listens there would be taken for our gateway. Weir explains any other failure."""
    host, port = host_and_port(address, variable)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            sys.exit(f"weir: {address} is in use; stop what listens there, or run: make run {variable}=HOST:PORT")
    return host, port


def weir(*words: str) -> str:
    done = subprocess.run([WEIR, *words], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr.strip())
    return done.stdout.strip()


def create_key(settings: list[str], *flags: str) -> str:
    return weir("key", "create", *flags, *settings)


def demo_settings(stack: contextlib.ExitStack, arguments: argparse.Namespace) -> list[str]:
    """The demo's keys and usage live in a folder that goes when it ends."""
    config = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="weir-demo-"))) / "weir.yaml"
    addresses = f"listen: '{arguments.listen}'\nadmin: '{arguments.admin}'\nupstream: {api.start()}\n"
    config.write_text((HERE / "weir.yaml").read_text() + addresses)
    return ["-c", str(config)]


def start_gateway(stack: contextlib.ExitStack, settings: list[str],
                  addresses: list[tuple[str, int]]) -> "subprocess.Popen[bytes]":
    # In a session of its own, Ctrl-C reaches it only through us, and so only once.
    gateway = subprocess.Popen([WEIR, "serve", *settings], start_new_session=True)
    stack.callback(gateway.wait)  # `with gateway` would not wait after Ctrl-C
    stack.callback(gateway.terminate)
    while not all(map(is_listening, addresses)):
        if gateway.poll() is not None:
            sys.exit(gateway.returncode)
        time.sleep(0.02)
    return gateway


def run(stack: contextlib.ExitStack, arguments: argparse.Namespace) -> int:
    addresses = [require_free(arguments.listen, "LISTEN"), require_free(arguments.admin, "ADMIN")]
    if arguments.upstream:
        store: list[str] = []
        admin = ["--admin", arguments.admin]
        serve = ["--upstream", arguments.upstream, "--listen", arguments.listen, *admin]
        behind, path, note = arguments.upstream, "/", "Keys and usage are kept in ./weir-data."
    else:
        store = admin = serve = demo_settings(stack, arguments)
        behind, path, note = "a demo API", "/v1/products", "For your own API: make run UPSTREAM=http://127.0.0.1:3000"
    key = create_key(store, "--name", "you")
    customers = () if arguments.upstream or arguments.no_traffic else CUSTOMERS
    keys = [create_key(store, "--name", it.name, "--account", it.account, "--tier", it.tier) for it in customers]

    gateway = start_gateway(stack, serve, addresses)
    for customer, its_key in zip(customers, keys):
        customer.start(arguments.listen, its_key)
    if customers:
        note = (f"{len(customers)} demo customers are calling (TRAFFIC=0 for none). One is in a runaway loop, and one "
                f"keeps\nthe API full: see who waits on the dashboard, and that your own request does not.\n{note}")
    print(f"""
The gateway stands before {behind}.

  Your key    {key}
  Try it      curl -i -H 'Authorization: Bearer {key}' http://{arguments.listen}{path}
  Dashboard   {weir("dashboard", *admin)}
  Terminal    {shlex.join([WEIR, "top", *admin])}

{note}
Ctrl-C stops everything.""", flush=True)
    return gateway.wait()


def main() -> int:
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        return run(stack, parse_arguments())
    return 0


if __name__ == "__main__":
    sys.exit(main())
