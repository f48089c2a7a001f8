import subprocess

import pytest


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("detcheck re", ["record", "resume", "report"]),
        ("detcheck run --no-", ["--no-verify", "--no-provoke"]),
        ("detcheck watch --sto", ["--stop"]),
        ("detcheck run --sto", []),
        ("detcheck record --probe ", ["none", "gradients", "ops", "replay"]),
        ("detcheck run --kernels re", ["reference"]),
        ("detcheck run --html ", []),
        ("detcheck run -- compge", ["compgen"]),
        ("detcheck run -- python train.py --ht", []),
    ],
)
def test_what_bash_offers(detcheck, line, offered):
    script = """
        eval "$("$0" completion)"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        $(complete -p detcheck | sed -E 's/.*-F ([^ ]+).*/\\1/')
        echo "${COMPREPLY[@]}"
        """
    words = ["bash", "-c", script, detcheck.executable, *line.split(" ")]
    assert subprocess.check_output(words, text=True).split() == offered
