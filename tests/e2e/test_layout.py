"""The source is laid out as docs/architecture.md says."""

import re

from harness import ROOT

SOURCE = ROOT / "src"
GUIDE = (ROOT / "docs/architecture.md").read_text()
FOLDERS = re.findall(r"^\| `(\w+)` \|", GUIDE, re.MULTILINE)


def test_a_folder_includes_only_those_above_it():
    assert sorted(FOLDERS) == sorted(folder.name for folder in SOURCE.iterdir())
    backwards = [(str(file.relative_to(SOURCE)), used)
                 for place, folder in enumerate(FOLDERS) for file in (SOURCE / folder).rglob("*.[ch]")
                 for used in re.findall(r'^#include "(\w+)/', file.read_text(), re.MULTILINE)
                 if used in FOLDERS[place + 1:]]
    assert backwards == []


def test_every_file_that_the_guide_names_exists():
    names = re.findall(r"`([\w/]+\.(?:c|h|lua))`", GUIDE)
    assert names and [name for name in names if not any(SOURCE.rglob(name))] == []
