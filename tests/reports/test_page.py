"""The HTML report in a browser."""

import json
import subprocess

import pytest
from graphs import node, normal
from playwright.sync_api import expect
from samples import EXAMPLES, GRAPH_NETWORK, KINDS, late_nan, saving

OVERFLOW = "document.documentElement.scrollWidth - innerWidth"
DEAD_LINKS = """[...document.links].map(link => link.getAttribute("href"))
                  .filter(href => !document.getElementById(href.slice(1)))"""


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_a_page_that_fits(detcheck, show, kind):
    command, verdict, figures = KINDS[kind]
    result = detcheck(*saving(command(detcheck), "report.html"))
    assert result.report["verdict"] == verdict
    for width, scheme in [(1280, "light"), (380, "dark")]:
        page = show(width=width, color_scheme=scheme)
        expect(page.locator("h1 .badge").first).to_have_text(verdict)
        for figure in figures.split():
            expect(page.locator(figure).first).to_be_attached()
        page.screenshot(path=detcheck.folder / f"{kind}-{width}.png", full_page=True)
        assert page.evaluate(OVERFLOW) == 0
        assert page.evaluate(DEAD_LINKS) == []
        assert page.locator("svg [d*=NaN], svg [x=NaN], svg [y=NaN]").count() == 0


@pytest.fixture
def errors(detcheck):
    """The graph network's two findings, with its page saved."""
    found = detcheck("run", GRAPH_NETWORK, "--steps", 4, "--html", "report.html").errors
    return {error["node"]: error for error in found}


def test_the_verdict_and_the_fix_need_no_script(errors, show):
    page = show(java_script_enabled=False)
    expect(page.locator("h1")).to_have_text("fail 2 errors")
    expect(page.locator("header .command").first).to_contain_text("message_passing.json --steps 4")
    card = page.locator(f"#{errors['send']['id']}")
    expect(card.get_by_text('set "kernel": "reference" on send (verified')).to_be_visible()
    expect(card.locator("mark")).to_contain_text('"name": "send"')
    expect(card.locator(".effects p")).to_be_hidden()
    expect(page.locator("#filter")).to_be_hidden()


def test_the_filter_narrows_the_findings_and_the_map(errors, show):
    page = show()
    page.keyboard.press("/")
    page.keyboard.type("GATHER backward")
    expect(page.locator(".finding:visible h3")).to_contain_text(["Gather, backward of send"])
    expect(page.locator(".finding:visible")).to_have_count(1)
    expect(page.locator(".evidence:visible")).to_have_count(1)
    expect(page.get_by_role("status")).to_have_text("The filter shows 1 of 2 findings.")
    expect(page.locator(".map-row:has(.cells)")).to_have_text(["sendGather"])
    page.keyboard.type("z")
    expect(page.locator(".readout")).to_have_text("No row matches the filter.")
    page.keyboard.press("Escape")
    expect(page.locator(".finding:visible")).to_have_count(2)


def test_a_link_reaches_a_finding_that_is_hidden(errors, show):
    anchor = f"#{errors['send']['id']}"
    page = show(fragment=anchor)
    card = page.locator(anchor)
    expect(card.locator("h3")).to_be_in_viewport()
    card.locator("h3").click()
    page.locator("#filter").fill("UnsortedSegmentSum")
    expect(card).to_be_hidden()
    page.locator(f".index a[href='{anchor}']").click()
    expect(card.locator("mark")).to_be_in_viewport()
    card.get_by_text("The evidence").click()
    expect(page.locator(".evidence:target .culprit")).to_contain_text("send")
    expect(page.locator(".evidence:target h3")).to_be_in_viewport()


def test_keys_walk_the_findings(errors, show):
    page = show()
    for key, name in [("j", "receive"), ("j", "send"), ("j", "send"), ("k", "receive")]:
        page.keyboard.press(key)
        expect(page.locator(f"#{errors[name]['id']} > summary")).to_be_focused()


def test_the_figures_show_the_report_s_numbers(errors, show):
    evidence = show().locator(f"[id='{errors['send']['id']}.evidence']")
    size = errors["send"]["size"]
    expect(evidence.locator(".bin")).to_have_count(max(8, len(size["histogram"])))
    expect(evidence.locator(".bin").first).to_contain_text(f"{size['histogram'][0]:,} element")
    element, first, second, _ = evidence.locator(".pairs tbody tr").first.locator("td").all_inner_texts()
    assert json.loads(element) == size["worst"]
    assert first != second
    assert (float(first), float(second)) == pytest.approx((size["first"], size["second"]), rel=1e-7, abs=0)


