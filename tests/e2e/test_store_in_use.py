"""A command never succeeds on one kind of store while its gateway uses the other."""

from harness import run_weir, wait_until
from harness.fleet import shared


def refusal(gw, *args):
    """What a command says when it is given only the gateway's folder."""
    return run_weir(*args, "--data-dir", gw.data_dir, status=1).stderr


def test_the_folder_of_a_fleets_gateway_is_not_enough(gateway, redis, tmp_path):
    gw, file = gateway(start=False), tmp_path / "weir.backup"
    key = gw.create_key()
    gw.cli("backup", file)
    gw.configure(shared(redis))
    gw.cli("store", "copy")
    remedy = f"-c {gw.config_path}"
    assert remedy in refusal(gw, "key", "revoke", key.id)

    (gw.data_dir / "store-in-use").unlink(missing_ok=True)
    gw.start()
    for command in "key list", "account suspend acme", "ban add 192.0.2.1", "usage export", "audit":
        assert remedy in refusal(gw, *command.split())
    assert remedy in refusal(gw, "backup", file)
    gw.stop()
    assert remedy in refusal(gw, "restore", "--replace", file)

    other = tmp_path / "other.yaml"
    other.write_text(f"data_dir: {gw.data_dir}\n")
    assert remedy in run_weir("key", "list", "-c", other, status=1).stderr
    run_weir("restore", "--replace", file, "-c", other)
    assert key.id in run_weir("key", "list", "--data-dir", gw.data_dir).stdout


def test_a_gateway_can_leave_its_fleet_and_join_it_again(gateway, redis):
    gw = gateway(shared(redis))
    wait_until(lambda: gw.get("/_weir/readyz").status == 200, "the gateway to be ready")
    gw.configure({})
    assert "restart it first" in gw.cli("key", "create", status=1).stderr
    gw.stop()
    key = gw.create_key()
    assert gw.start().get(key=key).status == 200
    run_weir("key", "revoke", key.id, "--data-dir", gw.data_dir)
    assert gw.get(key=key).status == 401

    gw.configure(shared(redis))
    assert "stop it first" in gw.cli("key", "create", status=1).stderr
    gw.stop()
    assert gw.cli_json("key", "list") == []
