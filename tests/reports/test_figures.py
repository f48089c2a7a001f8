"""What the map, the graph and the histogram hold, on runs whose course is known."""

import numpy as np
import pytest
from graphs import node, normal, trained
from safetensors.numpy import load_file
from samples import GRAPH_NETWORK, LONG_SUM, diff, late_nan, layers, live


def cells_of(result):
    return {(row["group"], row["name"]): row["cells"] for row in result.report["map"]["rows"]}


def test_a_nan_spreads_from_its_node_and_step(detcheck):
    cells = cells_of(detcheck("run", late_nan(2, steps=5)))
    assert cells["forward", "share"] == "-----"
    assert cells["forward", "root"] == "--nnn"
    assert cells["forward", "n0"] == "---nn"
    assert cells["parameter", "w"] == "==nnn"


def test_a_diff_compares_each_node(detcheck):
    cells = cells_of(detcheck(*diff(detcheck)))
    assert cells["input", "x"] == "==d="
    assert cells["forward", "early"] == "===d"
    assert cells["forward", "scaled"] == cells["parameter", "w"] == "==dd"


def test_nothing_is_drawn_that_was_not_probed(detcheck):
    assert cells_of(detcheck("run", layers(), "--from-step", 2))["forward", "early"] == "..--"
    cells = cells_of(detcheck("record", layers(), "--probe", "none"))
    assert (cells["loss", "loss"], cells["parameter", "w"]) == ("----", "-..-")
    assert ("forward", "early") not in cells


def test_an_op_that_varies_is_marked_where_it_did(detcheck):
    result = detcheck("run", GRAPH_NETWORK, "--steps", 3, "--threads", 1)
    cells = cells_of(result)
    assert {place for place, row in cells.items() if "v" in row} == {
        ("forward", "receive"),
        ("backward", "send"),
    }
    assert result.report["divergence"]["provoked"] and cells["parameter", "encoder"].endswith("d")


@pytest.mark.parametrize("options", [[], ["--only", "nonfinite"]])
@pytest.mark.slow
def test_folding_keeps_the_start_of_trouble_exact(detcheck, options):
    drawn = detcheck("run", late_nan(1234, steps=3000, depth=200), *options).report["map"]
    columns = [(column["first"], column["last"]) for column in drawn["columns"]]
    assert len(columns) <= 100 and len(drawn["rows"]) < 150
    assert [first for first, _ in columns] == [0, *(last + 1 for _, last in columns[:-1])]
    start = columns.index((1234, 1234))
    (root,) = (row for row in drawn["rows"] if row["name"] == "root")
    assert (root["count"], root["first_amiss"], root["cells"].index("n")) == (1, 1234, start)
    assert sum(row["count"] for row in drawn["rows"] if row["group"] == "forward") == 205
    assert not any(set(row["cells"][:start]) & set("nN") for row in drawn["rows"])
    # A run that is wound back to a late step reports its initial values there.
    assert all(row["cells"].rstrip(".") == "-" for row in drawn["rows"] if row["group"] == "init")


def test_the_graph_has_the_model_s_edges(detcheck):
    forward = [
        node("far", "Neg", "w"),
        node("a", "Abs", "far"),
        node("b", "Neg", "a"),
        node("bad", "Log", "b"),
    ]
    graph = detcheck("run", trained(forward, parameters={"w": normal(2)})).errors[0]["graph"]
    nodes = {i: op for i, op in enumerate(graph["nodes"]) if op["phase"] == "forward"}
    ends = [(edge["from"], edge["to"]) for edge in graph["edges"]]
    edges = {
        (nodes[start]["node"], nodes[end]["node"]) for start, end in ends if {start, end} <= nodes.keys()
    }
    assert edges == {("a", "b"), ("b", "bad"), ("bad", "loss")}
    by_name = {op["node"]: op for op in nodes.values()}
    assert by_name["bad"]["first_nonfinite"] == 0 and by_name["a"]["left_out"] > 0


def test_the_histogram_and_widest_gaps_match_numpy(detcheck):
    model = LONG_SUM | {"steps": 1}
    sides = []
    for kernels in ("native", "reference"):
        detcheck("record", model, "--kernels", kernels, "--threads", 1, "--save", "z.safetensors")
        sides.append(load_file(detcheck.folder / "z.safetensors")["z"])
    result = detcheck("run", model, "--threads", 1, "--against", "kernels=reference", "--bitwise")
    size = result.errors[0]["size"]
    ranks = [np.sign(side).astype(np.int64) * np.abs(side).view(np.int32) for side in sides]
    ulps = np.abs(ranks[0] - ranks[1])
    assert size["histogram"] == np.bincount(np.log2(ulps[ulps > 0]).astype(int)).tolist()
    gaps = np.abs(sides[0].astype(float) - sides[1])
    widest = [tuple(gap["element"]) for gap in size["widest"]]
    assert [gaps[at] for at in widest] == sorted(gaps.flat, reverse=True)[:8]
    assert [(gap["first"], gap["ulps"]) for gap in size["widest"]] == [
        (sides[0][at], ulps[at]) for at in widest
    ]


@pytest.mark.slow
def test_a_program_s_own_lines_are_quoted(detcheck):
    (error,) = detcheck(*live(detcheck)).errors
    listing = error["listing"]
    assert (listing["first"], listing["marked"], len(listing["lines"])) == (5, 8, 7)
    assert ".sqrt()" in listing["lines"][3]
