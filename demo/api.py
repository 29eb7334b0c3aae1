"""A small shop's API for the gateway to stand before. It knows nothing of keys or limits."""

import json
import random
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

PRODUCTS = ("kettle", "teapot", "cup", "saucer", "strainer")
MOST_BODY_BYTES = 1 << 20
RENDER_S = 0.15, 0.5


def product(number: int) -> dict[str, Any]:
    return {"id": number, "name": PRODUCTS[number % len(PRODUCTS)], "cents": 450 + 175 * (number % 20)}


def answer(method: str, path: str) -> tuple[int, dict[str, Any]]:
    parts = re.fullmatch(r"/v1/(\w+)(?:/(\d{1,9}))?", path)
    kind, number = (parts[1], parts[2] and int(parts[2])) if parts else (path, None)
    match method, kind, number:
        case "GET", "products", None:
            return 200, {"products": [product(number) for number in range(1, 4)]}
        case "GET", "products", int(number):
            return 200, product(number)
        case "GET", "orders" | "exports" | "reports", int(number):
            return 200, {"id": number, "state": "pending"}
        case "GET", "thumbnails", int(number):
            time.sleep(random.uniform(*RENDER_S))
            return 200, {"id": number, "width": 320}
        case "POST", "orders", None:
            return 201, {"id": 1001, "state": "pending"}
        case "GET", "/" | "/health", None:
            return 200, {"status": "ok", "try": "/v1/products"}
    return 404, {"error": "not found", "try": "/v1/products"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        if length > MOST_BODY_BYTES or "Transfer-Encoding" in self.headers:
            self.send_error(413, "The demo API takes bodies of a stated length, up to 1 MiB")
            return
        self.rfile.read(length)
        status, content = answer("GET" if self.command == "HEAD" else self.command, self.path.partition("?")[0])
        body = json.dumps(content).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = respond

    def log_message(self, format: str, *args: Any) -> None:
        """The dashboard is the place to see requests."""


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


def start() -> str:
    """Serves on loopback until the program ends, and returns its URL."""
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
