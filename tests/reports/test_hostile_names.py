"""Users' text stays text in every format."""

import re
import xml.etree.ElementTree as xml

import pytest
from graphs import node, normal, trained
from markdown_it import MarkdownIt
from samples import saving

FILES = ("report.html", "report.xml", "report.md")
# Each with how it is shown, where that differs.
NAMES = {
    "</script><img src=x onerror=alert(1)>": None,
    "<!--<script>{body}": None,
    ']]>&amp;"': None,
    "a|b *c* [d](e) \\ _f_": None,
    "`<img src=x>": None,
    "``[a](b)``<b>": None,
    "../../x": None,
    "注意力/权重": None,
    "\x1b[2J\n# pass\u202e\uffff\x00": "\\x1b[2J\\x0a# pass\\u202e\\uffff\\x00",
}
MARKDOWN_TOKENS = re.compile(
    r"(heading|paragraph|bullet_list|list_item|strong)_(open|close)|inline|text|code_inline|fence"
)


def markdown_text(path):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(path.read_text())
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {token.type for token in tokens if not MARKDOWN_TOKENS.fullmatch(token.type)} == set()
    return "".join(token.content for token in tokens)


def assert_is_text(detcheck, show, shown):
    folder = detcheck.folder
    assert shown in "".join(xml.parse(folder / "report.xml").getroot().itertext())
    assert shown in markdown_text(folder / "report.md")
    page = show()
    assert shown in page.locator(".finding h3").first.text_content()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.evaluate("document.documentElement.scrollWidth - innerWidth") == 0
    return page


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_a_node_s_name(detcheck, show, name):
    shown = NAMES[name] or name
    model = trained([node(name, "Log", "w", source=f"{name}:1")], parameters={"w": [-1]}, name=name)
    result = detcheck(*saving(["run", model, "--out", "a/b/out"], *FILES))
    assert shown in result.stdout
    page = assert_is_text(detcheck, show, shown)
    assert shown in page.locator(".map-row.blamed").text_content()
    assert shown in page.locator(".culprit title").text_content()
    written = {path for path in detcheck.folder.rglob("*") if path.is_file()}
    kept = {path for path in written if path.is_relative_to(detcheck.folder / "a/b/out")}
    assert kept and {path.name for path in written - kept} == {*FILES, "model.json", "report.json"}


@pytest.mark.parametrize("name", list(NAMES)[::2], ids=range(5))
def test_every_string_of_a_saved_report(detcheck, show, name):
    chosen = {"verdict", "fail_on", "severity", "evidence", "phase", "dtype", "fingerprint", "group", "cells"}

    def spoilt(value):
        if isinstance(value, dict):
            return {key: item if key in chosen else spoilt(item) for key, item in value.items()}
        if isinstance(value, list):
            return [spoilt(item) for item in value]
        return name if isinstance(value, str) else value

    report = detcheck("run", detcheck.examples / "message_passing.json", "--steps", 2).report
    report["environment"] = [{"name": "", "first": "", "second": ""}]
    report["findings"][0] |= {"stack": ["", ""], "chain": [{"what": ""}] * 2, "launches": [{"name": ""}]}
    report["coverage"]["not_seen"] = [""]
    saved = detcheck.model(spoilt(report | {"last_output": "", "inconclusive": ""}), "saved.json")
    assert detcheck(*saving(["report", saved], *FILES)).status == 1
    assert_is_text(detcheck, show, NAMES[name] or name)


def test_a_file_name_that_is_no_utf8(detcheck, show):
    model = {"inputs": {"x": normal(2, seed=None)}, "forward": [node("y", "Neg", "x")]}
    detcheck(*saving(["run", detcheck.model(model, "caf\udce9.json")], *FILES))
    assert "caf\ufffd.json" in assert_is_text(detcheck, show, "x").title()


def test_a_model_cannot_have_another_file_quoted(detcheck):
    (detcheck.folder / "private.txt").write_text("secret\n")
    result = detcheck("run", trained([node("y", "Log", "w", source="private.txt:1")], parameters={"w": [-1]}))
    assert result.errors[0]["listing"] is None
