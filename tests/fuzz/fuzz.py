"""Fuzzes each parser, starting from the files in testdata and what detcheck makes of them."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-fuzz"
CORPUS = BUILD / "corpus"
# The longest input of each, in bytes.
PARSERS = {"model": 8192, "safetensors": 2048, "npy": 1024, "csv": 512, "trace": 16384, "report": 32768}


def write_seeds() -> None:
    for parser in PARSERS:
        (CORPUS / parser).mkdir(parents=True, exist_ok=True)
    for model in (ROOT / "testdata").glob("*.json"):
        shutil.copy(model, CORPUS / "model")
        for words in (
            ["record", "--steps", "1", "--trace", f"trace/{model.stem}"],
            ["run", "--json", f"report/{model.stem}"],
        ):
            subprocess.run([ROOT / "build/detcheck", *words, model], cwd=CORPUS, capture_output=True)
    for number, table in enumerate(
        ['a,b\n1,"2.5"\n', 'title\r\nb;"x ""y""\n";a\r\n1,5;;2', "a\tb\n1\ttrue\n"]
    ):
        (CORPUS / "csv" / str(number)).write_text(table)
    for number, dtype in enumerate(["<f4", ">f8", "<f2", "<i8", ">i2", "u1", "?"]):
        array = np.arange(6).reshape(2, 3).astype(dtype)
        with (CORPUS / "npy" / str(number)).open("wb") as file:
            np.lib.format.write_array(file, array.T if number % 2 else array, (1 + number % 3, 0))
        tensors = {f"w/part_{part}": array for part in range(1 + number % 2)}
        save_file(tensors, CORPUS / "safetensors" / str(number), {"step": "1"})


def fuzz(parser: str, seconds: int) -> bool:
    log = BUILD / f"{parser}.log"
    options = [f"-max_total_time={seconds}", f"-max_len={PARSERS[parser]}", "-timeout=20"]
    with log.open("w") as file:
        done = subprocess.run(
            [BUILD / "tests/fuzz_parsers", CORPUS / parser, f"-artifact_prefix={BUILD}/{parser}-", *options],
            env=os.environ | {"DETCHECK_FUZZ_PARSER": parser},
            stderr=file,
        )
    if done.returncode == 0:
        print(f"{parser}: no finding in", *re.findall(r"Done (\d+ runs)", log.read_text()), flush=True)
    else:
        print(f"{parser}: a finding; see {log}", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("--only", choices=PARSERS, action="append", help="a parser; may be repeated")
    parser.add_argument("--seconds", type=int, default=600, help="for each parser")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="parsers at a time")
    arguments = parser.parse_args()
    write_seeds()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passes = list(pool.map(lambda name: fuzz(name, arguments.seconds), arguments.only or PARSERS))
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
