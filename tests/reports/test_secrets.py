"""No format shows the value of an option or a variable that looks like a secret."""

import json
import os

import pytest

SECRET = "madeup7f3a9c1e"
FORMATS = ["--html", "r.html", "--junit", "r.xml", "--markdown", "r.md", "--show-output"]
ECHO = ["--", "sh", "-c", 'echo "refused: $* $GIVEN"; exit 1', "sh"]


def everything_shown(detcheck, *words, **variables):
    result = detcheck("run", *FORMATS, *words, env=os.environ | variables)
    files = [path.read_text() for path in detcheck.folder.glob("r*.*")]
    assert len(files) == 4
    return [result.stdout, result.stderr, *files]


@pytest.mark.parametrize(
    "words",
    [
        ["--token", SECRET],
        [f"--hf-token={SECRET}"],
        ["--wandb_api_key", SECRET],
        ["--clientSecret", SECRET],
        [f"logger.password={SECRET}"],
        ["--password", f"two words {SECRET}"],
        [f"--password=two words {SECRET}"],
        ["--password", f"it's {SECRET}"],
        [f"postgres://me:{SECRET}@db.example/runs"],
        [f"https://{SECRET}@git.example/repo"],
        [f"https://store.example/data?a=1&sig={SECRET}&b=2"],
        [f"python train.py --api-key '{SECRET}' --epochs 2"],
        [f"AWS_SECRET_ACCESS_KEY={SECRET} python train.py"],
        ["--config", json.dumps({"api_key": SECRET})],
        ["--header", f"X-Api-Key: {SECRET}"],
        [f"DB_PASSWORD=two words {SECRET}"],
        [f"db.password=a#b&{SECRET}"],
        ["--token", f"-{SECRET}"],
        [f"https://me:a/{SECRET}@git.example/repo"],
        ["--user", f"me:{SECRET}"],
        ["--wandbkey", SECRET],
        ["--opts", "WANDB.API_KEY", SECRET],
        ["--header", f"Authorization: Bearer {SECRET}{SECRET}"],
    ],
    ids=lambda words: " ".join(words).replace(SECRET, "X"),
)
def test_a_secret_in_the_command(detcheck, words):
    shown = everything_shown(detcheck, *ECHO, *words)
    assert all("refused" in text and SECRET not in text for text in shown)


@pytest.mark.parametrize(
    "variables",
    [
        {"HF_TOKEN": SECRET},
        {"HF_TOKEN_WRITE": SECRET},
        {"MY_PASSWD": SECRET},
        {"SSH_KEY": f"begin\n{SECRET}\nend"},
        {"DB": f"db://me:{SECRET}@x"},
    ],
    ids=lambda variables: next(iter(variables)),
)
def test_a_secret_in_the_environment(detcheck, variables):
    shown = everything_shown(detcheck, *ECHO, GIVEN=f"<{SECRET}>", **variables)
    assert all("refused" in text and SECRET not in text for text in shown)


def test_a_short_password_and_a_field_in_the_output(detcheck):
    result = detcheck(
        "run", *ECHO, "--password", "pw12", env=os.environ | {"GIVEN": f"{{'api_key': '{SECRET}'}}"}
    )
    assert result.report["last_output"] == "refused: --password *** {'api_key': '***'}\n"


def test_ordinary_options_are_not_masked(detcheck):
    words = [
        "--tokenizer",
        "bert-base-uncased",
        "--max-tokens",
        "512",
        "--key-dim",
        "64",
        "--eos_token",
        "END",
    ]
    words += [
        "--password-file",
        "secrets.txt",
        "--use-token",
        "--epochs",
        "3",
        "https://example.org:8080/a@b",
    ]
    result = detcheck("run", *ECHO, *words)
    assert result.report["target"].endswith(" ".join(words))
    assert " ".join(words) in result.report["last_output"]


def test_a_secret_is_not_cut_in_two_by_the_length_of_the_output(detcheck):
    result = detcheck("run", "--", "sh", "-c", 'printf "$2 %03990d" 0; exit 1', "sh", "--token", SECRET)
    assert result.report["last_output"] == "0" * 3990


def test_an_error_message_hides_it(detcheck):
    result = detcheck("run", "--before-each", f"false --token {SECRET}", "--", "true")
    assert "--before-each failed: false --token ***" in result.stderr


def test_a_report_that_was_saved_with_a_secret_is_shown_without(detcheck):
    saved = json.loads((detcheck.examples / "format-1/report.json").read_text())
    saved |= {"command_line": f"detcheck run -- train --token {SECRET}", "last_output": f"bad login {SECRET}"}
    saved["findings"][0]["listing"]["lines"][:2] = [
        'login(token="written-in-the-source")',
        "key = self.key(hidden)",
    ]
    (detcheck.folder / "old.json").write_text(json.dumps(saved))
    report = detcheck("report", "old.json").report
    assert SECRET not in json.dumps(report)
    assert report["findings"][0]["listing"]["lines"][:2] == ['login(token="***")', "key = self.key(hidden)"]
