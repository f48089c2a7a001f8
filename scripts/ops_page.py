"""Rewrites the table of docs/ops.md from `detcheck ops`. Its arguments are the executable and the page."""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

TABLE = re.compile(r"(?<=<!-- From scripts/ops_page.py -->\n)(\|.*\n)*")


def list_ops(executable: str) -> dict[tuple[str, str], list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder) / "ops.json"
        subprocess.run([executable, "ops", "--json", listing], check=True, stdout=subprocess.DEVNULL)
        rows = json.loads(listing.read_text(encoding="utf-8"))["ops"]
    groups = defaultdict(list)
    for row in rows:
        gradient = "no gradient" if row["backward"] is None else ", ".join(row["backward"])
        groups[", ".join(row["forward"]) or "-", gradient or "-"].append(row["op"])
    return groups


def main(executable: str, page: str) -> None:
    table = "| Forward | Gradient | Ops |\n|---|---|---|\n"
    for (forward, gradient), names in sorted(list_ops(executable).items()):
        table += f"| {forward} | {gradient} | {' '.join(f'`{name}`' for name in sorted(names))} |\n"
    path = Path(page)
    path.write_text(TABLE.sub(table, path.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
