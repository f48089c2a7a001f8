"""What `detcheck import` runs: MESSAGE_FILE MODEL.onnx MODEL.json [OPTION=VALUE...]."""

from __future__ import annotations

import math
import os
import sys

try:
    import onnx
except ImportError:
    sys.exit("it lacks the onnx package; run `pip install onnx`, or name another interpreter with --python")
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from detcheck._import.graph import CannotImport
from detcheck._import.importer import import_model
from detcheck._import.options import Options, optimizer_named


def _pair(option: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise CannotImport(f"--{option} takes NAME=VALUE, not `{text}`")
    return name, value


def _rate(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise CannotImport(f"--lr must be a number from 0 up, not `{text}`")


def _options(words: list[str]) -> Options:
    given = [word.partition("=")[::2] for word in words]
    last = dict(given)
    options = Options(last.get("loss", ""), optimizer_named(last.get("optimizer", "Adam")))
    if "lr" in last and options.optimizer:
        options.optimizer["lr"] = _rate(last["lr"])
    options.steps = int(last.get("steps", options.steps))
    options.batch = int(last["batch"]) if "batch" in last else None
    options.freeze = [text for option, text in given if option == "freeze"]
    options.files = dict(_pair(option, text) for option, text in given if option == "data")
    for name, size in (_pair(option, text) for option, text in given if option == "dim"):
        if not size.isdecimal() or not 0 < int(size) < 2**31:
            raise CannotImport(f"the size of `{name}` must be a whole number from 1 up, not `{size}`")
        options.dims[name] = int(size)
    return options


def _load(path: str) -> tuple[onnx.ModelProto, list[str]]:
    """Also gives the files that hold its weights. The library keeps those within the model's folder."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.graph.output:
            raise CannotImport("it is no ONNX model, or has no outputs")
        folder = os.path.dirname(path)
        stored = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
        files = {os.path.join(folder, entry.value) for entry in stored if entry.key == "location"}
        onnx.load_external_data_for_model(model, os.path.abspath(folder))
    except DecodeError:
        raise CannotImport("it is no ONNX model, or is cut short") from None
    except onnx.checker.ValidationError as error:
        raise CannotImport(f"its external data cannot be read: {error}") from None
    return model, [path, *files]


def main(message_file: str, source: str, target: str, *words: str) -> int:
    try:
        options = _options(list(words))
        model, sources = _load(source)
        summary = import_model(model, target, options, sources)
        status, lines = 0, [f"wrote {target}", *(f"  {topic:<8}{text}" for topic, text in summary)]
    except CannotImport as error:
        status, lines = 2, [f"{source}: {error.args[0]}", *error.args[1:]]
    except OSError as error:
        status, lines = 2, [f"{source if error.filename == source else target}: {error.strerror}"]
    with open(message_file, "wb") as file:
        file.write(os.fsencode("\0".join(line.replace("\0", "\\0") for line in lines)))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
