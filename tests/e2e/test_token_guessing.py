"""The admin token and the decisions token cannot be guessed, and guessing locks nobody out."""

import contextlib

import pytest

from harness import Client, free_port, in_parallel

SHORT_TOKEN = "Zq3-x8Lw0vTn5Ke7"


@pytest.mark.parametrize("setting", ["admin_token", "decisions_token"])
@pytest.mark.parametrize("token", ["a", SHORT_TOKEN[:-1], "ab" * 16])
def test_a_weak_token_is_a_mistake(gateway, setting, token):
    said = gateway({setting: token}, start=False).cli("check", status=2).stderr
    assert "easy to guess" in said and (len(token) == 1 or token not in said)


def test_a_weak_token_in_the_file_opens_nothing(gateway):
    gw = gateway()
    (gw.data_dir / "admin.token").write_text("a\n")
    gw.reload()
    assert gw.admin.get("/v1/status").status == 503
    gw.wait_for_log("admin.token is easy to guess")


@pytest.fixture(params=["admin_token", "decisions_token"])
def guarded(request, gateway):
    """guarded(token) gives a gateway, a client of the listener that wants the token, and a request to make."""
    def make(token):
        port = free_port()
        gw = gateway({request.param: token, "decisions": f"127.0.0.1:{port}"})
        gw.wait_for_port(port)
        if request.param == "admin_token":
            return gw, Client(gw.admin_port), {"method": "GET", "target": "/v1/status"}
        return gw, Client(port), {"method": "POST", "target": "/v1/decide", "json": {"subject": "a"}}
    return make


def test_guesses_are_limited_and_logged_and_the_right_token_still_passes(guarded):
    gw, client, ask = guarded(SHORT_TOKEN)
    assert [client.request(**ask).status for _ in range(40)] == [401] * 40
    assert [client.request(**ask, key=f"guess-{n}").status for n in range(30)] == [401] * 30
    assert 429 in in_parallel(40, lambda n: client.request(**ask, key=f"guess-{n}").status, threads=40)
    assert client.request(**ask, key=SHORT_TOKEN).status == 200
    gw.wait_for_log("too many wrong guesses")
    assert "127.0.0.1" in gw.log() and "guess-" not in gw.log()


@pytest.mark.parametrize("token, guesses, refused",
                         [(SHORT_TOKEN, 200, False), (SHORT_TOKEN, 700, True), (SHORT_TOKEN * 2, 700, False)])
def test_only_a_vast_flood_keeps_out_a_token_that_could_be_guessed(guarded, connect, token, guesses, refused):
    _, client, ask = guarded(token)

    def amid_guesses():
        with contextlib.ExitStack() as stack:
            flood = [stack.enter_context(connect(client)) for _ in range(guesses + 1)]
            for number, connection in enumerate(flood):
                connection.send(client.encode(**ask, key=token if number == guesses else f"guess-{number}"))
            return flood[-1].read_response().status

    assert (429 in (amid_guesses() for _ in range(5 if refused else 1))) == refused
    assert client.request(**ask, key=token, source="127.0.0.2").status == 200
