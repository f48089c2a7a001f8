"""Times the opening of the HTML report on 5,000 nodes and 1,000 steps, with one finding and with 5,000."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
DEBIAN_CHROMIUM = Path("/usr/lib/chromium/chromium-headless-shell")
NODES = 5000
ROUNDS = 7
AFTER_A_PAINT = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def chain() -> dict[str, Any]:
    """A chain of nodes, whose first takes the root of a negative number from step 700 on."""
    forward: list[dict[str, Any]] = [
        {"name": "left", "op": "Sub", "inputs": [699, "step"]},
        {"name": "share", "op": "Cast", "inputs": ["left"], "attributes": {"to": "float32"}},
        {"name": "root", "op": "Sqrt", "inputs": ["share"]},
        {"name": "n0", "op": "Mul", "inputs": ["w", "root"]},
        *({"name": f"n{i}", "op": "Neg", "inputs": [f"n{i - 1}"]} for i in range(1, NODES)),
    ]
    trained = {"parameters": {"w": 1}, "loss": f"n{NODES - 1}", "optimizer": {"type": "SGD"}}
    return {"steps": 1000, "forward": forward, **trained}


def unseeded() -> dict[str, Any]:
    """Each node reads its own unseeded draw."""
    return {
        "steps": 1000,
        "inputs": {f"x{i}": {"normal": [0, 1], "shape": [2], "seed": None} for i in range(NODES)},
        "forward": [{"name": f"n{i}", "op": "Neg", "inputs": [f"x{i}"]} for i in range(NODES)],
    }


def seconds_to_open(browser: Browser, path: Path) -> float:
    page = browser.new_page()
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_selector(".map .cells", state="attached")
    page.evaluate(AFTER_A_PAINT)
    seconds = time.perf_counter() - start
    page.close()
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        browser = playwright.chromium.launch(
            executable_path=DEBIAN_CHROMIUM if DEBIAN_CHROMIUM.exists() else None
        )
        for model in (chain(), unseeded()):
            (folder / "model.json").write_text(json.dumps(model), encoding="utf-8")
            options = ["--max-runs", "2", "--json", "report.json", "--html", "report.html"]
            command = [str(ROOT / "build" / "detcheck"), "run", "model.json", *options]
            subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=False)
            findings = json.loads((folder / "report.json").read_text(encoding="utf-8"))["findings"]
            times = [seconds_to_open(browser, folder / "report.html") for _ in range(ROUNDS)]
            print(
                f"findings: {len(findings):,}; {(folder / 'report.html').stat().st_size / 1e6:.2f} MB; "
                f"opens in {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
            )


if __name__ == "__main__":
    main()
