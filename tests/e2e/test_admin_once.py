"""The admin API imports keys, and runs a change with an Idempotency-Key once."""

import socket

import pytest

from harness import in_parallel, wait_until
from harness.described import described, issue
from harness.fleet import shared

ONCE = {"Idempotency-Key": "signup-42"}


def count_keys(gw):
    return len(gw.admin.get("/v1/keys").json()["keys"])


@pytest.mark.both_stores
def test_an_import_is_in_force_when_it_is_answered(gateway):
    gw = gateway({"auth": "required"})
    csv = "key,account,scopes\n" + "".join(f"sk_live_{n:020},acme,read\n" for n in range(3000))
    imported = described(gw.admin, "/v1/keys/import", "POST", 201, body=csv, headers=ONCE)
    assert imported["imported"] == len(imported["ids"]) == 3000
    assert gw.get("/_weir/usage", key=f"sk_live_{2999:020}").json()["key"]["id"] == imported["ids"][-1]
    assert described(gw.admin, "/v1/keys/import", "POST", 201, body=csv, headers=ONCE) == imported
    refusal = described(gw.admin, "/v1/keys/import", "POST", 409, body=csv)
    assert "body:2: the key is already stored" in refusal["detail"]


def test_a_mistaken_import_adds_nothing_and_quotes_nothing(gateway):
    gw = gateway()
    for csv, cause in [("key,tier\nsk_live_first,\nsk_live_second,huge\n", "body:3"), ("", "no header row"),
                       ("key,plan\nsk_live_first,a\n", "skip_unknown_columns")]:
        detail = described(gw.admin, "/v1/keys/import", "POST", 400, body=csv)["detail"]
        assert cause in detail and "sk_live" not in detail
    assert count_keys(gw) == 0
    described(gw.admin, "/v1/keys/import?skip_unknown_columns=yes", "POST", 400, body=csv)
    described(gw.admin, "/v1/keys/import?skip_unknown_columns=true", "POST", 201, body=csv)


@pytest.mark.both_stores
def test_a_repeat_gets_the_same_key_whose_secret_is_never_stored(gateway):
    gw = gateway()
    described(gw.admin, "/v1/keys", "POST", 400, json={"tier": "huge"}, headers=ONCE)
    answers = in_parallel(8, lambda _: gw.admin.post("/v1/keys", json={"name": "ci"}, headers=ONCE))
    assert {answer.status for answer in answers} <= {201, 409} and count_keys(gw) == 1
    made = next(answer.json() for answer in answers if answer.status == 201)
    repeat = gw.admin.post("/v1/keys", json={"name": "ci"}, headers=ONCE)
    assert (repeat.status, repeat.json(), repeat.headers["Idempotent-Replayed"]) == (201, made, "true")
    described(gw.admin, "/v1/keys", "POST", 422, json={"name": "other"}, headers=ONCE)
    described(gw.admin, "/v1/keys", "POST", 400, headers={"Idempotency-Key": 256 * "a"})

    secret = made.pop("key")
    assert not any(secret[5:].encode() in file.read_bytes() for file in gw.data_dir.iterdir() if file.is_file())
    assert described(gw.restart().admin, "/v1/keys", "POST", 201, json={"name": "ci"}, headers=ONCE) == made
    assert count_keys(gw) == 1


@pytest.mark.both_stores
def test_a_change_whose_client_has_left_is_made_once(gateway):
    gw = gateway()
    with socket.create_connection(("127.0.0.1", gw.admin_port)) as hasty:
        hasty.sendall(gw.admin.encode("POST", "/v1/keys", headers=ONCE))
    made = wait_until(lambda: gw.admin.post("/v1/keys", headers=ONCE).json().get("key"), "the first to end")
    assert gw.get("/_weir/usage", key=made).status == 200 and count_keys(gw) == 1


def test_a_repeated_rotation_or_reset_changes_nothing(gateway):
    gw = gateway({"auth": "required", "tiers": {"tiny": {"hour": {"sliding_window": "1/h"}}}})
    path = f"/v1/keys/{issue(gw).id}"
    secret, again = (described(gw.admin, f"{path}/rotate", "POST", headers=ONCE)["key"] for _ in range(2))
    assert again == secret
    for status in (200, 429):
        described(gw.admin, f"{path}/reset", "POST", headers={"Idempotency-Key": "refill"})
        assert gw.get(key=secret).status == status


def test_another_gateway_knows_the_repeat_and_not_the_secret(gateway, redis):
    first, second = gateway(shared(redis)), gateway(shared(redis))
    made = described(first.admin, "/v1/keys", "POST", 201, headers=ONCE)
    secret = made.pop("key")
    assert described(second.admin, "/v1/keys", "POST", 201, headers=ONCE) == made and count_keys(second) == 1
    redis.call("CONFIG", "SET", "rdbcompression", "no")
    redis.call("SAVE")
    stored = (redis.folder / "dump.rdb").read_bytes()
    assert made["id"].encode() in stored and secret[5:].encode() not in stored
