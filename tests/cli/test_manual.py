"""Runs the `detcheck` commands that the manual and the help show, each page's in order in a new folder.

A command must exit with 0, unless its comment ends in `exits N`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = ["run", "record", "diff", "bisect", "resume", "compare", "watch", "report"]
COMMANDS += ["import", "init", "ops", "selftest", "completion"]
# It takes whatever options a page gives it. With a checkpoint's name, or --resume, it goes on from step 1.
TRAIN = """import sys, torch
w = torch.nn.Parameter(torch.ones(3))
optimizer = torch.optim.SGD([w], lr=0.5)
resumes = "--resume" in sys.argv or "--from" in sys.argv
if resumes:
    w.data.fill_(0.5)
loss_of = torch.compile(lambda w: w.sum(), backend="eager") if "--compile" in sys.argv else torch.sum
for _ in range(resumes, 3):
    optimizer.zero_grad()
    loss_of(w).backward()
    optimizer.step()
"""
NET = """<ir_version: 10, opset_import: ["" : 21]>
net (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }"""


def commands_in(text):
    lines = re.findall(r"^ *(?:\$ )?(?:build/)?(detcheck [a-z].*)", text.replace("\\\n", ""), re.M)
    return [line for line in lines if "[options]" not in line]


def shown_in(page):
    return commands_in("".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)))


@pytest.fixture
def run_all(detcheck, torch_python):
    folder = detcheck.folder
    (folder / "testdata").symlink_to(ROOT / "testdata")
    shutil.copy(ROOT / "testdata/classifier.json", folder / "model.json")
    (folder / "train.py").write_text(TRAIN)
    for name in ("model.onnx", "net.onnx"):
        onnx.save(onnx.parser.parse_model(NET), folder / name)
    for trace, checkpoint in (("main", "before"), ("branch", "after")):
        files = ["--trace", f"{trace}.trace", "--save", f"{checkpoint}.safetensors"]
        assert detcheck("record", "model.json", "--kernels", "reference", *files).status == 0
    programs = (detcheck.executable, torch_python, sys.executable)
    path = os.pathsep.join([*(str(Path(program).parent) for program in programs), os.defpath])

    def run(commands):
        for command in commands:
            words = shlex.split(re.sub(r"\bcuda\b", "emulated-cuda", command), comments=True)
            done = subprocess.run(
                words, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
            )
            [status] = re.findall(r"#.*\bexits (\d+)$", command) or [0]
            assert done.returncode == int(status), f"{command}\n{done.stdout}{done.stderr}"

    return run


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if shown_in(page)], ids=lambda page: page.name)
def test_the_commands_of_a_page(run_all, page):
    run_all(shown_in(page))


def help_of(detcheck, *words):
    return subprocess.check_output([detcheck.executable, *words, "--help"], text=True)


def test_the_help_lists_every_command(detcheck):
    assert sorted(re.findall(r"^  (\w+)  ", help_of(detcheck), re.M)) == sorted(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_examples_that_run(detcheck, run_all, command):
    examples = commands_in(help_of(detcheck, command))
    assert examples and all(example.split()[1] == command for example in examples)
    run_all(examples)


def test_the_page_of_ops_is_current(detcheck):
    page, copy = ROOT / "docs/ops.md", detcheck.folder / "ops.md"
    copy.write_text(page.read_text().replace(" `Gather` ", " ", 1))
    subprocess.run([sys.executable, ROOT / "scripts/ops_page.py", detcheck.executable, copy], check=True)
    assert copy.read_text() == page.read_text()


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor and target.exists() else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []
