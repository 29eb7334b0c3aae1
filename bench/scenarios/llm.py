"""A language model's streams and prompts, metered by Weir and merely passed on by nginx."""

import contextlib
import json
import os
import socket
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from rig.bench import Bench, BenchError, Server
from rig.gateways import start_gateway
from rig.job import KEY_NUMBER, Job, request
from rig.table import Row

METERED = """llm: openai
prices: {big: {input: 2.50, output: 10}}
limits:
  tpm: {token_bucket: 100000M/min, counts: tokens, per: [key, "body:model"]}
  spend: {fixed_window: 1M/month, counts: money}
"""
# The name of a contender, its template, and its settings.
CONTENDERS = [("weir", "weir", METERED), ("nginx", "nginx-bare", "proxy_buffering off;"), ("unmetered", "weir", "")]

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
CHUNK = {"id": "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG", "object": "chat.completion.chunk", "created": 1741570283,
         "model": "big", "service_tier": "default", "system_fingerprint": "fp_fc9f1d7035"}


def chunk(**members: object) -> bytes:
    event = f"data: {json.dumps(CHUNK | members, separators=(',', ':'))}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def word(text: str) -> bytes:
    return chunk(choices=[{"index": 0, "delta": {"content": text}, "logprobs": None, "finish_reason": None}],
                 usage=None)


EVENT, LAST_EVENT = word(" word"), word(" last")


def prompt(size: int) -> bytes:
    line = 'Return "yes" if the function below, café_total(), can overflow.\n'
    body = json.dumps({"model": "big", "stream": True, "max_tokens": 2000,
                       "messages": [{"role": "user", "content": line * (size // len(line))}]})
    text = request("POST /v1/chat/completions", "Content-Type: application/json\r\n", body)
    return text.replace(KEY_NUMBER, "0" * len(KEY_NUMBER), 1).encode()


def read_until(connection: socket.socket, sign: bytes) -> None:
    seen = b""
    while sign not in seen:
        piece = connection.recv(1 << 18)
        if not piece:
            raise BenchError(f"a stream ended early: {seen[-300:]!r}")
        seen = seen[-len(sign):] + piece


class Streams(contextlib.ExitStack):
    """A gateway, with this process as both its clients and its upstream."""

    def __init__(self, bench: Bench, template: str, settings: str, count: int) -> None:
        super().__init__()
        self.listener = self.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
        self.listener.settimeout(60)
        job = replace(Job(), keys=1, connections=count, settings=settings)
        self.server = start_gateway(bench, template, job, Server(os.getpid(), self.listener.getsockname()[1]))
        self.pairs: list[tuple[socket.socket, socket.socket]] = []

    def ask(self, message: bytes) -> socket.socket:
        client = self.enter_context(socket.create_connection(("127.0.0.1", self.server.port), timeout=60))
        client.sendall(message)
        return client

    def answer(self) -> socket.socket:
        origin = self.enter_context(self.listener.accept()[0])
        origin.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        origin.settimeout(60)
        read_until(origin, b'"}]}')
        origin.sendall(HEAD + EVENT)
        return origin

    def open(self, count: int) -> None:
        for _ in range(count):
            client = self.ask(prompt(2000))
            self.pairs.append((self.answer(), client))
            read_until(client, b'" word"')


def cost_of_events(streams: Streams, together: int, turns: int) -> dict[str, float]:
    """Each stream in turn is sent so many events, and then all are read."""
    before = streams.server.cpu_seconds()
    for _ in range(turns):
        for origin, _ in streams.pairs:
            origin.sendall(EVENT * (together - 1) + LAST_EVENT)
        for _, client in streams.pairs:
            read_until(client, b'" last"')
    return {"CPU us for each": (streams.server.cpu_seconds() - before) * 1e6 / (turns * together * len(streams.pairs))}


def delay_of_event(streams: Streams) -> dict[str, float]:
    delays = []
    for origin, client in streams.pairs * 10:
        began = time.perf_counter()
        origin.sendall(LAST_EVENT)
        read_until(client, b'" last"')
        delays.append(time.perf_counter() - began)
    return {"median delay, us": statistics.median(delays) * 1e6}


def bytes_for_each(bench: Bench, template: str, settings: str) -> float:
    resident = []
    for count in (1, 2001):  # nginx sets its connections aside at start
        with bench.part() as part, Streams(part, template, settings, count) as streams:
            streams.open(count)
            resident.append(streams.server.resident_bytes())
    return (resident[1] - resident[0]) / 2000


def large_prompts(bench: Bench) -> list[Row]:
    count, message = 100, prompt(10_000_000)
    with bench.part() as part, Streams(part, "weir", METERED, count) as streams, ThreadPoolExecutor(2 * count) as pool:
        calls = [pool.submit(lambda: read_until(streams.ask(message), b'" word"')) for _ in range(count)]
        answers = [pool.submit(streams.answer) for _ in range(count)]
        for call, answer in zip(calls, answers):
            answer.result()
            call.result()
        status = (streams.server.processes()[0] / "status").read_text()
        figures = {"peak resident MB": int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6,
                   "CPU ms for each": streams.server.cpu_seconds() * 1000 / count}
    return [Row("100 prompts of 10 MB at once", measure, {"weir": [figure]}) for measure, figure in figures.items()]


def run(bench: Bench) -> list[Row]:
    contenders = [each for each in CONTENDERS if each[0] in (bench.options.only or each)]
    bench.callback(os.sched_setaffinity, 0, bench.cpus)
    os.sched_setaffinity(0, bench.load_cpus)
    opened = {name: bench.enter_context(Streams(bench, template, settings, 200))
              for name, template, settings in contenders}
    for streams in opened.values():
        streams.open(200)
    cases: dict[str, Callable[[Streams], dict[str, float]]] = {
        "A streamed event": partial(cost_of_events, together=1, turns=100),
        "A streamed event, 10 to a packet": partial(cost_of_events, together=10, turns=30),
        "An event on an idle gateway": delay_of_event,
    }
    rows = [row for case, measure in cases.items()
            for row in bench.interleave(case, {name: partial(measure, streams) for name, streams in opened.items()})]
    memory = {name: [bytes_for_each(bench, template, settings)] for name, template, settings in contenders}
    return [*rows, Row("2,000 open streams", "bytes for each", memory), *large_prompts(bench)]
