"""What the probe cannot see, or changes, is said."""


def test_compiled_regions_are_seen_into_or_reported_as_unseen(detcheck, program):
    train = program("""
    weight = nn.Parameter(torch.ones(4))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    traced = torch.compile(lambda x: (x * weight).tanh(), backend="aot_eager")
    fused = torch.compile(lambda x: x.log() + 1)  # fused
    torch.cond(weight.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (torch.ones(2),))
    for step in range(3):
        data = fused(torch.full((4,), 1.5 - step))
        update(optimizer, traced(data).sum())
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source", "op", "step") == [(train.at("fused"), "compiled region", 2)]
    unseen = " ".join(result.report["coverage"]["not_seen"])
    assert "torch.compile" in unseen
    assert "inside `cond`" in unseen


def test_a_kernel_that_bypasses_the_dispatcher_does_not_get_the_next_op_blamed(detcheck, program):
    train = program("""
    @torch.library.custom_op("own::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2
    values = twice(torch.rand(4))
    import ctypes
    ctypes.c_float.from_address(values.data_ptr()).value = float("nan")
    print(values.exp())
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("op") == [("write outside any op",)]
    unseen = " ".join(result.report["coverage"]["not_seen"])
    assert "own.twice" in unseen
    assert "custom kernel" in unseen


def test_probes_that_change_the_result_are_said_to(detcheck, program):
    train = program("""
    print(torch.ones(2) * torch._C._len_torch_dispatch_stack())
    """)
    result = detcheck("run", *train.command)
    assert result.status == 0
    assert [finding["kind"] for finding in result.report["findings"]] == ["probe_effect"]


def test_views_that_are_lazily_conjugated_are_no_findings(detcheck, program):
    train = program("""
        torch.manual_seed(0)
        a, b, c = torch.randn(3, 3, 3, dtype=torch.complex64)
        c.conj().addmm_(a, b)
        print(c, a.conj())
    """)
    assert detcheck("run", *train.command).report["findings"] == []
