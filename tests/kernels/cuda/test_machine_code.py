"""Reads the PTX that the build put into the CUDA module's objects."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
OBJECTS = ROOT / "build/kernels/cuda/CMakeFiles"
SOURCES = sorted((ROOT / "kernels/cuda").glob("*.cu"))
FAULTS = {
    "a float atomic": r"(atom|red)(\.\w+)*\.(f|bf)\d+\w*",
    "an approximate instruction": r"\w+(\.\w+)*\.(approx|full)(\.\w+)*",
    "flush to zero": r"\w+(\.\w+)*\.ftz(\.\w+)*",
    # Without a rounding mode, the assembler may fuse them.
    "unrounded arithmetic": r"(add|sub|mul|mad)\.f(32|64)",
}

pytestmark = pytest.mark.skipif(not OBJECTS.exists(), reason="the build has no CUDA Toolkit")


def faults_in(ptx):
    assert ".entry" in ptx
    instructions = set(re.findall(r"(?m)^[\s{]*(?:@!?%\w+\s+)?([a-z]\w*(?:\.\w+)+)", ptx))
    return {fault for fault, form in FAULTS.items() if any(re.fullmatch(form, i) for i in instructions)}


def ptx_of(source):
    contents = next(OBJECTS.glob(f"*/{source.name}.o")).read_bytes()
    return b"\n".join(re.findall(rb"\.version \d+\.\d+[^\0]+", contents)).decode()


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_only_native_kernels_take_liberties(source):
    assert faults_in(ptx_of(source)) == ({"a float atomic"} if source.stem.startswith("native_") else set())


def test_each_fault_is_noticed(tmp_path):
    source = tmp_path / "loose.cu"
    source.write_text("__global__ void f(float* x, double* y) { atomicAdd(x, expf(x[1])); y[0] += y[1]; }")
    nvcc = re.search(r"CUDAToolkit_NVCC_EXECUTABLE:\w+=(.*)", (ROOT / "build/CMakeCache.txt").read_text())[1]
    subprocess.run([nvcc, "--ptx", "--use_fast_math", source, "-o", tmp_path / "loose.ptx"], check=True)
    assert faults_in((tmp_path / "loose.ptx").read_text()) == set(FAULTS)
