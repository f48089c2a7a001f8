"""Puts a wheel's shared libraries inside it, with their licences, and tags it for manylinux.

`auditwheel repair` cannot: pip moves the executable and its modules out of site-packages, which would break
the paths that it writes.
"""

import argparse
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from os.path import relpath
from pathlib import Path

PLATFORM = f"manylinux_2_28_{platform.machine()}"
OPENED_LATER = "libopenblas.so.0"
# The CUDA module takes its libraries from the toolkit, as a build from source does.
CUDA_MODULE = "detcheck-cuda.so"


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def libraries_of(binary: Path, tools: Path) -> dict[str, Path]:
    """Those that come from the tools' folder, by the names that they are loaded by."""
    found = re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", binary))
    return {name: Path(path).resolve() for name, path in found if Path(path).resolve().is_relative_to(tools)}


def copy_licences(libraries: list[Path], tools: Path, folder: Path) -> None:
    for record in (tools / "conda-meta").glob("*.json"):
        package = json.loads(record.read_text())
        if any(str(library.relative_to(tools)) in package["files"] for library in libraries):
            own = folder / package["name"]
            own.mkdir(parents=True)
            (own / "SOURCE").write_text(
                f"{package['name']} {package['version']} from conda-forge: {package['license']}\n"
            )
            if (texts := Path(package["link"]["source"], "info/licenses")).is_dir():
                shutil.copytree(texts, own, dirs_exist_ok=True)


def bundle(root: Path, tools: Path) -> None:
    [data] = root.glob("*.data/data")
    folder = data / "lib/detcheck/libraries"
    binaries = [path for path in data.rglob("*") if path.is_file() and is_elf(path)]
    libraries = {OPENED_LATER: (tools / "lib" / OPENED_LATER).resolve()}
    for binary in (*binaries, libraries[OPENED_LATER]):
        libraries |= libraries_of(binary, tools)
    folder.mkdir()
    for name, source in libraries.items():
        binaries.append(Path(shutil.copy(source, folder / name)))
    copy_licences(list(libraries.values()), tools, folder / "licences")
    for binary in binaries:
        paths = ["$ORIGIN/" + relpath(folder, binary.parent)]
        if binary.name == CUDA_MODULE:
            earlier = output_of("patchelf", "--print-rpath", binary).strip().split(":")
            paths += [path for path in earlier if not Path(path).resolve().is_relative_to(tools)]
        output_of("strip", "--strip-unneeded", binary)
        # Unlike a run path, it comes before LD_LIBRARY_PATH, where a cluster's modules put older libraries.
        output_of("patchelf", "--force-rpath", "--set-rpath", ":".join(paths), binary)


def newest_glibc_in(root: Path) -> tuple[int, ...]:
    binaries = [path for path in root.rglob("*") if path.is_file() and is_elf(path)]
    needed = re.findall(r"Name: GLIBC_([\d.]+)", output_of("readelf", "--version-info", *binaries))
    return max(tuple(map(int, version.split("."))) for version in needed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument(
        "--tools", type=Path, required=True, help="the conda environment that it was built with"
    )
    parser.add_argument("--output", type=Path, required=True, help="a folder")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        output_of(sys.executable, "-m", "wheel", "unpack", "--dest", scratch, arguments.wheel)
        [root] = Path(scratch).iterdir()
        bundle(root, arguments.tools.resolve())
        if (version := newest_glibc_in(root)) > (2, 28):
            sys.exit(f"the wheel would need glibc {'.'.join(map(str, version))}")
        [description] = root.glob("*.dist-info/WHEEL")
        description.write_text(re.sub(r"(Tag: .*-)\S+", rf"\g<1>{PLATFORM}", description.read_text()))
        print(output_of(sys.executable, "-m", "wheel", "pack", "--dest-dir", arguments.output, root), end="")
    return 0


if __name__ == "__main__":
    sys.exit(main())
