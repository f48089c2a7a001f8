"""A program under test costs the user no file. These programs use no framework, so no check passes."""

import ctypes
import os
import platform
import signal
import sqlite3
import struct
import subprocess
import sys
import textwrap

import pytest

OLD = "what the user had\n"


def refuse_seccomp():
    """As some containers do, for this process and its children."""
    number = {"x86_64": 317, "aarch64": 277}[platform.machine()]
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | 38), (0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None)
    libc.prctl(38, 1, 0, 0, 0)
    libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)


class Guarded:
    def __init__(self, detcheck, options):
        self.detcheck = detcheck
        self.folder = detcheck.folder
        self.options = options

    def give(self, *names):
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(OLD)

    @staticmethod
    def python(script):
        return ["--", sys.executable, "-c", "import os, shutil, sys\n" + textwrap.dedent(script)]

    def run(self, script, *options, command="run", **more):
        result = self.detcheck(command, *options, *self.python(script), **self.options, **more)
        assert "Traceback" not in (result.report["last_output"] or "")
        return result

    def start(self, script, *options):
        """Returns once the program has opened the pipe `ready`. It goes on when that is closed."""
        os.mkfifo(self.folder / "ready")
        words = [self.detcheck.executable, "record", "--steps=9", *options, *self.python(script)]
        process = subprocess.Popen(words, cwd=self.folder, stdout=subprocess.PIPE, text=True, **self.options)
        return process, (self.folder / "ready").open("w")

    def contents(self):
        files = (path for path in self.folder.rglob("*") if path.is_file() and path.name != "report.json")
        return {str(path.relative_to(self.folder)): path.read_text(errors="replace") for path in files}


def fates(result):
    return {note["path"]: note["fate"] for note in result.report["files"]}


@pytest.fixture(params=["best", "preloaded"])
def guarded(request, detcheck):
    return Guarded(detcheck, {"preexec_fn": refuse_seccomp} if request.param == "preloaded" else {})


WAYS = {
    "open": "open('f', 'w').write('new')",
    "replace": "open('draft', 'w').write('new'); os.replace('draft', 'f')",
    "replace-while-open": "d = open('draft', 'w'); os.replace('draft', 'f'); d.write('new'); d.close()",
    "remove": "os.remove('f'); assert not os.path.exists('f')",
    "remove-and-write": "os.remove('f'); open('f', 'x').write('new')",
    "rename-away": "os.rename('f', 'g')",
    "rename-and-write": "os.rename('f', 'g'); open('g', 'w').write('new'); os.remove('g')",
    "rename-to-temporary": "os.rename('f', 'f.lock'); os.remove('f.lock')",
    "write-through-link": "os.link('f', 'g'); open('g', 'w').write('new'); os.remove('g')",
    "copy": "shutil.copy2(sys.executable, 'f')",
    "truncate": "os.truncate('f', 3); assert open('f').read() == 'wha'",
    "ftruncate": "f = open('f', 'r+'); f.truncate(0); f.write('new'); f.close()",
    "folder-in-its-place": "os.remove('f'); os.mkdir('f')",
    "link-in-its-place": "os.remove('f'); os.symlink('nowhere', 'f')",
    "twice": "open('f', 'w').write('1'); os.remove('f'); open('f', 'w').write('2')",
    "shell": "os.system('echo new > f; rm f; echo newer > f')",
    "own-output": "os.system('exec >> f; echo new > /dev/stdout; echo more >> /dev/fd/1')",
    "own-new-output": "os.system('exec > f; echo new >> /dev/stdout')",
    "write-and-truncate": "open('f', 'w').write('newer'); os.truncate('f', 3)",
    "snapshot": "os.remove('f'); shutil.copytree('.', 'copy'); shutil.rmtree('copy')",
    "sed": "os.system('sed -i s/user/program/ f'); assert 'program' in open('f').read()",
    "c-stream": "import ctypes; ctypes.CDLL(None).fopen(b'f', b'w'); assert open('f').read() == ''",
    "safetensors": "import numpy, safetensors.numpy as s; s.save_file({'w': numpy.ones(2)}, 'f')",
}


