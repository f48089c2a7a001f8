"""The rows of `./dev gpu` that check PyTorch programs."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Harness, Report, Row, blamed, errors_in, expect

HERE = Path(__file__).resolve().parent
MOST_PEAK_MEMORY = 1.15


class LiveChecks(Harness):
    def rows(self) -> Iterator[Row]:
        yield "PyTorch index_add", self.index_add
        yield "Triton atomics", partial(self.index_add, "compiled")
        yield "Triton NaN", self.triton_nan
        for backend in ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"):
            yield f"{backend.partition('_')[0].lower()} attention", partial(self.attention, backend)
        yield "LSTM with dropout", partial(self.healthy, "lstm")
        yield "cudnn.benchmark", self.convolution
        yield "activation checkpointing", self.checkpointing
        yield "CUDA graph", partial(self.healthy, "graph")
        yield "fused optimizer", self.fused_optimizer
        yield "loader workers", self.workers
        yield "remedies of our own", self.own_remedies
        yield "PyTorch on our kernels", self.reference_kernels
        yield "against the CPU", partial(self.healthy, "MATH", "--against", "device=cpu", "--steps", 1)

    def check(self, script: str, *words: object, options: tuple[object, ...] = ()) -> Report:
        self.need_real_card()
        report = self.detcheck("run", *options, "--", sys.executable, HERE / script, "cuda", *words)
        unseen = " ".join(report["coverage"]["not_seen"])
        expect("copied to the host" not in unseen and "which GPU kernels" not in unseen, unseen)
        return report

    def index_add(self, *words: str) -> str:
        report = self.check("racy_index_add.py", *words)
        errors = errors_in(report)
        expect(len(errors) == 1 and "index_add" in errors[0]["op"], f"{blamed(report)}")
        expect(bool(errors[0]["launches"]), "no kernel is listed")
        return verified(errors)

    def triton_nan(self) -> str:
        report = self.check("compiled_nan.py", options=("--against", "compile=off"))
        errors = errors_in(report)
        expect(
            [(error["op"], error["approximate"]) for error in errors] == [("log", False)], f"{blamed(report)}"
        )
        return f"log at {errors[0]['source']}, behind Triton's own dropout"

    def healthy(self, name: str, *options: object) -> str:
        report = self.check("live_programs.py", name, options=options)
        graver = [finding for finding in report["findings"] if finding["severity"] != "note"]
        expect(not graver, f"{graver}")
        return f"{report['runs'][0]['steps']} steps, and no finding"

    def attention(self, backend: str) -> str:
        """Whether a fused kernel races is up to the card."""
        errors = errors_in(self.check("live_programs.py", backend))
        expect(all("attention" in error["op"] for error in errors), f"{[error['op'] for error in errors]}")
        expect(
            not errors_in(self.check("live_programs.py", backend, "pinned")), "the advice does not mend it"
        )
        return verified(errors)

    def convolution(self) -> str:
        errors = errors_in(self.check("live_programs.py", "convolution"))
        expect(all("benchmark" in error["fix"]["advice"] for error in errors), f"{errors}")
        return verified(errors)

    def checkpointing(self) -> str:
        report = self.check("live_programs.py", "checkpointing")
        lines = [error["listing"]["lines"][3] for error in errors_in(report)]
        expect(len(lines) == 1 and "* 0).sqrt()" in lines[0], f"{blamed(report)}")
        return "the NaN is blamed on its own line"

    def fused_optimizer(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "peaks")
            report = self.check("live_programs.py", "fused", file, options=("--in-place",))
            plain, *probed = map(int, file.read_text().split())
        expect(not report["findings"], f"{report['findings']}")
        figures = f"replays take {max(probed) / plain:.2f}x the peak of memory"
        expect(max(probed) <= MOST_PEAK_MEMORY * plain, figures)
        return figures

    def own_remedies(self) -> str:
        errors = errors_in(self.check("live_programs.py", "warping"))
        expect(bool(errors) and all("pin()" in error["fix"]["advice"] for error in errors), f"{errors}")
        return verified(errors)

    def reference_kernels(self) -> str:
        self.need_real_card()
        for name in ("warping", "transformer"):
            command = ("record", "--kernels", "reference", "--", sys.executable, HERE / "live_programs.py")
            runs = [self.detcheck(*command, device, name)["runs"][0] for device in ("cuda", "cpu")]
            expect(runs[0]["uncovered_ops"] == [], f"{name}: {runs[0]['uncovered_ops']}")
            expect(runs[0]["fingerprint"] == runs[1]["fingerprint"], f"{name} has other bits than on the CPU")
        return "the same bits as on the CPU"

    def workers(self) -> str:
        errors = errors_in(self.check("live_programs.py", "workers"))
        expect([error["phase"] for error in errors] == ["input"], f"{errors}")
        return verified(errors)


def verified(errors: list[Report]) -> str:
    expect(all(error["fix"]["verified"] for error in errors), "a fix was not verified")
    return ", ".join(f"{error['op']} at {error['source']}, fix verified" for error in errors) or "it repeats"
