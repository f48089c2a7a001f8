"""Packs the libraries of some Debian packages for a machine that has a compiler but cannot install them."""

import argparse
import io
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

MOST_BYTES = 60 << 20
USEFUL = re.compile(r"/usr/include/|/cmake/|\.pc$|\.so$")
# These come with the other machine's compiler, and must match it.
SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")
PKG_CONFIG = """#!/bin/sh
root=$(cd "$(dirname "$0")/../.." && pwd)
export LD_LIBRARY_PATH="$root/runtime" PKG_CONFIG_SYSROOT_DIR="$root" PKG_CONFIG_LIBDIR="$root/pkgconfig"
exec "$root/usr/bin/pkgconf" "$@"
"""


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def files_of(packages: list[str]) -> Iterator[Path]:
    """With those of the development packages that they depend on, apart from the C library's."""
    for package in packages:
        listed = output_of("dpkg-query", "--listfiles", package).splitlines()
        yield from (Path(name) for name in listed if USEFUL.search(name) and Path(name).is_file())
        needs = output_of("dpkg-query", "--show", "--showformat=${Depends}", package)
        first_choices = re.findall(r"(?:^|, )(\S+-dev)\b", needs)
        yield from files_of([name for name in first_choices if name != "libc6-dev"])


def loaded_with(binary: Path) -> Iterator[Path]:
    yield from map(Path, re.findall(r"=> (/\S+)", output_of("ldd", binary)))
    if soname := re.search(r"SONAME\s+(\S+)", output_of("objdump", "-p", binary)):
        yield binary.resolve().with_name(soname[1])


def add_text(kit: tarfile.TarFile, name: str, text: str) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(text.encode()), 0o755
    kit.addfile(entry, io.BytesIO(text.encode()))


def pack(kit: tarfile.TarFile, packages: list[str]) -> None:
    files = sorted({*files_of(packages), Path("/usr/bin/pkgconf")})
    binaries = [path for path in files if path.suffix == ".so" or path.name == "pkgconf"]
    runtime = {path.name: path for binary in binaries for path in loaded_with(binary)}
    # CMake's files for a library name its real file.
    wanted = {str(path.relative_to("/")): path for path in files + [path.resolve() for path in binaries]}
    wanted |= {f"runtime/{name}": path for name, path in runtime.items() if not SYSTEM.match(name)}
    stored: dict[Path, str] = {}
    for name, path in wanted.items():
        if path.suffix == ".pc":
            public = re.sub(r"(?m)^Requires\.private:.*", "", path.read_text(encoding="utf-8"))
            add_text(kit, f"pkgconfig/{path.name}", public)
        elif stored.setdefault(path.resolve(), name) == name:
            kit.add(path.resolve(), name)
        else:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.LNKTYPE, stored[path.resolve()]
            kit.addfile(link)
    add_text(kit, "usr/bin/pkg-config", PKG_CONFIG)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--folder", type=Path, action="append", default=[], help="also take it, under cases/")
    parser.add_argument("packages", nargs="+")
    options = parser.parse_args()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(options.output, "w:gz", compresslevel=6) as kit:
        pack(kit, options.packages)
        for folder in options.folder:
            kit.add(folder, f"cases/{folder.name}", filter=writable)
    size = options.output.stat().st_size
    print(f"{options.output}: {size / (1 << 20):.1f} MiB")
    return 0 if size < MOST_BYTES else 1


def writable(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.mode |= 0o200
    return entry


if __name__ == "__main__":
    sys.exit(main())
