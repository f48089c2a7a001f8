"""What the probe cannot see, or changes, is said."""


def test_another_backend_is_seen_into_and_flex_attention_is_one_op(detcheck, program):
    train = program("""
    from torch.nn.attention.flex_attention import flex_attention
    weight = nn.Parameter(torch.ones(4))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    traced = torch.compile(lambda x: (x * weight).log(), backend="aot_eager")  # traced
    flex_attention(*torch.ones(3, 1, 1, 4, 16))
    for step in range(3):
        update(optimizer, traced(torch.full((4,), 1.5 - step)).sum())
    """)
    result = detcheck("run", "--only", "replay", *train.command)
    assert result.blamed("source", "op", "step") == [(train.at("traced"), "log", 2)]
    assert "inside `flex_attention`" in " ".join(result.report["coverage"]["not_seen"])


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
