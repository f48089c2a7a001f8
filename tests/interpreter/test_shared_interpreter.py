"""A shared interpreter runs a program as a real one does."""

import os
import signal
import subprocess
import sys

import pytest

SHOW = "import sys; print(sys.argv, sys.path[:2], __name__, globals().get('__file__'), input())"


@pytest.fixture
def python(shared_interpreters):
    return shared_interpreters("decimal")


@pytest.mark.parametrize(
    "arguments",
    [
        ["show.py", "a b", "-c"],
        ["-m", "show", "a"],
        ["-c", SHOW, "a"],
        ["-S", "show.py"],
        ["-c", "import os; print(os.getcwd(), os.environ['WORD'])"],
        ["-c", "raise SystemExit(7)"],
        ["-c", "raise SystemExit('why')"],
        ["-c", "import atexit, sys; atexit.register(lambda: print(sys.last_value)); 1 / 0"],
        ["-c", "import threading; threading.Timer(0.01, print, ['late']).start()"],
        ["-c", "left_open = open(1, 'w', closefd=False); left_open.write('buffered')"],
        ["-c", "import os; os.kill(os.getpid(), 9)"],
    ],
    ids=" ".join,
)
def test_output_and_exit_status_are_those_of_a_real_process(python, tmp_path, arguments):
    (tmp_path / "show.py").write_text(SHOW)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys; print('customized', sys.argv)")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "WORD": "mine"}

    def run(interpreter):
        command = [interpreter, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, input=b"typed", capture_output=True)
        return done.returncode, done.stdout, done.stderr.splitlines()[-1:]

    assert run(python) == run(sys.executable)


@pytest.mark.parametrize(
    ("variables", "is_shared"), [({"WORD": "mine"}, True), ({"OMP_NUM_THREADS": "7"}, False)]
)
def test_a_variable_that_libraries_read_on_import_gets_a_real_process(python, variables, is_shared):
    command = [python, "-c", "import sys; print('decimal' in sys.modules)"]
    assert subprocess.check_output(command, env=os.environ | variables, text=True) == f"{is_shared}\n"


@pytest.mark.parametrize(("ending", "output"), [(signal.SIGINT, "unwound\n"), (signal.SIGKILL, "")])
def test_a_signal_to_the_client_ends_the_program(python, ending, output):
    script = "import time\ntry:\n print('up')\n while True: time.sleep(0.1)\nfinally:\n print('unwound')"
    with subprocess.Popen([python, "-c", script], stdout=subprocess.PIPE, text=True) as client:
        assert client.stdout.readline() == "up\n"
        client.send_signal(ending)
        assert client.stdout.read() == output
