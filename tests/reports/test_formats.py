"""JUnit XML, saved reports, and several models at once."""

import json
import xml.etree.ElementTree as xml

import pytest
from graphs import node, normal
from samples import EXAMPLES, KINDS, STALLED, saving

FORMATS = ("html", "xml", "md")
PASSES, FAILS = EXAMPLES / "classifier.json", EXAMPLES / "all_masked.json"


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "live"])
def test_a_saved_report_gives_the_same_output(detcheck, kind):
    first = detcheck(*saving(KINDS[kind][0](detcheck), *(f"first.{ending}" for ending in FORMATS)))
    (detcheck.folder / "report.json").rename(detcheck.folder / "saved.json")
    again = detcheck(*saving(["report", "saved.json"], *(f"again.{ending}" for ending in FORMATS)))
    assert (again.status, again.stdout, again.report) == (first.status, first.stdout, first.report)
    for ending in FORMATS:
        assert (detcheck.folder / f"again.{ending}").read_text() == (
            detcheck.folder / f"first.{ending}"
        ).read_text()


@pytest.mark.parametrize(
    ("arguments", "outcomes"),
    [
        ([PASSES], ["system-out"]),
        ([FAILS], ["failure", "system-out"]),
        ([STALLED], ["system-out", "system-out"]),
        ([STALLED, "--fail-on", "warning"], ["failure", "system-out"]),
        ([{}], ["error"]),
        ([PASSES, FAILS, {}], ["system-out", "failure", "system-out", "error"]),
    ],
)
def test_junit_agrees_with_the_verdict(detcheck, arguments, outcomes):
    detcheck("run", *arguments, "--junit", "report.xml")
    suites = xml.parse(detcheck.folder / "report.xml").getroot()
    assert [case[0].tag for case in suites.iter("testcase")] == outcomes
    for group in (suites, *suites):
        for key, tag in {"tests": "testcase", "failures": "failure", "errors": "error"}.items():
            assert int(group.get(key)) == len(list(group.iter(tag)))


def test_junit_and_markdown_say_where_and_what_to_do(detcheck):
    (error,) = detcheck("run", FAILS, "--junit", "report.xml", "--markdown", "report.md").errors
    case = next(xml.parse(detcheck.folder / "report.xml").iter("testcase"))
    assert f"{case.get('file')}:{case.get('line')}" == error["source"]
    assert error["fix"]["advice"] in case[0].text
    markdown = (detcheck.folder / "report.md").read_text()
    assert markdown.startswith("## ❌ detcheck fail: `")
    assert f"- **rerun** `detcheck run {error['reproducer']}`\n" in markdown
    assert detcheck("run", error["reproducer"]).blamed("source") == [(error["source"],)]


def saved(**keys):
    return json.dumps({"format": 1, "verdict": "pass", "findings": []} | keys, indent=1)


