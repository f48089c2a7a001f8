"""The schemas. tests/conftest.py also holds every report and model of the other tests against them."""

import json

import jsonschema
import pytest
from graphs import node
from samples import EXAMPLES

ROOT = EXAMPLES.parent


@pytest.mark.parametrize("name", ["model", "report"])
def test_a_schema_is_valid_and_its_keys_are_documented(name):
    schema = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    manual = (ROOT / "docs" / {"model": "model-file.md", "report": "json-report.md"}[name]).read_text()
    keys = {key for part in schema["definitions"].values() for key in part.get("properties", ())}
    assert keys and {key for key in keys if key not in manual} == set()


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_an_example_and_what_is_written_for_it_are_valid(detcheck, example):
    assert detcheck("run", example).report
    for model in (example, *(detcheck.folder / "detcheck-out").rglob("*.json")):
        detcheck.model_schema.validate(json.loads(model.read_text()))


def test_the_model_s_schema_lists_every_op(detcheck):
    listed = detcheck.model_schema.schema["definitions"]["node"]["properties"]["op"]["enum"]
    assert sorted(listed) == sorted(row["op"] for row in detcheck("ops").report["ops"])


@pytest.mark.parametrize(
    "model",
    [
        {"stpes": 1},
        {"steps": 0},
        {"inputs": {"x": {"shape": [1]}}},
        {"inputs": {"x": {"fill": 1, "normal": [0, 1]}}},
        {"inputs": {"x": ["one"]}},
        {"forward": [node("y", "Rleu", 1)]},
        {"forward": [{"op": "Relu", "inputs": [1]}]},
        {"optimizer": {"type": "SGD", "betas": [0.9, 0.99]}},
        {"precision": "float16"},
    ],
    ids=str,
)
def test_the_schema_refuses_what_detcheck_does(detcheck, model):
    assert not detcheck.model_schema.is_valid(model)
    assert detcheck("run", model).report is None
