"""Shared stores of a test's own: one server, a primary with a replica and sentinels, or a cluster.

REDIS_SERVER names the program, such as valkey-server.
"""

import os
import signal
import socket
from collections import deque
from contextlib import suppress
from time import monotonic, sleep

from .ports import free_port
from .process import Process
from .server import ThreadedServer
from .waiting import PATIENCE_S, readable, wait_until

PROGRAM = os.environ.get("REDIS_SERVER", "redis-server")
SLOTS = 16384
# A store.timeout under which an overloaded machine does not look like an outage.
PATIENT_TIMEOUT = "10s"


class RedisError(Exception):
    pass


def _encode(words):
    words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


def _read_reply(stream):
    line = stream.readline()
    kind, rest = line[:1], line[1:-2]
    if kind in (b"-", b""):
        raise RedisError(rest.decode())
    if kind == b"+":
        return rest
    if kind == b":":
        return int(rest)
    if int(rest) < 0:
        return None
    return stream.read(int(rest) + 2)[:-2] if kind == b"$" else [_read_reply(stream) for _ in range(int(rest))]


class Redis(Process):
    """One server. `lines` go in its configuration file. With a Certificate as `tls` it speaks only TLS."""

    def __init__(self, folder, *lines, password=None, tls=None, flags=(), env=None):
        port = free_port()
        self.password, self.tls = password, tls
        settings = ["bind 127.0.0.1", 'save ""', "appendonly yes", "appendfsync no",
                    "repl-diskless-sync-delay 0", f"port {0 if tls else port}"]
        if tls:
            settings += [f"tls-port {port}", f"tls-cert-file {tls.cert}", f"tls-key-file {tls.key}",
                         "tls-auth-clients no"]
        if password:
            settings.append(f"requirepass {password}")
        (folder / "redis.conf").write_text("\n".join([*settings, *lines, ""]))
        super().__init__(folder, [PROGRAM, folder / "redis.conf", *flags], port, env)

    @property
    def url(self):
        return f"redis{'s' if self.tls else ''}://{f':{self.password}@' if self.password else ''}{self.address}"

    def call(self, *words):
        """Runs one command. Strings come back as bytes, and an error as a RedisError."""
        sock = socket.create_connection(("127.0.0.1", self.port), PATIENCE_S)
        if self.tls:
            sock = self.tls.client().wrap_socket(sock, server_hostname="localhost")
        with sock, sock.makefile("rb") as stream:
            if self.password:
                sock.sendall(_encode(["AUTH", self.password]))
                _read_reply(stream)
            sock.sendall(_encode(words))
            return _read_reply(stream)

    def info(self, name):
        """One field of INFO, as text."""
        lines = self.call("INFO", "everything").decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line).get(name)

    def stop(self):
        """Its handler of SIGTERM reads the clock, which under libfaketime can deadlock. SHUTDOWN does the same work."""
        if "LD_PRELOAD" not in self.env or not self.is_running():
            return super().stop()
        self.resume()
        with suppress(RedisError, OSError):
            self.call("SHUTDOWN")
        return self.wait()

    def pause(self):
        """It goes on accepting connections, and answers nothing."""
        self.signal(signal.SIGSTOP)

    def resume(self):
        self.signal(signal.SIGCONT)

    def wait_for_replica(self):
        """Until a replica has everything written so far."""
        offset = int(self.info("master_repl_offset"))

        def caught_up():
            replica = dict(pair.split("=") for pair in (self.info("slave0") or "state=absent").split(","))
            return replica["state"] == "online" and int(replica["offset"]) >= offset
        wait_until(caught_up, "the replica to catch up")


class Relay(ThreadedServer):
    """Stands in front of a Redis, so that a test can delay or lose what passes.

    Each answer is held for `delay_s`. While `cut` is true nothing passes either way, as in a partition.
    before_answer() is called when the store has run a command, and before its sender can know.
    """

    def __init__(self, redis, delay_s=0):
        self._redis = redis
        self._cue = None
        self.delay_s, self.cut, self.muted = delay_s, False, False
        self.before_answer = lambda: None
        super().__init__()
        self.url = f"redis://{self.address}"

    def mute_from(self, cue):
        """The next command that holds these bytes runs, but nothing more comes back on its connection."""
        self._cue = cue

    def serve(self, connection, _number):
        client, muted, held = connection.socket, False, deque()
        with socket.create_connection(("127.0.0.1", self._redis.port)) as store:
            for sock in (client, store):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                ready = readable([client, store], max(held[0][0] - monotonic(), 0) if held else None)
                while self.cut:
                    sleep(0.01)
                for sock in ready:
                    if not (data := sock.recv(1 << 16)):
                        return
                    if sock is client and self._cue and self._cue in data:
                        self._cue, muted, self.muted = None, True, True
                    if sock is client:
                        store.sendall(data)
                    elif not muted:
                        self.before_answer()
                        held.append((monotonic() + self.delay_s, data))
                while held and held[0][0] <= monotonic():
                    client.sendall(held.popleft()[1])

    def stop(self):
        self.cut = False
        super().stop()


