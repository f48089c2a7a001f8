"""An output replaces only an empty file, or one of its own kind."""

import subprocess

import pytest
from graphs import node, normal, trained

MODEL = trained([node("y", "Mul", "x", "w")], inputs={"x": normal(4)}, parameters={"w": normal(4)})
OUTPUTS = {
    "--json": ["record", "model.json", "--json"],
    "--html": ["record", "model.json", "--html"],
    "--junit": ["record", "model.json", "--junit"],
    "--markdown": ["record", "model.json", "--markdown"],
    "--trace": ["record", "model.json", "--trace"],
    "--save": ["record", "model.json", "--save"],
    "ops": ["ops", "--json"],
    "selftest": ["selftest", "--device=cpu", "--json"],
}


def invoke(detcheck, *words):
    return subprocess.run([detcheck.executable, *words], cwd=detcheck.folder, capture_output=True, text=True)


def test_a_forgotten_report_name_costs_no_model(detcheck):
    models = [detcheck.model(MODEL | {"format": 1}, name) for name in ("a.json", "b.json")]
    before = models[0].read_text()
    result = invoke(detcheck, "run", "--json", *models)
    assert result.returncode == 2 and "a.json: --json would replace it" in result.stderr
    assert models[0].read_text() == before


@pytest.mark.slow
def test_each_output_replaces_its_own_kind_alone_and_keeps_the_mode(detcheck):
    detcheck.model(MODEL)
    file = detcheck.folder / "out.safetensors"
    contents = {"text": b"# My notes\n", "page": b"<!doctype html><title>mine</title>"}
    contents["weights"] = b'\x34\0\0\0\0\0\0\0{"w":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}' + b"1"
    for name, words in OUTPUTS.items():
        file.write_bytes(b"")
        file.chmod(0o640)
        assert invoke(detcheck, *words, file).returncode == 0
        assert file.stat().st_mode & 0o777 == 0o640
        contents[name] = file.read_bytes()
    for name, words in OUTPUTS.items():
        for kind, content in contents.items():
            file.write_bytes(content)
            done = invoke(detcheck, *words, file)
            assert done.returncode == (0 if kind == name else 2), (name, kind)
            if kind != name:
                assert f"{words[-1]} would replace it" in done.stderr
                assert file.read_bytes() == content


def test_nothing_in_a_compared_folder_is_replaced(detcheck):
    for folder in "ab":
        detcheck(
            "record", MODEL, "--save", f"{folder}/model.safetensors", "--html", f"{folder}/deep/old.html"
        )
    before = (detcheck.folder / "b/deep/old.html").read_text()
    result = detcheck("diff", "a", "b/", "--html", "b/deep/old.html")
    assert result.status == 2 and "is being compared" in result.stderr
    assert (detcheck.folder / "b/deep/old.html").read_text() == before


def test_a_report_is_appended_to_a_log_that_stands_for_standard_error(detcheck):
    log = detcheck.folder / "log"
    log.write_text("earlier\n")
    with log.open("a") as file:
        subprocess.run(
            [detcheck.executable, "record", detcheck.model(MODEL), "--markdown", "/dev/stderr"], stderr=file
        )
    assert log.read_text().startswith("earlier\n## ")


BAD_INDEX = {
    "inputs": {"x": [1.0], "at": {"values": [7], "dtype": "int64"}},
    "forward": [node("y", "Gather", "x", "at")],
}


@pytest.mark.parametrize(
    ("target", "status", "said"),
    [
        (["--", "no-such-program"], 2, "cannot run `no-such-program`"),
        (["--", "false"], 2, "the command exited with status 1"),
        ([BAD_INDEX], 1, "index 7"),
    ],
    ids=["missing", "failing", "invalid"],
)
def test_the_old_trace_stays_until_the_new_one_has_a_whole_step(detcheck, target, status, said):
    detcheck("record", MODEL, "--trace", "main.trace")
    before = (detcheck.folder / "main.trace").read_bytes()
    result = detcheck("record", "--trace", "main.trace", *target)
    assert result.status == status and said in result.stdout + result.stderr
    assert (detcheck.folder / "main.trace").read_bytes() == before
    assert not list(detcheck.folder.glob("*.part"))


def test_a_fixed_model_replaces_no_other_file(detcheck):
    (detcheck.folder / "model.fixed.json").write_text('{"my": "notes"}')
    result = detcheck("run", MODEL | {"seed": None}, "--out", ".")
    assert result.report["fixed_model"] == "./model.fixed-2.json"
    assert (detcheck.folder / "model.fixed.json").read_text() == '{"my": "notes"}'