@pytest.mark.parametrize("way", WAYS)
def test_a_file_is_as_it_was_before_each_run_and_after_the_check(guarded, way):
    guarded.give("f")
    (guarded.folder / "f").chmod(0o640)
    before = (guarded.folder / "f").stat()
    result = guarded.run(f"assert open('f').read() == {OLD!r}\n{WAYS[way]}")
    after = (guarded.folder / "f").stat()
    assert guarded.contents() == {"f": OLD}
    assert (after.st_ino, after.st_mode, after.st_mtime_ns) == (
        before.st_ino,
        before.st_mode,
        before.st_mtime_ns,
    )
    assert result.report["coverage"]["runs"] == 2
    assert fates(result).get("f") == (None if way == "write-through-link" else "put_back")
    assert ("`f` was put back" in result.stdout) == (way != "write-through-link")
    assert sorted(path.name for path in guarded.folder.iterdir()) == ["f", "report.json"]


def test_the_program_finds_the_mode_and_the_link_that_it_would_have(guarded):
    guarded.give("store/real.pt", "other")
    (guarded.folder / "store/real.pt").chmod(0o604)
    (guarded.folder / "best.pt").symlink_to("store/real.pt")
    (guarded.folder / "latest").symlink_to("other")
    result = guarded.run("""
        open('best.pt', 'w').write('new')
        assert os.path.islink('best.pt') and open('store/real.pt').read() == 'new'
        assert os.stat('best.pt').st_mode & 0o777 == 0o604
        os.system('ln -sfn best.pt latest')
    """)
    assert fates(result) == {"store/real.pt": "put_back", "latest": "put_back"}
    assert str((guarded.folder / "latest").readlink()) == "other"
    assert set(guarded.contents().values()) == {OLD}


@pytest.mark.parametrize(
    "way",
    [
        "shutil.rmtree('out')",
        "os.rename('out', 'old'); shutil.rmtree('old')",
        "os.system('rm -r out')",
        "[shutil.rmtree(name) for name in os.listdir() if os.path.isdir(name)]; os.system('rm -rf .d*')",
    ],
    ids=["rmtree", "rename", "rm", "everything"],
)
def test_a_folder_comes_back_and_keeps_the_new_files(guarded, way):
    guarded.give("out/a", "out/deep/b")
    (guarded.folder / "out/empty").mkdir(0o710)
    guarded.run(f"""
        assert open('out/deep/b').read() == {OLD!r}
        {way}
        os.mkdir('draft'); open('draft/a', 'w').write('new'); open('draft/c', 'w').write('new')
        os.rename('draft', 'out')
    """)
    assert guarded.contents() == {"out/a": OLD, "out/deep/b": OLD, "out/c": "new"}
    assert (guarded.folder / "out/empty").stat().st_mode & 0o777 == 0o710


def test_rotated_checkpoints_come_back_under_their_own_names(guarded):
    for number in "123":
        (guarded.folder / number).write_text(number)
    guarded.run("os.remove('3'); os.rename('2', '3'); os.rename('1', '2'); open('1', 'w').write('new')")
    assert guarded.contents() == {"1": "1", "2": "2", "3": "3"}


def test_the_first_of_several_ranks_sets_it_aside(guarded):
    guarded.give("f")
    result = guarded.run("os.system('for rank in 1 2 3 4 5 6 7 8; do echo $rank > f & done; wait')")
    assert (guarded.contents(), fates(result)) == ({"f": OLD}, {"f": "put_back"})


def test_what_is_left_alone(guarded, tmp_path_factory):
    theirs = ["__pycache__/a.pyc", ".cache/b", ".netrc", "job.lock", "runs.db-journal", "hub/c"]
    guarded.give("log", *theirs)
    temporary = tmp_path_factory.mktemp("temporary")
    for name in ("scratch", "named"):
        (temporary / name).write_text(OLD)
    result = guarded.run(
        f"""
        import tempfile
        for name in [*{theirs}, 'fresh', '/dev/null', '/dev/stdout', tempfile.gettempdir() + '/scratch']:
            open(name, 'w').write('new')
        open({str(temporary / "named")!r}, 'w').write('new')
        open('log', 'a').write('more')
        """,
        env=os.environ | {"TMPDIR": str(temporary), "HF_HOME": str(guarded.folder / "hub")},
    )
    assert guarded.contents() == {"log": OLD + "moremore"} | dict.fromkeys([*theirs, "fresh"], "new")
    assert [(temporary / name).read_text() for name in ("scratch", "named")] == ["new", OLD]
    assert fates(result) == {str(temporary / "named"): "put_back"}


