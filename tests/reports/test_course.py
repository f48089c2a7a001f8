"""The figures of `detcheck watch`, from a saved report."""

import json
import subprocess


def test_each_layer_has_a_row_and_each_finding_a_mark(detcheck, show):
    layers = [
        {"name": "<b>embed</b>", "norms": [1, 1, 1, 500, 1, "nan"]},
        {"name": "head", "norms": [2, None, 2, 2, 2, 2]},
    ]
    course = {"steps_per_point": 4, "losses": [3, 2, 1, 900, None, "nan"], "layers": layers}
    findings = [
        {"kind": "nonfinite", "severity": "error", "step": 21},
        {"kind": "spike", "severity": "warning", "step": 13},
    ]
    report = {"format": 1, "verdict": "fail", "findings": findings, "course": course}
    (detcheck.folder / "saved.json").write_text(json.dumps(report))
    subprocess.run(
        [detcheck.executable, "report", "saved.json", "--html", "report.html"], cwd=detcheck.folder
    )

    page = show()
    page.wait_for_selector(".layers path")
    embed, head = page.locator(".layers svg > g").all()
    assert embed.locator("text").text_content() == "<b>embed</b>"
    shades = [[path.get_attribute("class") for path in row.locator("path").all()] for row in (embed, head)]
    assert shades == [["level-2", "level-6", "not-finite"], ["level-2"]]
    assert page.locator(".layers .mark").count() == 2
    assert {"spike at 13", "nonfinite at 21"} <= set(page.locator(".losses text").all_text_contents())
