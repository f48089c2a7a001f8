"""Writes a short script that runs one op alone on the operands that it had."""

import os

from detcheck._protocol.records import Site

# The user's text goes in only as string literals.
_SCRIPT = '''\
"""Runs one op on the operands that it had in the training run, and says what it makes of them."""

import sys
from pathlib import Path

{body}

PLACE = {place!a}
REPEATS = 50
distinct = len({{bits(run()) for _ in range(REPEATS)}})
nonfinite = sum(map(count_nonfinite, run()))
print(f"{{PLACE}}: {{distinct}} distinct in {{REPEATS}} results; {{nonfinite}} elements are NaN or Inf")
sys.exit(distinct > 1 or nonfinite > 0)
'''


def write_script(folder: str, site: Site, body: str) -> str:
    """`body` defines `run()`, `bits(results)` and `count_nonfinite(result)`. Returns the script's name."""
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, "reproduce.py"), "w") as file:
        file.write(_SCRIPT.format(body=body, place=f"{site.op} at {site.source}"))
    return "reproduce.py"
