"""Runs clang-tidy in parallel, and skips each source that has passed with the same contents before.

Run it from the project's root. A header is checked through a source that includes it.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path.cwd().resolve()
OPTIONS = ["--quiet", "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-error"]


@dataclass(frozen=True)
class Source:
    path: Path
    folder: Path
    command: tuple[str, ...]  # Without its output, and without -Werror, which OPTIONS overrides.


def read_sources(build: Path) -> dict[Path, Source]:
    sources = {}
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        words = shlex.split(entry["command"])
        output = words.index("-o")
        command = tuple(word for word in words[:output] + words[output + 2 :] if word != "-Werror")
        path = Path(entry["file"]).resolve()
        sources[path] = Source(path, Path(entry["directory"]), command)
    return sources


@functools.cache
def files_read_by(source: Source) -> list[Path]:
    """The source and all its headers, the system's too, as the compiler lists them."""
    rule = subprocess.run([*source.command, "-M"], cwd=source.folder, stdout=subprocess.PIPE, check=True)
    names = re.findall(r"(?:\\ |[^\s\\])+", rule.stdout.decode().partition(":")[2])
    return [real_path(source.folder / name.replace("\\ ", " ")) for name in names]


@functools.cache
def real_path(path: Path) -> Path:
    return path.resolve()


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def key_of(source: Source, version: str) -> str:
    """Covers all that the result depends on, except where the checkout lies."""
    configs = [config for folder in source.path.parents if (config := folder / ".clang-tidy").exists()]
    files = [f"{path} {digest_of(path)}" for path in configs + files_read_by(source)]
    text = "\n".join([version, *OPTIONS, *source.command, *files]).replace(str(ROOT), "")
    return hashlib.sha256(text.encode()).hexdigest()


def choose_sources(files: list[Path], sources: dict[Path, Source]) -> list[Source]:
    chosen = [sources[path] for path in files if path in sources]
    for path in files:
        if path in sources or any(path in files_read_by(source) for source in chosen):
            continue
        nearest_first = sorted(sources.values(), key=lambda source: source.path.parent != path.parent)
        includer = next((source for source in nearest_first if path in files_read_by(source)), None)
        if includer is None:
            sys.exit(f"{os.path.relpath(path)}: the build neither compiles nor includes this file")
        chosen.append(includer)
    return chosen


def check(command: list[str], source: Source, mark: Path) -> bool:
    done = subprocess.run([*command, source.path], capture_output=True, text=True, check=False)
    passed = done.returncode == 0
    print(f"clang-tidy {os.path.relpath(source.path)}", flush=True)
    if passed:
        mark.touch()
    else:
        print(done.stdout + done.stderr, end="", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="the folder with compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True, help="where clean results are remembered")
    parser.add_argument("--program", default="clang-tidy", help="which clang-tidy to run")
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)

    about = subprocess.check_output([options.program, "--version"], text=True)
    version = "".join(line for line in about.splitlines() if "version" in line)  # Not the host's CPU.
    command = [options.program, *OPTIONS, "-p", str(options.build)]
    files, sources = [path.resolve() for path in options.files], read_sources(options.build)
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", len(os.sched_getaffinity(0))))
    with ThreadPoolExecutor(jobs) as pool:
        # Listing the headers is most of the work when nothing has changed. Later calls find them cached.
        list(pool.map(files_read_by, [sources[path] for path in files if path in sources]))
        chosen = choose_sources(files, sources)
        marks = {source: options.cache / key_of(source, version) for source in chosen}
        stale = [source for source in chosen if not marks[source].exists()]
        results = list(pool.map(lambda source: check(command, source, marks[source]), stale))
    print(f"clang-tidy: {len(chosen) - len(stale)} cached, {len(stale)} run, {results.count(False)} failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(f"failed: {shlex.join(error.cmd)}")
