"""What a check on the CPU says of a GPU, and of the installed version."""

import os
import subprocess
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[3] / "build/python"


def test_the_table_covers_the_installed_versions_own_list(program):
    script = program("""
    import re
    from detcheck._adapters.torch.call import Call
    from detcheck._adapters.torch.documented import ENTRIES, documented_items, listing_of
    from detcheck._adapters.torch.kernels.coverage import rule_of
    from detcheck._adapters.torch.operators import operator_of

    items = documented_items()
    text = torch.use_deterministic_algorithms.__doc__
    lists = text[text.index("The following normally") : text.index("In addition, several")]
    for first_line in re.findall(r"\\* (:.*)", lists):
        whole = " ".join(lists[lists.index(first_line) :].split("* :")[0].split())
        assert whole.startswith(tuple(items)) or re.search("MPS|ROCm|quantized", whole), whole
    assert not [item for item in items if not any(re.search(entry.listed_as, item) for entry in ENTRIES)]
    known = {name.split("::")[1].split(".")[0].strip("_") for name in torch._C._dispatch_get_all_op_names()}
    assert not {op for entry in ENTRIES for op in entry.ops} - known

    for name in torch._C._dispatch_get_all_op_names():
        namespace, packet, overload, *_ = (*re.split("::|\\.", name), "default")
        for entry in ENTRIES if namespace == "aten" else ():
            is_mended = all(mended for item, mended in items.items() if re.search(entry.listed_as, item))
            is_plain = not re.search("out|grad_input|name|values", overload)
            if packet.strip("_") in entry.ops and is_plain and not is_mended:
                operator = operator_of(getattr(getattr(torch.ops.aten, packet), overload))
                assert rule_of(operator) or operator.sort.name == "COMPOSITE", name

    def has_remedy(op, *args):
        return listing_of(Call(operator_of(op), args, {})).has_remedy

    aten, x = torch.ops.aten, torch.zeros(1)
    mended = lists[: lists.index("throw")]
    assert has_remedy(aten.index_add.default) and not has_remedy(aten.avg_pool3d_backward.default)
    assert has_remedy(aten.scatter_reduce.two, x, 0, x, x, "sum")
    assert not has_remedy(aten.scatter_reduce.two, x, 0, x, x, "prod")
    assert has_remedy(aten.cumsum.default) == ("cumsum" in mended)
    assert has_remedy(aten.max_pool3d_with_indices_backward.default) == ("nn.MaxPool3d" in mended)
    """)
    subprocess.run([script.python, script.path], env=os.environ | {"PYTHONPATH": str(PACKAGE)}, check=True)


def test_every_matrix_product_may_use_tf32_once_it_is_allowed(program):
    script = program("""
    from types import SimpleNamespace
    from detcheck._adapters.torch.forcing.stretches import _may_use_tf32
    from detcheck._adapters.torch.sites import _COMMON_NAMES

    products = ["mm", "bmm", "addmm", "addbmm", "baddbmm"]
    sites = [SimpleNamespace(kernel=one, common_kernel=_COMMON_NAMES[one]) for one in [*products, "addcmul"]]
    assert not any(map(_may_use_tf32, sites))
    torch.set_float32_matmul_precision("high")
    assert [site.kernel for site in sites if _may_use_tf32(site)] == products
    """)
    subprocess.run([script.python, script.path], env=os.environ | {"PYTHONPATH": str(PACKAGE)}, check=True)


ON_THE_CPU = """
    import contextlib, detcheck
    from torch.nn.attention import SDPBackend, sdpa_kernel
    torch.manual_seed(0)
    how = sys.argv[1]
    torch.backends.cudnn.benchmark = how in ("plain", "pin")
    torch.use_deterministic_algorithms(how in ("warn", "strict"), warn_only=how == "warn")
    blocks = {"pin": detcheck.torch.pin, "math": lambda: sdpa_kernel(SDPBackend.MATH)}
    layer = nn.Conv2d(2, 2, 1)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
    with blocks.get(how, contextlib.nullcontext)():
        x = layer(torch.randn(1, 2, 6, 8))  # convolution
        x = F.scaled_dot_product_attention(x, x, x)  # fused
        x = F.scaled_dot_product_attention(x, x, x, dropout_p=0.1)  # dropout
    update(optimizer, x.square().mean())
"""


@pytest.mark.parametrize(
    ("how", "lines"),
    [
        ("plain", "convolution dropout fused"),
        ("warn", "dropout fused"),
        ("strict", ""),
        ("pin", ""),
        ("math", ""),
    ],
)
def test_run_warns_of_attention_and_benchmarking_until_they_are_mended(detcheck, program, how, lines):
    train = program(ON_THE_CPU)
    result = detcheck("run", *train.command, how)
    assert result.status == 0
    assert [one["source"] for one in result.report["findings"]] == list(map(train.at, lines.split()))


def test_record_gives_no_such_warning(detcheck, program):
    result = detcheck("record", "--probe", "replay", *program(ON_THE_CPU).command, "plain")
    assert result.report["findings"] == [] and result.report["coverage"]["replays"] > 0


def test_an_op_for_which_the_switch_would_raise_is_warned_of_until_it_is_pinned(detcheck, program):
    train = program("""
    import contextlib, detcheck
    torch.manual_seed(0)
    x = torch.randn(1, 1, 7, 7, requires_grad=True)
    with detcheck.torch.pin() if "pin" in sys.argv else contextlib.nullcontext():
        y = F.adaptive_avg_pool2d(x, 4)
    y.square().sum().backward()
    print(x.grad)
    """)
    (warning,) = detcheck("run", "--only", "replay", *train.command).findings("warning")
    assert "pin()" in warning["fix"]["advice"] and "use_deterministic" not in warning["fix"]["advice"]
    assert detcheck("run", "--only", "replay", *train.command, "pin").report["findings"] == []


@pytest.mark.real_processes
def test_a_newer_version_is_tried_with_a_note_and_an_old_bystander_does_no_harm(
    detcheck, small_program, tmp_path
):
    (tmp_path / "tensorflow.py").write_text("__version__ = '2.1.0'")
    train = small_program("import tensorflow\ntrain()")
    (tmp_path / "newer.py").write_text(
        "import runpy\nfrom detcheck._recorder import versions\n"
        "versions.Framework.is_untested = lambda framework, version: True\nrunpy.run_path('train.py')"
    )
    result = detcheck("run", "--", train.python, "newer.py")
    unseen = " ".join(result.report["coverage"]["not_seen"])
    assert result.status == 0 and "has not been tested" in unseen and "TensorFlow 2.1.0 is too old" in unseen