def test_the_map_answers_the_pointer_and_the_keys(detcheck, show):
    (error,) = detcheck("run", late_nan(3, steps=8), "--html", "report.html").errors
    page = show()
    readout = page.locator(".readout")
    cells = page.locator(".map-row.blamed .cells")
    width = cells.bounding_box()["width"]
    cells.hover(position={"x": width * 2.5 / 8, "y": 5})
    expect(readout).to_contain_text("root (forward), step 2: finite")
    page.locator(".map").focus()
    page.keyboard.press("ArrowRight")
    expect(readout).to_contain_text("root (forward), step 3: NaN. First amiss at step 3.")
    page.keyboard.press("ArrowDown")
    expect(readout).to_contain_text("weighted (forward), step 3: NaN")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    expect(page.locator(f"#{error['id']} > summary")).to_be_focused()

    page = show()
    page.locator(".map .pin").click()
    expect(page.locator(".finding:target")).to_have_id(error["id"])
    page.get_by_label("unfold quiet rows").check()
    rows = json.loads((detcheck.folder / "report.json").read_text())["map"]["rows"]
    expect(page.locator(".cells")).to_have_count(len(rows))


def test_the_theme_follows_the_system_and_the_button(detcheck, show):
    detcheck("run", EXAMPLES / "all_masked.json", "--html", "report.html")
    paper = "getComputedStyle(document.body).backgroundColor"
    light, dark = show(color_scheme="light"), show(color_scheme="dark")
    by_system = dark.evaluate(paper)
    assert light.evaluate(paper) != by_system
    light.get_by_role("button", name="Dark").click()
    assert light.evaluate(paper) == by_system
    expect(show(color_scheme="dark", java_script_enabled=False).locator("body")).to_have_css(
        "background-color", by_system
    )


@pytest.mark.parametrize(("bad_step", "steps", "depth"), [(700, 1000, 300), (100, 120, 5000)])
def test_a_large_run_is_folded_and_says_so(detcheck, show, bad_step, steps, depth):
    detcheck("run", late_nan(bad_step, steps, depth), "--max-runs", 2, "--html", "report.html")
    # Less than a byte for each node in each step.
    assert (detcheck.folder / "report.html").stat().st_size < 200_000 < steps * depth
    page = show()
    expect(page.locator("#map .aside")).to_contain_text(f"Folded: {steps:,} steps into")
    expect(page.locator("#map .aside")).to_contain_text("nodes and tensors into")
    page.locator(".map").focus()
    expect(page.locator(".readout")).to_contain_text(f"root (forward), step {bad_step}: NaN")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".readout")).to_contain_text(f"to {bad_step - 1}: finite")


def test_thousands_of_findings_and_losses_are_folded(detcheck, show):
    report = detcheck(
        "run", {"inputs": {"x": normal(2, seed=None)}, "forward": [node("y", "Neg", "x")]}
    ).report
    report["findings"] *= 6000
    report["runs"][0]["losses"] = [1.0] * 70_001 + [500.0] + [1.0] * 30_000
    saved = detcheck.model(report, "large.json")
    command = [detcheck.executable, "report", saved, "--html", "report.html", "--markdown", "report.md"]
    assert subprocess.run(command, cwd=detcheck.folder, capture_output=True).returncode == 1
    assert (detcheck.folder / "report.html").stat().st_size < 5e6
    assert (detcheck.folder / "report.md").stat().st_size < 2**20
    assert "Left out for size" in (detcheck.folder / "report.md").read_text()
    anchor = f"{report['findings'][0]['id']}.4000"
    page = show(fragment=f"#{anchor}")
    expect(page.locator(f"[id='{anchor}']")).to_be_in_viewport()
    expect(page.locator(".rest > summary")).to_contain_text("The last 1,000 are left out")
    assert (
        page.evaluate("new Set([...document.querySelectorAll('.finding')].map(card => card.id)).size") == 5000
    )
    expect(page.locator(".losses")).to_contain_text("of 100,002 losses")
    expect(page.locator(".losses svg").first).to_contain_text("500")
