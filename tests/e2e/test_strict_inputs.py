"""No endpoint ignores a parameter or a field: an answer to another question would pass for the one asked."""

from harness import Client, free_port


def operations(gw, key):
    for path, methods in gw.admin.get("/openapi.json").json()["paths"].items():
        for method in methods:
            if path.startswith("/v1/") and method != "parameters":
                yield method.upper(), path.replace("{id}", key.id).replace("{subject}", "ip:192.0.2.1")


def test_every_operation_refuses_what_it_does_not_take_and_changes_nothing(gateway):
    gw = gateway({"auth": "required"})
    key = gw.issue_key()
    before = gw.admin.get("/v1/keys").json()
    found = list(operations(gw, key))
    assert len(found) >= 15
    for method, path in found:
        body = {"body": "key,dry_run\nsk_00000001,1\n"} if path == "/v1/keys/import" else {"json": {"dry_run": True}}
        for answer in gw.admin.request(method, path + "?dry_run=1"), gw.admin.request(method, path, **body):
            assert answer.status == 400, (method, path)
            assert "dry_run" in answer.json()["detail"] or path.endswith(("rotate", "import"))
    assert gw.admin.get("/v1/keys").json() == before
    assert gw.admin.post(f"/v1/keys/{key.id}/reset", json={}).status == 200
    assert gw.admin.post("/v1/reload?", json={}).status == 200


def test_a_parameter_is_spelt_exactly_and_given_once_with_a_value(gateway):
    admin = gateway().admin
    for target, cause in {"/v1/usage?account=acme": '"account" is not', "/v1/usage?caller=": "is empty",
                          "/v1/usage?caller": "is empty", "/v1/usage?range=1h&r%61nge=7d": "is repeated",
                          "/v1/usage?range=1h&from=5": "give one", "/v1/keys?account=": "is empty",
                          "/v1/keys?Account=a": '"Account" is not', "/v1/keys?account[]=a": "is not",
                          "/v1/keys?=a": '"" is not', "/v1/keys?tier=a&tier=b": "is repeated",
                          "/v1/keys?%ff%00=1": "%FF", "/metrics?%ff=1": "takes none"}.items():
        answer = admin.get(target)
        assert answer.status == 400 and cause in answer.json()["detail"], target
    assert admin.get("/v1/usage?&r%61nge=15m&").status == 200


def test_a_holder_may_add_only_its_key_to_the_range(gateway):
    gw = gateway({"key_from": ["query:api_key"]})
    key = gw.issue_key()
    assert gw.get(f"/_weir/usage?api_key={key}&range=15m").status == 200
    assert gw.get(f"/_weir/usage?api_key={key}&account=acme").status == 400


def test_a_question_is_not_asked_in_the_query(gateway):
    asker = Client(free_port())
    gateway({"decisions": asker.address}).wait_for_port(asker.port)
    assert asker.post("/v1/decide?cost=5", json={"subject": "ann"}).status == 400
    assert asker.post("/v1/decide", json={"subject": "ann", "cost": 0}).json()["remaining"] == 100
