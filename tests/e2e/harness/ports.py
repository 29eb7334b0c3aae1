"""Loopback ports that tests running side by side cannot take from each other."""

import collections
import contextlib
import random
import socket

# Below the range from which Linux picks the ports of outgoing connections.
PORTS = range(12000, 22000)

# More than any one test takes. Each claim holds a descriptor.
MOST_CLAIMS = 100

_random = random.SystemRandom()
_claims = collections.deque()


def free_port():
    """A port that nothing listens on, and that no other test is given while this one runs."""
    for port in _random.sample(PORTS, 200):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0weir-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            if len(_claims) > MOST_CLAIMS:
                _claims.popleft().close()
            return port
    raise RuntimeError(f"no free port in {PORTS}")


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False
