"""The reference float32 matrix product, beside NumPy's OpenBLAS and PyTorch."""

import ctypes
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from table import BUILD, NotComparable, Row, Setup

# m, k, n, and whether the left and the right operand are stored transposed.
PRODUCTS = {
    "square, 256": (256, 256, 256, False, False),
    "square, 1,024": (1024, 1024, 1024, False, False),
    "square, 2,048": (2048, 2048, 2048, False, False),
    "skinny, 15,000 by 128 by 128": (15000, 128, 128, False, False),
    "skinny, 32 by 1,024 by 1,024": (32, 1024, 1024, False, False),
    "left transposed, 128 by 15,000 by 128": (128, 15000, 128, True, False),
    "left transposed, 256 by 1,024 by 1,024": (256, 1024, 1024, True, False),
    "right transposed, 1,024 by 1,024 by 256": (1024, 1024, 256, False, True),
}
BURST_SECONDS = 0.12


def seconds_of(multiply: Callable[[], Any]) -> float:
    """The median of a burst's second half. By then the last contender's threads have stopped spinning."""
    time.sleep(BURST_SECONDS)
    times: list[float] = []
    while sum(times) < BURST_SECONDS or len(times) < 3:
        start = time.perf_counter()
        multiply()
        times.append(time.perf_counter() - start)
    return statistics.median(times[len(times) // 2 :])


def contenders(setup: Setup, sizes: tuple[int, int, int, bool, bool]) -> dict[str, Callable[[], Any]]:
    m, k, n, left_transposed, right_transposed = sizes
    left = torch.randn(k, m).T if left_transposed else torch.randn(m, k)
    right = torch.randn(n, k).T if right_transposed else torch.randn(k, n)
    results = torch.empty(m, n)
    arrays = [tensor.numpy() for tensor in (left, right, results)]
    multiply = ctypes.CDLL(str(BUILD / "tests" / "libbench_product.so")).multiply
    arguments = [setup.isa.encode(), (ctypes.c_int64 * 6)(*sizes, setup.threads)]
    arguments += [ctypes.c_void_p(tensor.data_ptr()) for tensor in (left, right)]
    multiply(*arguments, ctypes.c_void_p(results.data_ptr()))
    if not torch.allclose(results, left @ right, atol=1e-2):
        raise NotComparable(f"the products of sizes {sizes} differ")
    return {
        "detcheck": lambda: multiply(*arguments, None),
        "OpenBLAS": lambda: np.matmul(arrays[0], arrays[1], out=arrays[2]),
        "PyTorch": lambda: torch.mm(left, right, out=results),
    }


def product_rows(setup: Setup) -> Iterator[Row]:
    torch.set_num_threads(setup.threads)
    for name, sizes in PRODUCTS.items():
        products = contenders(setup, sizes)
        rounds = [{who: seconds_of(run) for who, run in products.items()} for _ in range(setup.rounds)]
        medians = {who: statistics.median(turn[who] for turn in rounds) for who in products}
        rival = min(("OpenBLAS", "PyTorch"), key=medians.__getitem__)
        rate = 2e-9 * sizes[0] * sizes[1] * sizes[2] / medians["detcheck"]
        values = [turn["detcheck"] / turn[rival] for turn in rounds]
        yield Row(f"Product, {name}", values, note=f"{rate:.0f} GFLOP/s; over {rival}")
