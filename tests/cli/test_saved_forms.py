"""Files as editors, spreadsheets and NumPy save them give the clean file's result."""

import json
import os

import numpy as np
import pytest
from graphs import node, trained

TABLE = np.array([[1.5, -2], [0.25, 4], [3, 8]], np.float32)


def model(x):
    forward = [
        node("y", "Gelu", "x", attributes={"approximate": "tanh"}, kernel="reference"),
        node("wide", "Cast", "y", attributes={"to": "float32"}),
        node("z", "MatMul", "wide", "w"),
    ]
    parameters = {"w": {"values": [1, 10], "dtype": "float32"}}
    return trained(forward, inputs={"x": x}, parameters=parameters, steps=2, loss_scale="dynamic")


def result_of(detcheck, *arguments, **options):
    result = detcheck("record", *arguments, **options)
    assert result.status == 0, result.stderr
    return result.report["runs"][0]["losses"], result.report["runs"][0]["fingerprint"]


@pytest.fixture
def clean(detcheck):
    return result_of(detcheck, model(TABLE.tolist()))


def test_a_model_from_a_windows_editor(detcheck, clean):
    text = "\ufeff// mine\n" + json.dumps(model(TABLE.tolist()), indent=1).replace("{", "{ /* a */", 1)
    (detcheck.folder / "edited.json").write_bytes(text.replace("\n", "\r\n").encode())
    assert result_of(detcheck, "edited.json") == clean


def test_ops_and_options_in_any_letter_case(detcheck, clean):
    text = json.dumps(model(TABLE.tolist()))
    for word in ("Gelu", "MatMul", "tanh", "reference", "float32", "dynamic", "SGD"):
        text = text.replace(f'"{word}"', f'"{word.swapcase()}"')
    options = ["--kernels", "Native", "--device", "CPU", "--isa", "SCALAR", "--probe", "Ops"]
    assert result_of(detcheck, detcheck.model(text), *options) == clean
    assert detcheck("run", "model.json", "--against", "isa=Scalar,kernels=REFERENCE").status == 0


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_arrays_in_any_order(detcheck, clean, version):
    with (detcheck.folder / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(TABLE.astype(">f4")), version)
    assert result_of(detcheck, model({"file": "x.npy"})) == clean


def test_a_compressed_archive(detcheck, clean):
    np.savez_compressed(detcheck.folder / "x.npz", x=np.asfortranarray(TABLE))
    assert result_of(detcheck, model({"file": "x.npz"})) == clean


@pytest.mark.parametrize("locale", ["C", "C.UTF-8", "de_DE.UTF-8", "tr_TR.ISO-8859-9"])
def test_a_spreadsheet_in_a_folder_with_accents(detcheck, clean, locale):
    folder = detcheck.folder / "mes données"
    folder.mkdir()
    text = '\ufeffMesures;;\r\n;;\r\nn°;taille, m;âge\r\n1;1,5;-2\r\n\r\n2; 0,25 ;4\r\n3;"3";8\r\n;;\r\n'
    (folder / "été 1.csv").write_bytes(text.encode())
    table = {"file": "été 1.csv", "columns": ["taille, m", "âge"]}
    path = detcheck.model(model(table), "mes données/modèle 1.json")
    assert result_of(detcheck, path, env=os.environ | {"LC_ALL": locale}) == clean