def test_a_file_that_is_edited_in_place_is_named(guarded):
    guarded.give("edited", "only_opened", "renamed")
    with sqlite3.connect(guarded.folder / "runs.db") as database:
        database.execute("create table runs as select zeroblob(100000) as x")
    result = guarded.run("""
        import sqlite3
        os.rename('renamed', 'busy'); open('busy', 'r+').write('W'); os.rename('busy', 'renamed')
        open('edited', 'r+').write('W'); open('only_opened', 'r+').close()
        sqlite3.connect('runs.db').executescript('delete from runs; vacuum; insert into runs values (1)')
    """)
    assert fates(result) == dict.fromkeys(["edited", "renamed", "runs.db"], "edited")
    assert sqlite3.connect(guarded.folder / "runs.db").execute("select * from runs").fetchall() == [(1,)]


@pytest.mark.parametrize("own", ["open", "replace", "remove"])
@pytest.mark.parametrize("other", ["echo theirs > f", "echo theirs > g; mv g f"])
def test_both_versions_are_kept_if_another_process_has_written(guarded, own, other):
    guarded.give("f")
    process, ready = guarded.start(f"{WAYS[own]}; open('ready').read()")
    with ready:
        subprocess.run(other, shell=True, cwd=guarded.folder, check=True)
    assert "changed by another process" in process.communicate()[0]
    assert guarded.contents() == {"f": "theirs\n", "f.before-detcheck": OLD}


def test_the_next_check_says_where_a_killed_one_left_the_old_content(guarded):
    guarded.give("sub/f", "g")
    process, ready = guarded.start("open('sub/f', 'w').write('new'); open('ready').read(); os.remove('g')")
    with ready:
        assert guarded.run("pass").report["files"] == []
        process.kill()
        process.wait()
    result = guarded.run("pass")
    (note,) = result.report["files"]
    assert (note["fate"], (guarded.folder / note["kept_at"]).read_text()) == ("left_aside", OLD)
    assert note["path"].endswith("sub/f") and note["kept_at"] in result.stderr
    (guarded.folder / note["kept_at"]).rename(note["path"])
    assert guarded.run("pass").report["files"] == []
    assert guarded.contents() == {"sub/f": OLD, "g": OLD}


def test_an_interrupt_puts_files_back(guarded):
    guarded.give("f")
    process, ready = guarded.start("open('f', 'w').write('new'); open('ready').read()")
    with ready:
        process.terminate()
        assert "`f` was put back" in process.communicate()[0]
    assert (process.returncode, guarded.contents()) == (-signal.SIGTERM, {"f": OLD})


def test_what_before_each_does_stands(guarded):
    guarded.give("f", "g")
    before_each = "cat f >> seen; rm -f g; echo reset > h"
    guarded.run("for name in 'fgh': open(name, 'w').write('new')", "--before-each", before_each)
    assert guarded.contents() == {"f": OLD, "g": "new", "h": "reset\n", "seen": OLD * 2}


@pytest.mark.parametrize(("command", "options"), [("record", []), ("run", ["--in-place"])])
def test_a_real_jobs_writes_stand_even_if_it_fails(guarded, command, options):
    guarded.give("f", "g")
    script = "open('f', 'w').write('new'); os.system('rm -f g'); os._exit(3)"
    result = guarded.run(script, *options, command=command)
    assert (guarded.contents(), result.report["files"]) == ({"f": "new"}, [])


def test_the_report_says_when_only_the_preloaded_library_guarded(detcheck):
    result = Guarded(detcheck, {"preexec_fn": refuse_seccomp}).run("pass")
    assert any("refuses seccomp" in gap for gap in result.report["coverage"]["not_seen"])
