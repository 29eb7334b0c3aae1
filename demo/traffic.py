"""Customers of the demo API: two who behave, and four with a habit for the dashboard to expose."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException


@dataclass
class Call:
    site: str
    target: str
    pause_s: float
    method: str = "GET"


def storefront() -> Iterator[Call]:
    while True:
        yield Call("shop/catalog.ts:31", f"/v1/products?page={random.randint(1, 400)}", random.expovariate(4))
        if random.random() < 0.2:
            yield Call("shop/checkout.ts:118", "/v1/orders", random.expovariate(4), "POST")


def reporting() -> Iterator[Call]:
    for number in itertools.count(1):
        yield Call("finance/monthly.rb:12", f"/v1/reports/{number}", random.uniform(6, 12))


def runaway_loop() -> Iterator[Call]:
    """Ignores Retry-After, and rests only now and then."""
    while True:
        yield from itertools.repeat(Call("sync/orders.py:88", "/v1/orders/1042", 0.015), 800)
        yield Call("sync/main.py:20", "/v1/products", 25)


def polling() -> Iterator[Call]:
    return itertools.repeat(Call("ExportScreen.kt:57", "/v1/exports/77", 0.5))


def one_by_one() -> Iterator[Call]:
    while True:
        for number in random.sample(range(1, 9000), 70):
            yield Call("pricing/refresh.go:203", f"/v1/products/{number}", 0.03)
        yield Call("pricing/refresh.go:171", "/v1/products", 15)


def backfill() -> Iterator[Call]:
    """Stays inside its limits, and would fill the API if the gateway did not share its capacity."""
    while True:
        yield Call("images/backfill.rs:64", f"/v1/thumbnails/{random.randint(1, 9000)}", random.uniform(0, 0.1))


@dataclass
class Customer:
    name: str
    account: str
    tier: str
    calls: Callable[[], Iterator[Call]]
    threads: int = 1

    def start(self, address: str, key: str) -> None:
        """Calls the gateway until the program ends."""
        for _ in range(self.threads):
            threading.Thread(target=self._run, args=(address, key), daemon=True).start()

    def _run(self, address: str, key: str) -> None:
        for call in self.calls():
            headers = {"Authorization": f"Bearer {key}", "X-Call-Site": call.site, "User-Agent": self.name}
            # The gateway may be stopping.
            with contextlib.suppress(OSError, HTTPException), contextlib.closing(HTTPConnection(address)) as gateway:
                gateway.request(call.method, call.target, headers=headers)
                gateway.getresponse().read()
            time.sleep(call.pause_s)


CUSTOMERS = (
    Customer("storefront", "acme", "production", storefront),
    Customer("order-sync", "acme", "starter", runaway_loop, threads=3),
    Customer("mobile-app", "globex", "starter", polling),
    Customer("price-bot", "initech", "starter", one_by_one),
    Customer("finance", "initech", "production", reporting),
    Customer("backfill", "umbrella", "production", backfill, threads=32),
)
