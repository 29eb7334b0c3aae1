"""The pages lead where they say, leave nothing of the program out, and name nothing that it lacks."""

import json
import re
import sys

import pytest

from harness import ROOT, WEIR
from harness.pages import PAGES, prose

sys.path.append(str(ROOT / "packaging/manual"))
from help_tree import read_command  # noqa: E402


def text_of(name):
    return (ROOT / "docs" / name).read_text()


def missing(names, text):
    assert names
    return sorted(name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))


def code_in(text):
    return "\n".join(re.findall(r"`+([^`]+)`+", text))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page):
    """The (file, anchor) of each relative link."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert [(path.name, anchor) for path, anchor in links(page)
            if not path.exists() or anchor and anchor not in anchors(path)] == []


def test_the_readme_leads_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {path for path, _ in links(readme)} == {readme}


def test_every_setting_is_in_the_reference():
    source = "".join(path.read_text() for path in (ROOT / "src/config").iterdir())
    settings = set(re.findall(r'(?:SETTING|RANGED)\("(\w+)"', source))
    assert missing(settings, code_in(text_of("configuration.md"))) == []


def test_commands_and_flags_are_all_documented_and_all_real():
    root, texts = read_command(str(WEIR), []), [page.read_text() for page in PAGES]
    for command in root.children:
        about = "".join(text for text in texts if f"weir {command.words[0]}" in text)
        for it in command.walk():
            assert not missing(it.words, code_in(about))
            assert [option.names for option in it.options
                    if "--help" not in option.names and missing(option.names, about) == sorted(option.names)] == []

    flags = {command.words[0]: {name for it in command.walk() for option in it.options for name in option.names}
             for command in root.children}
    for page in PAGES:
        for name, rest in re.findall(r"(?:`|-u weir )weir ([a-z]+)([^`\n]*)", page.read_text()):
            assert set(re.findall(r" (--?[a-zA-Z][\w-]*)", rest)) <= flags[name], f"{page.name}: weir {name}{rest}"


def test_every_operation_of_the_admin_api_is_listed():
    paths = json.loads((ROOT / "src/admin/openapi.json").read_text())["paths"]
    operations = [f"{method.upper()} {path}" for path, methods in paths.items() if path.startswith("/v1/")
                  for method in methods if method != "parameters"]
    assert missing(operations, text_of("admin-api.md")) == []


def test_every_metric_and_every_file_is_listed(gateway):
    weir = gateway()
    weir.cli("key", "reset", weir.create_key().id)
    metrics = re.findall(r"^# TYPE weir_(?:route_|tier_|upstream_)?(\w+)", weir.admin.get("/metrics").text, re.M)
    files = {re.sub(r"\d+$", "N", re.sub("-wal$|-shm$", "", path.name)) for path in weir.data_dir.iterdir()}
    assert missing(metrics, code_in(text_of("monitoring.md"))) == []
    assert missing(files, code_in(text_of("storage.md"))) == []
