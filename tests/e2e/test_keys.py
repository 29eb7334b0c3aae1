"""A running gateway follows `weir key`."""

import socket

import pytest

from harness import run_weir, wait_until
from harness.fleet import shared
from harness.waiting import readable

pytestmark = pytest.mark.both_stores

TIERS = {"small": {"hour": {"sliding_window": "10/h"}}, "large": {"hour": {"sliding_window": "1000/h"}}}
CONFIG = {"auth": "required", "tiers": TIERS, "default_tier": "small"}


def look(gw, key):
    """The status that a key gets, without spending."""
    return gw.get("/free", key=key)


def budget(gw, key):
    headers = look(gw, key).headers
    return int(headers["X-RateLimit-Limit"]), int(headers["X-RateLimit-Remaining"])


def wait_for_status(gw, key, status):
    wait_until(lambda: look(gw, key).status == status, f"the key to get {status}")


@pytest.fixture
def gw(gateway):
    return gateway(CONFIG | {"routes": [{"match": "/free", "cost": 0}]})


@pytest.fixture
def key(gw):
    """A key that has spent 3 of its 10."""
    made = gw.create_key()
    wait_for_status(gw, made, 200)
    assert gw.statuses(3, key=made) == [200] * 3
    return made


@pytest.mark.both_stores(always=True)
def test_changed_limits_keep_what_was_spent_until_a_reset(gw, key):
    for words, expected in [(["update", "--tier", "large"], (1000, 997)),
                            (["update", "--limit", "hour=5/h"], (5, 2)),
                            (["reset"], (5, 5))]:
        gw.cli("key", *words, key.id)
        wait_until(lambda: budget(gw, key) == expected, f"the budget to be {expected}")


@pytest.mark.both_stores(always=True)
def test_a_reset_covers_the_combinations_that_include_the_key_and_no_others(gateway):
    limits = {"pair": {"sliding_window": "2/h", "per": ["header:X-User", "key"],
                       "ban": {"after": 1, "within": "1h", "for": "1h"}},
              "team": {"sliding_window": "100/h", "per": ["account", "ip"]}}
    gw = gateway(CONFIG | {"default_tier": "large", "limits": limits})
    key, other = gw.create_key(account="acme"), gw.create_key(account="acme")

    def statuses(count, secret, user):
        return [gw.get(key=secret, headers={"X-User": user}).status for _ in range(count)]

    assert statuses(3, other, "ann") == [200, 200, 429]
    for reset in (lambda: gw.cli("key", "reset", key.id), lambda: gw.admin.post(f"/v1/keys/{key.id}/reset")):
        assert statuses(3, key, "ann") + statuses(2, key, "bob") == [200, 200, 429, 200, 200]
        reset()
        assert key.id not in (bans := gw.cli("ban", "list").stdout) and other.id in bans
    assert statuses(1, key, "ann") == [200]
    gw.restart()
    assert '"team";r=88;' in gw.get(key=key, headers={"X-User": "ann"}).headers["RateLimit"]
    assert statuses(1, key, "ann") + statuses(1, other, "ann") == [429, 429]


@pytest.mark.both_stores(always=True)
def test_rotation_keeps_the_budget_and_the_old_secret_for_its_grace(gw, key):
    second = gw.cli("key", "rotate", key.id, "--grace", "1h").stdout.strip()
    wait_for_status(gw, second, 200)
    assert gw.get(key=key).status == 200
    assert budget(gw, second) == (10, 6)

    third = gw.cli_json("key", "rotate", key.id)["key"]
    wait_for_status(gw, key, 401)
    gw.restart()
    assert [look(gw, secret).status for secret in (key, second, third)] == [401, 401, 200]
    assert budget(gw, third) == (10, 6)


def test_revoked_expired_and_replaced_secrets_get_401_even_where_keys_are_optional(gateway):
    gw = gateway()
    revoked, replaced, expired = gw.create_key(), gw.create_key(), gw.create_key(expires="1s")
    gw.cli("key", "revoke", revoked.id)
    gw.cli("key", "rotate", replaced.id, "--grace", "1s")
    for secret in (revoked, replaced, expired):
        wait_for_status(gw, secret, 401)
        assert secret not in gw.log()


@pytest.mark.threads
def test_imported_keys_work_as_they_are(gw, upstream):
    gw.cli("key", "import", "-", input="key,tier,account\n" + "".join(f"sk_{n},large,a{n}\n" for n in range(3000)))
    wait_for_status(gw, "sk_2999", 200)
    assert budget(gw, "sk_7") == (1000, 1000)
    assert upstream.requests[-1].headers["X-Weir-Account"] == "a7"


def test_a_tier_cannot_be_dropped_while_keys_use_it(gw, key):
    fewer = CONFIG | {"tiers": {"large": TIERS["large"]}, "default_tier": "large"}
    gw.configure(fewer)
    message = 'tier "small" is not in the configuration, but 1 stored key still uses it'
    assert message in gw.cli("check", status=2).stderr
    assert message in gw.cli("reload", status=None).stderr
    gw.stop()
    assert message in run_weir("serve", "-c", gw.config_path, status=2).stderr
    gw.cli("key", "update", key.id, "--tier", "large")
    assert gw.start().get(key=key).headers["X-RateLimit-Limit"] == "1000"


@pytest.mark.threads
@pytest.mark.embedded_only
def test_the_admin_address_answers_while_a_command_waits_for_the_keys_to_be_read(gateway, redis, monkeypatch):
    gw = gateway(CONFIG | shared(redis))
    monkeypatch.chdir(gw.data_dir)  # a socket's path must be short
    with socket.socket(socket.AF_UNIX) as command:
        command.connect("control.sock")
        redis.pause()
        command.sendall(b"POST /keys HTTP/1.0\r\n\r\n")
        for _ in range(2):
            assert gw.admin.get("/healthz").status == 200
            assert not readable([command], 0.1)
        redis.resume()
        assert b" 200 " in command.recv(100)
