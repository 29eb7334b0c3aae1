"""Calls the service's default ports with the key in its argument, and never tries a request again.

It stops when its input ends, or at its limits, and prints how often each kind of client had each outcome.
"""

import http.client
import json
import sys
import threading
import time
from collections import Counter

MOST_REQUESTS, MOST_SECONDS = 50000, 600

# The port, the path, whether it keeps its connection, and its pause between requests.
CLIENTS = {
    "new connections": (8080, "/", False, 0.005),
    "keep-alive": (8080, "/", True, 0.005),
    "keep-alive with pauses": (8080, "/", True, 0.3),
    "slow answers": (8080, "/cgi-bin/slow", True, 0),
    "admin": (8081, "/healthz", False, 0.02),
}
outcomes, done = [], threading.Event()


def call(name, port, path, keeps, pause):
    connection, end = http.client.HTTPConnection("127.0.0.1", port, timeout=30), time.monotonic() + MOST_SECONDS
    for _ in range(MOST_REQUESTS):
        try:
            connection.request("GET", path, headers={"X-API-Key": sys.argv[1]})
            response = connection.getresponse()
            response.read()
            outcomes.append(f"{name}: {response.status}")
        except (OSError, http.client.HTTPException) as error:
            outcomes.append(f"{name}: {error!r}")
            connection.close()
        if not keeps:
            connection.close()
        if done.wait(pause) or time.monotonic() > end:
            return


threads = [threading.Thread(target=call, args=(name, *client)) for name, client in CLIENTS.items()]
for thread in threads:
    thread.start()
print("started", flush=True)
sys.stdin.read()
done.set()
for thread in threads:
    thread.join()
print(json.dumps(Counter(outcomes)))
