"""A gateway of a fleet lists and searches keys from its own copy, which is never behind."""

from harness.described import described, issue
from harness.fleet import shared


def test_a_key_is_listed_everywhere_as_soon_as_it_is_made(gateway, redis):
    first, second = (gateway(shared(redis)) for _ in range(2))
    ids = []
    for number in range(5):
        ids.insert(0, issue(first, name=f"Ромашка {number}").id)
        if number % 2:
            page = described(second.admin, "/v1/key-search", "POST", json={"search": "ромашка"})
        else:
            page = described(second.admin, "/v1/keys")
        assert [key["id"] for key in page["keys"]] == ids

    pages = [described(second.admin, "/v1/keys?limit=2")]
    while pages[-1]["next"]:
        pages.append(described(first.admin, f"/v1/keys?limit=2&cursor={pages[-1]['next']}"))
    assert [key["id"] for page in pages for key in page["keys"]] == ids
