"""The manual page and the completions, which are generated from --help."""

import os
import re
import subprocess
import sys

import pytest

from harness import ROOT, WEIR, run_weir, wait_until


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    subprocess.run([sys.executable, "-B", ROOT / "packaging/manual/generate.py", WEIR, folder], check=True)
    return folder


def completions(folder, line):
    script = 'source weir.bash; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _weir; echo "${COMPREPLY[@]}"'
    return subprocess.check_output(["bash", "-c", script, "bash", *line.split(" ")], cwd=folder, text=True).split()


def listed(*words):
    return re.findall(r"^  ([a-z]+)  ", run_weir(*words, "--help").stdout, re.MULTILINE)


def long_options(text):
    return set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", text, re.MULTILINE))


@pytest.fixture(scope="module")
def helps():
    """The help of each command that has options."""
    nested = ("key", "account")
    commands = [name for name in listed() if name not in nested]
    commands += [f"{name} {action}" for name in nested for action in listed(name)]
    return {command: run_weir(*command.split(), "--help").stdout for command in commands}


def test_bash_completes_commands_and_actions(generated):
    assert completions(generated, "weir ") == listed()
    assert completions(generated, "weir key ") == listed("key")
    assert completions(generated, "weir se") == ["serve"]
    assert completions(generated, "weir ban li") == ["list", "lift"]
    assert completions(generated, "weir store ") == ["copy"]
    assert completions(generated, "weir store copy -c ") == []  # which leaves it to file names


def test_bash_completes_the_options_of_each_command(generated, helps):
    for command, text in helps.items():
        assert set(completions(generated, f"weir {command} -c weir.yaml --")) == long_options(text), command


@pytest.mark.slow
def test_the_manual_has_the_options_of_each_command(generated, helps):
    page = subprocess.run(["man", "--warnings", "-l", generated / "weir.1"], capture_output=True, text=True,
                          env=os.environ | {"MANWIDTH": "1000"})
    assert (page.returncode, page.stderr) == (0, "")
    for command, text in helps.items():
        section = re.search(rf"^   weir {command}\b.*\n((?: {{4}}.*\n|\n)*)", page.stdout, re.MULTILINE)[1]
        assert long_options(section) | {"--help"} == long_options(text), command


@pytest.mark.slow
@pytest.mark.parametrize("typed, completed", [
    ("weir key rot", "weir key rotate"),
    ("weir key rotate --gr", "weir key rotate --grace"),
    ("weir fetch --pagi", "weir fetch --paginate"),
    ("weir store c", "weir store copy"),
    ("weir serve -c weir.z", "weir serve -c weir.zsh"),
])
def test_zsh_completes(generated, tmp_path, cleanup, typed, completed):
    (tmp_path / "_weir").symlink_to(generated / "weir.zsh")
    (tmp_path / ".zshrc").write_text("fpath+=~; autoload compinit; compinit -uD\n"
                                     "weir() { echo weir $@ >~/ran }; PS1=ready\n")

    def tmux(*words):
        return subprocess.check_output(["tmux", "-S", tmp_path / "tmux", *words], text=True, cwd=generated,
                                       env={"HOME": tmp_path, "PATH": os.environ["PATH"]})
    tmux("new-session", "-d", "zsh")
    cleanup.callback(tmux, "kill-server")
    wait_until(lambda: "ready" in tmux("capture-pane", "-p"), "the prompt")
    tmux("send-keys", typed, "Tab", "Enter")
    ran = tmp_path / "ran"
    assert wait_until(lambda: ran.exists() and ran.read_text().strip(), "the command") == completed
