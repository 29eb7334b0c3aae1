"""Fixtures. Whatever one starts is stopped when the test ends, and a Weir process must then end cleanly."""

import contextlib
import gc
import itertools
import os
import threading
import time

import pytest

pytest.register_assert_rewrite("harness")

from harness import Connection, Gateway, Nginx, ScriptedUpstream, Upstream, WeirProcess  # noqa: E402
from harness import PATIENCE_S, Reply, free_port  # noqa: E402
from harness.browser import Browser  # noqa: E402
from harness.certificates import Certificate  # noqa: E402
from harness.clock import DAY, Clock  # noqa: E402
from harness.redis import Cluster, Redis, Relay, Sentinels  # noqa: E402

PROCESSES = pytest.StashKey[list]()

# Clang 14 guesses where a loaded library keeps its thread-local data, and a wrong guess crashes the leak check.
os.environ.setdefault("LSAN_OPTIONS", "intercept_tls_get_addr=0")


def pytest_collection_finish():
    """A full collection stops every upstream and relay of this process, so it is spared what has been imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def within_one_day():
    """No test begins just before midnight in UTC, when days, months and years end."""
    if (left_s := -time.time() % DAY) < PATIENCE_S:
        time.sleep(left_s + 1)


@pytest.fixture
def cleanup():
    """An ExitStack that unwinds when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(autouse=True)
def state_dir(tmp_path_factory, monkeypatch):
    """`weir fetch` and `weir pace` share budgets only within a test."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("WEIR_STATE_DIR", str(folder))
    return folder


@pytest.fixture
def make_upstream(cleanup):
    """make_upstream(handler=None, port=0, tls=None) starts another Upstream."""
    return lambda *args, **options: cleanup.enter_context(Upstream(*args, **options))


@pytest.fixture
def upstream(make_upstream):
    """The API behind `gateway`, unless its configuration names another."""
    return make_upstream()


@pytest.fixture
def held(upstream, cleanup):
    """The upstream answers once this event is set."""
    event = threading.Event()
    upstream.handler = lambda request: event.wait() and Reply(body="late")
    cleanup.callback(event.set)
    return event


@pytest.fixture
def scripted(cleanup):
    """scripted(script, ...) starts a ScriptedUpstream."""
    return lambda *scripts, **options: cleanup.enter_context(ScriptedUpstream(*scripts, **options))


@pytest.fixture
def connect(cleanup):
    """connect(server or port) opens a raw Connection."""
    return lambda to, **options: cleanup.enter_context(Connection.to(getattr(to, "port", to), **options))


@pytest.fixture
def supervise(request, cleanup):
    """supervise(process) stops a Process at the end, and shows its output if the test fails."""
    def adopt(process):
        request.node.stash.setdefault(PROCESSES, []).append(process)
        return cleanup.enter_context(process)
    return adopt


@pytest.fixture
def new_folder(tmp_path):
    """new_folder(name) makes an empty folder."""
    numbers = itertools.count(1)

    def make(name):
        folder = tmp_path / f"{name}-{next(numbers)}"
        folder.mkdir()
        return folder
    return make


def pytest_generate_tests(metafunc):
    """SHARED_STORE names the fixture that is the shared store: redis, redis_sentinel or redis_cluster."""
    both = metafunc.definition.get_closest_marker("both_stores")
    if both and "store" in metafunc.fixturenames and not metafunc.definition.get_closest_marker("embedded_only"):
        marks = [] if both.kwargs.get("always") else [pytest.mark.slow]
        shared = pytest.param(os.environ.get("SHARED_STORE", "redis"), marks=marks)
        metafunc.parametrize("store", ["embedded", shared], indirect=True)


@pytest.fixture
def store(request):
    """The shared store that `gateway` uses in a test marked both_stores, or None for the embedded one."""
    name = getattr(request, "param", "embedded")
    return None if name == "embedded" else request.getfixturevalue(name)


@pytest.fixture
def gateway(upstream, supervise, new_folder, store):
    """gateway(config=None, *flags, start=True, port=None, env=None) runs `weir serve`: see Gateway."""
    def make(config=None, *flags, start=True, **options):
        made = supervise(Gateway(new_folder("gateway"), upstream.url, config, flags, store=store, **options))
        return made.start() if start else made
    return make


@pytest.fixture
def spawn(supervise, new_folder):
    """spawn("pace", ..., port=None, env=None) runs any lasting Weir command."""
    return lambda *args, **options: supervise(WeirProcess(new_folder(args[0]), args, **options)).start()


@pytest.fixture
def pace(spawn, upstream):
    """pace(*flags, url=upstream.url) runs `weir pace`."""
    def start(*flags, url=upstream.url):
        port = free_port()
        return spawn("pace", "--upstream", url, "--listen", f"127.0.0.1:{port}", *flags, port=port)
    return start


@pytest.fixture
def nginx(supervise, new_folder):
    """nginx(server="", http="", listen="") runs a real nginx: see Nginx."""
    return lambda *args, **options: supervise(Nginx(new_folder("nginx"), *args, **options)).start()


@pytest.fixture
def certificate(new_folder):
    """certificate(name, ...) makes a Certificate, by default for localhost and 127.0.0.1."""
    return lambda *names: Certificate(new_folder("certificate"), *names)


@pytest.fixture
def secure_gateway(gateway, certificate):
    """secure_gateway(config=None) is a gateway that speaks TLS, with its `certificate` and an `https_url`."""
    def make(config=None, **options):
        port, own = free_port(), certificate()
        made = gateway({"listen": {"address": port, "tls": own.setting}, **(config or {})}, port=port, **options)
        made.certificate, made.https_url = own, f"https://localhost:{port}"
        return made
    return make


@pytest.fixture
def make_redis(supervise, new_folder):
    """make_redis(*lines, password=None, tls=None, env=None) starts another Redis."""
    return lambda *lines, **options: supervise(Redis(new_folder("redis"), *lines, **options)).start()


@pytest.fixture
def redis(make_redis):
    """A shared store: gateway({"store": redis.url})."""
    return make_redis()


@pytest.fixture
def make_relay(cleanup):
    """make_relay(redis, delay_s=0) starts a Relay: gateway({"store": relay.url})."""
    return lambda *args, **options: cleanup.enter_context(Relay(*args, **options))


@pytest.fixture
def make_clock(new_folder):
    """make_clock(offset=0) makes a Clock: gateway(env=clock.env)."""
    return lambda *args, **options: Clock(new_folder("clock"), *args, **options)


@pytest.fixture
def redis_sentinel(make_redis):
    return Sentinels(make_redis)


@pytest.fixture
def redis_cluster(make_redis):
    return Cluster(make_redis)


@pytest.fixture(scope="session")
def chromium():
    """One for all tests, which share a worker by the mark xdist_group("browser")."""
    with Browser() as browser:
        yield browser


@pytest.fixture
def page(chromium, gateway):
    """The browser, which must log no error. It leaves its page before the gateways stop."""
    chromium.start_afresh()
    yield chromium
    chromium.get("about:blank")
    assert chromium.console() == []


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        for process in item.stash.get(PROCESSES, []):
            report.sections.append((f"output of {process.folder.name}", process.log()[-8000:]))
