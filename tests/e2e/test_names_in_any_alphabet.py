"""Keys are found, and names are shown whole, in any alphabet."""

import random
import string

import pytest

from harness.described import described, issue, wait_until_counted

OVERRIDE = "\u202e"


def search(gw, answer=200, **body):
    return described(gw.admin, "/v1/key-search", "POST", answer, json=body)


def names(page):
    return [key["name"] for key in page["keys"]]


def import_keys(gw, rows):
    (gw.folder / "keys.csv").write_text("\n".join(["key,name", *rows]))
    gw.cli("key", "import", gw.folder / "keys.csv")


def site(text):
    return {"X-Call-Site": text}


def call_sites(gw, requests):
    wait_until_counted(gw, requests)
    return {item["name"] for item in described(gw.admin, "/v1/usage")["call_sites"]["items"]}


@pytest.mark.both_stores
def test_search_ignores_letter_case(gateway):
    typed = {"ООО Ромашка": "рОМАШКА", "Émile": "émile", "ΟΔΥΣΣΕΥΣ": "οδυσσευς", "Hauptstraße": "STRASSE",
             "GROSSMANN": "groß", "İzmir Işık": "izmir ışık", "Երևան Հայ": "հայ", "𐐀𐐁": "𐐨𐐩", "東京支店": "京支",
             "Ⱥrea": "ⱥ", "x" * 70 + "Я": "X" * 70 + "я"}
    gw = gateway()
    for name in typed:
        issue(gw, name=name)
    assert {name: [key["name"] for key in gw.cli_json("key", "list", "--search", typed[name])]
            for name in ["ООО Ромашка", "Émile"]} == {"ООО Ромашка": ["ООО Ромашка"], "Émile": ["Émile"]}
    assert {name: names(search(gw, search=text)) for name, text in typed.items()} == {name: [name] for name in typed}
    for text in "акшамор", "x" * 70 + "ю", "я" * 500:
        assert names(search(gw, search=text)) == []
    key = issue(gw, name="other", account="Žluťoučký")
    for text in "ŽLUŤ", key.id.upper(), key.id[-12:], key.id[4:14], key.id[2:], key.id[1:12], key.id[:12]:
        assert names(search(gw, search=text)) == ["other"]
    for text in key.id + "0", "k_" + key.id[4:], "k" + key.id[2:]:
        assert names(search(gw, search=text)) == []
    assert search(gw, search="K")["matches"] == search(gw, search="k_")["matches"] == len(typed) + 1


def test_matches_are_counted_beyond_the_page(gateway):
    gw = gateway()
    import_keys(gw, [f"secret-{number},{'rare' if number % 100 == 0 else 'usual'}" for number in range(10_001)])

    def counted(**body):
        page = search(gw, limit=50, **body)
        return len(page["keys"]), page["matches"], page["more_match"]

    assert counted(search="rare") == (50, 101, False)
    assert counted(search="rare", cursor=search(gw, search="rare", limit=60)["next"]) == (41, 41, False)
    assert counted(search="rare", status="revoked") == (0, 0, False)
    assert counted(status="active") == (50, 10_000, True)
    for body in {"serach": "rare"}, {"search": 1}, {"limit": -1}, {"status": "gone"}:
        search(gw, 400, **body)


def test_a_secret_finds_its_key(gateway):
    gw = gateway()
    import_keys(gw, ["open-sesame,imported"])
    made = issue(gw, name="made")
    described(gw.admin, f"/v1/keys/{made.id}/rotate", "POST")
    for secret, name in (" open-sesame ", "imported"), (made, "made"):
        page = search(gw, search=secret)
        assert (names(page), page["by_secret"]) == ([name], True)
    assert names(search(gw, search="open-sesam")) == []


def test_names_in_code_are_not_taken_for_secrets(gateway):
    gw = gateway()
    sites = {"S3ToBigQueryExportJobV2.py:10", "EC2ToS3BackupJobV2Handler.java:7", "Migration20240101AddUsersTable.cs:1",
             "X509CertificateSHA256Validator.kt:3", "ISO8601DateTimeFormatter.swift:9", "K8sPodToS3LogSyncJobV3.go:4",
             "AWSS3ToGCSTransferOperator.py:88", "base64ToUtf8ConverterV2.ts:2"}
    for name in sites:
        gw.get(headers=site(name))
    assert call_sites(gw, len(sites)) == sites


def test_random_tokens_are_still_hidden(gateway):
    gw, chance = gateway(), random.Random(1)
    for alphabet in string.ascii_letters + string.digits, "0123456789abcdef", string.ascii_uppercase + string.digits:
        for _ in range(50):
            gw.get(headers=site("".join(chance.choices(alphabet, k=32)) + ".py:10"))
    assert call_sites(gw, 150) == {"*" * 32 + ".py:10"}


def test_a_long_name_is_cut_between_characters(gateway):
    gw = gateway()
    for name in "я" * 200, "/" + "語" * 100, "🙂" * 70:
        gw.get(headers=site(name))
    assert call_sites(gw, 3) == {"я" * 127, "/" + "語" * 84, "🙂" * 63}


def test_no_command_prints_an_override_of_direction(gateway):
    gw = gateway()
    key = issue(gw, name=f"{OVERRIDE}gnp.exe", account=OVERRIDE * 66)
    gw.get(key=key, headers=site(f"{OVERRIDE}yp.boj"))
    wait_until_counted(gw, 1)
    for command in ("key", "list"), ("key", "show", key.id), ("top", "--once"), ("top", "--once", key.id):
        printed = gw.cli(*command).stdout
        assert OVERRIDE not in printed and "%E2%80%AEgnp.exe" in printed, command
