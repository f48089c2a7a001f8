"""The figures of `detcheck compare`, from a saved report."""

import json
import subprocess


def test_the_plot_marks_each_fault_and_the_two_sources_stand_side_by_side(detcheck, show):
    def listing(line):
        return {"first": 1, "marked": 1, "lines": [line]}

    errors = {"exact": 0, "rounded": 1e-6, "<b>wrong</b>": 0.1, "lost": "inf"}
    points = [
        {"name": name, "phase": "forward", "error": one, "explained": 1e-6} for name, one in errors.items()
    ]
    finding = {"kind": "mismatch", "severity": "error", "source": "new.py:1", "listing": listing("x / 4")}
    finding["reference"] = {"source": "old.py:1", "listing": listing("x / 8")}
    report = {"format": 1, "verdict": "fail", "findings": [finding], "agreement": {"points": points}}
    (detcheck.folder / "saved.json").write_text(json.dumps(report))
    subprocess.run(
        [detcheck.executable, "report", "saved.json", "--html", "report.html"], cwd=detcheck.folder
    )

    page = show()
    page.wait_for_selector(".agreement circle")
    faults = page.locator(".agreement circle.fault title").all_text_contents()
    assert [text.split(":")[0] for text in faults] == ["<b>wrong</b>", "lost"]
    theirs, ours = page.locator(".sides mark").all()
    assert (theirs.text_content(), ours.text_content()) == ("x / 8", "x / 4")
    assert theirs.bounding_box()["y"] == ours.bounding_box()["y"]
