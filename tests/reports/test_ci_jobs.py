"""Runs the commands of the jobs in docs/ci.md, all but the install, in a project with two models."""

import re
import shutil
import subprocess

import pytest
import yaml
from samples import EXAMPLES

ROOT = EXAMPLES.parent
GITHUB, GITLAB = map(
    yaml.safe_load, re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.S)
)


@pytest.fixture(params=[("classifier.json", 0), ("all_masked.json", 1)], ids=["pass", "fail"])
def status(request, tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.setenv("PATH", str(ROOT / "build"), prepend=":")
    shutil.copy(EXAMPLES / "classifier.json", tmp_path / "models/first.json")
    shutil.copy(EXAMPLES / request.param[0], tmp_path / "models/second.json")
    return request.param[1]


def shell(script, folder):
    return subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True).returncode


def test_github(tmp_path, status, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    *_, check, summarise, upload = GITHUB["jobs"]["detcheck"]["steps"]
    assert (shell(check["run"], tmp_path), shell(summarise["run"], tmp_path)) == (status, 0)
    assert f"detcheck {'fail' if status else 'pass'}: 2 checks" in (tmp_path / "summary").read_text()
    assert (tmp_path / upload["with"]["path"] / "report.html").exists()


def test_gitlab(tmp_path, status):
    job = GITLAB["detcheck"]
    assert shell("\n".join(job["script"]), tmp_path) == status
    assert f'failures="{status}"' in (tmp_path / job["artifacts"]["reports"]["junit"]).read_text()
    assert (tmp_path / job["artifacts"]["paths"][0] / "report.html").exists()
