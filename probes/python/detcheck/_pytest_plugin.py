"""The marker `detcheck`, which puts a test's body under `detcheck.check()`. pytest loads this by itself."""

from __future__ import annotations

import pytest

from detcheck._check import check


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "detcheck(fail_on='error', allow=None): fail on a NaN, an Inf, or an op that varies",
    )


def pytest_itemcollected(item: pytest.Item) -> None:
    if marker := item.get_closest_marker("detcheck"):
        item.runtest = check(**marker.kwargs)(item.runtest)  # type: ignore[method-assign]