class Sentinels:
    """A `primary`, its `replica`, and `sentinels` that know them as "main". start(*lines) makes a Redis."""

    def __init__(self, start, count=1):
        self.primary = start()
        self.replica = start(f"replicaof 127.0.0.1 {self.primary.port}")
        self.primary.wait_for_replica()
        self.sentinels = [start(f"sentinel monitor main 127.0.0.1 {self.primary.port} {count // 2 + 1}",
                                "sentinel down-after-milliseconds main 1000", "sentinel failover-timeout main 3000",
                                flags=["--sentinel"]) for _ in range(count)]
        self.url = f"redis+sentinel://{','.join(sentinel.address for sentinel in self.sentinels)}/main"

    def call(self, *words):
        return self.primary.call(*words)

    def kill_primary(self):
        """Kills it, and waits until the replica has taken its place."""
        self._replace_primary(self.primary.kill)

    def fail_over(self):
        """Has the replica promoted while the primary lives."""
        self._replace_primary(lambda: self.sentinels[0].call("SENTINEL", "FAILOVER", "main"))

    def _replace_primary(self, cause):
        def ask(question):
            return self.sentinels[0].call("SENTINEL", question, "main")
        wait_until(lambda: any(b"ok" in replica for replica in ask("REPLICAS")), "the sentinel to see the replica")
        self.primary.wait_for_replica()
        cause()
        wait_until(lambda: int(ask("GET-MASTER-ADDR-BY-NAME")[1]) == self.replica.port, "the failover")
        self.primary, self.replica = self.replica, self.primary


class Cluster:
    """Three primaries, its `nodes`. start(*lines) makes a Redis."""

    def __init__(self, start):
        self._start = start
        self.nodes = [self._new_node() for _ in range(3)]
        for number, node in enumerate(self.nodes):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            node.call("CLUSTER", "ADDSLOTSRANGE", SLOTS * number // 3, SLOTS * (number + 1) // 3 - 1)
        for number, node in enumerate(self.nodes):
            self._introduce(node, self.nodes[:number])
        self._wait_until_whole()
        self.url = f"redis+cluster://{self.nodes[0].address},{self.nodes[1].address}"

    def _new_node(self):
        bus_port = free_port()
        node = self._start("cluster-enabled yes", f"cluster-port {bus_port}", "cluster-node-timeout 2000")
        node.bus_port, node.id = bus_port, node.call("CLUSTER", "MYID")
        return node

    @staticmethod
    def _introduce(node, others):
        for other in others:
            node.call("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)

    def _wait_until_whole(self):
        wait_until(lambda: all(b"cluster_state:ok" in node.call("CLUSTER", "INFO") for node in self.nodes),
                   "the cluster to be whole")

    def slot(self, key):
        return self.nodes[0].call("CLUSTER", "KEYSLOT", key)

    def owner(self, slot):
        port = next(primary[1] for first, last, primary, *_ in self.nodes[0].call("CLUSTER", "SLOTS")
                    if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def keys(self, pattern="*"):
        return [key for node in self.nodes for key in node.call("KEYS", pattern)]

    def move_slot(self, slot, midway=lambda: None):
        """Moves a slot to the next node. midway() runs when its keys have gone, and before its owner changes."""
        source = self.owner(slot)
        target = self.nodes[(self.nodes.index(source) + 1) % len(self.nodes)]
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 1000 * PATIENCE_S, "KEYS", *keys)
        midway()
        for node in sorted(self.nodes, key=lambda node: node is not target):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", target.id)

    def kill_primary(self, slot):
        """Gives the slot's owner a replica, kills the owner, and waits until the replica has taken its place."""
        primary, replica = self.owner(slot), self._new_node()
        self._introduce(replica, self.nodes)
        wait_until(lambda: primary.id in replica.call("CLUSTER", "NODES"), "the replica to meet its primary")
        replica.call("CLUSTER", "REPLICATE", primary.id)
        wait_until(lambda: all(b"slave " + primary.id in node.call("CLUSTER", "NODES") for node in self.nodes),
                   "every node to know the replica")
        primary.wait_for_replica()
        primary.kill()
        self.nodes[self.nodes.index(primary)] = replica
        wait_until(lambda: replica.info("role") == "master", "the failover")
        self._wait_until_whole()