def with_finding(**keys):
    return saved(verdict="fail", findings=[{"kind": "nonfinite", "severity": "error"} | keys])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "syntax error"),
        (saved()[:-5], "syntax error"),
        ("[" * 100_000, "nested"),
        ("[]", "an object"),
        (FAILS.read_text(), "lacks `format`"),
        (saved(format=2), "only `format` 1"),
        (saved(verdict="fine"), "/verdict: it must be one of pass, fail, inconclusive"),
        (saved(findings=None), "lacks `findings`"),
        (saved(findings=[{"kind": "nonfinite", "severity": "error"}]), "does not follow"),
        (saved(inconclusive="it crashed"), "does not follow"),
        ('{"format": 1, "verdict": "pass", "reports": []}', "does not follow"),
        (saved(runs=[{"fingerprint": "xyz"}]), "16 hex digits"),
        (saved(runs=[{"threads": 2**40}]), "out of range"),
        (
            saved(map={"columns": [{"first": 0, "last": 0}], "rows": [{"group": "loss", "cells": "=="}]}),
            "a cell for each",
        ),
        (
            with_finding(step="3"),
            "saved.json:8: not a report from --json: /findings/0/step: it must be a whole number",
        ),
        (with_finding(graph={"nodes": [], "edges": [{"from": 0, "to": 9}]}), "ends at no node"),
        (with_finding(launches=[{"grid": [1]}]), "3 items"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_report_exits_2_and_replaces_nothing(detcheck, text, said):
    page = detcheck.folder / "report.html"
    assert detcheck("report", detcheck.model(saved(), "saved.json"), "--html", page).status == 0
    last_page = page.read_text()
    result = detcheck("report", detcheck.model(text, "saved.json"), "--html", page)
    assert (result.status, result.stdout, page.read_text()) == (2, "", last_page)
    assert said in result.stderr


def test_a_later_version_s_report_is_shown(detcheck, show):
    text = with_finding(kind="drift", id="drift-1", node="w", cause="it drifts", speed={"per_step": 3})
    result = detcheck("report", detcheck.model(text, "saved.json"), "--html", "report.html")
    assert (result.status, result.blamed("kind", "id")) == (1, [("drift", "drift-1")])
    assert "it drifts" in show().locator("#drift-1").inner_text()


def test_a_saved_report_can_be_judged_anew(detcheck):
    path = detcheck.model(detcheck("run", STALLED, "--fail-on", "warning").report, "saved.json")
    judged = [
        detcheck("report", path, *words) for words in ([], ["--fail-on", "error"], ["--fail-on", "never"])
    ]
    assert [(result.status, result.report["verdict"]) for result in judged] == [
        (1, "fail"),
        (0, "pass"),
        (0, "fail"),
    ]


def test_outputs_that_clash_are_refused(detcheck):
    path = detcheck.model(saved(), "saved.json")
    for words in (["--html", "./saved.json"], ["--html", "same", "--junit", "./same"]):
        result = detcheck("report", path, *words)
        assert result.status == 2 and "something else" in result.stderr
    assert path.read_text() == saved()


def test_a_file_that_cannot_be_written_costs_no_other(detcheck):
    result = detcheck("run", PASSES, "--html", "/dev/full", "--markdown", "report.md")
    assert (result.status, result.report["verdict"]) == (2, "pass")
    assert "/dev/full" in result.stderr and (detcheck.folder / "report.md").exists()


def test_several_models_keep_their_fixes_apart(detcheck):
    (detcheck.folder / "other").mkdir()
    names = ["model.json", "other/model.json", "...json"]
    for size, name in enumerate(names, 2):
        detcheck.model({"inputs": {"x": normal(size, seed=None)}, "forward": [node("y", "Neg", "x")]}, name)
    result = detcheck("run", *names, PASSES)
    assert (result.status, result.report["verdict"]) == (1, "fail")
    assert "fail: 4 checks: 3 failed, 1 passed" in result.stdout
    fixed = [report["fixed_model"] for report in result.report["reports"][:3]]
    assert [path.split("/")[:2] for path in fixed] == [
        ["detcheck-out", f"model{end}"] for end in ("", "-2", "-3")
    ]
    assert [json.loads((detcheck.folder / path).read_text())["inputs"]["x"]["shape"] for path in fixed] == [
        [2],
        [3],
        [4],
    ]
    assert detcheck("run", *fixed).status == 0


def test_one_bad_model_among_several(detcheck):
    mistaken = detcheck("run", PASSES, {"stpes": 1})
    assert (mistaken.status, mistaken.stdout) == (2, "")
    assert "unknown key `stpes`" in mistaken.stderr
    detcheck.model("x\n1\n", "0.csv")
    runs_dry = {"inputs": {"x": {"file": "{step}.csv", "column": "x"}}, "forward": [node("y", "Neg", "x")]}
    result = detcheck("run", runs_dry, PASSES)
    assert (result.status, [report["verdict"] for report in result.report["reports"]]) == (
        2,
        ["inconclusive", "pass"],
    )
    assert "1.csv" in result.stdout
    assert detcheck("run", runs_dry, FAILS).status == 1
    never = detcheck("run", runs_dry, FAILS, "--fail-on", "never")
    assert never.status == 2 and "1.csv" in never.report["reports"][0]["inconclusive"]


def test_saved_reports_are_joined(detcheck):
    paths = [detcheck.model(detcheck("run", model).report, model.name) for model in (PASSES, FAILS)]
    result = detcheck("report", *paths)
    assert (result.status, [report["verdict"] for report in result.report["reports"]]) == (
        1,
        ["pass", "fail"],
    )
