import subprocess
import sys
import textwrap

import pytest

TESTS = """
    import pytest, torch

    def train(start):
        w = torch.nn.Parameter(torch.full([2], start))
        optimizer = torch.optim.SGD([w], lr=0.1)
        w.sqrt().sum().backward()
        optimizer.step()

    @pytest.mark.detcheck
    @pytest.mark.parametrize("start", [1.0, -1.0])
    def test_marked(start):
        train(start)

    @pytest.mark.detcheck(fail_on="never")
    def test_lenient():
        train(-1.0)

    def test_unmarked():
        train(-1.0)
    """


@pytest.mark.slow
def test_only_a_marked_test_with_a_fault_fails(detcheck, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(detcheck.executable.parent / "python"))
    (tmp_path / "test_model.py").write_text(textwrap.dedent(TESTS))
    words = [sys.executable, "-m", "pytest", "-p", "detcheck._pytest_plugin", "--strict-markers"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 3 passed" in done.stdout
    assert "FAILED test_model.py::test_marked[-1.0]" in done.stdout
    assert "NaN or Inf from sqrt" in done.stdout and "test_model.py:7" in done.stdout
