"""The native library's shortcut says of each op just what the probe's Python says."""

import pytest

# It keeps the bytes of each op's event, and with an argument sends every op the long way.
EAVESDROP = """
    import atexit, struct, sys
    from detcheck._adapters.torch import operators, observer
    from detcheck._protocol import channel, forms
    events, long_ways = [], []
    send, observe = channel.Channel.send_framed, observer.Observer.observe
    start = len(forms.before_event(0, 0, 0))
    reads = start + 8 + len(b"".join(forms.op_form(0, False, 0)))
    def listen(own, messages):
        at = 0
        while at < len(messages):
            size = struct.unpack_from("<Q", messages, at)[0]
            message, at = messages[at + 8 : at + 8 + size], at + 8 + size
            if message[0] == forms.before_event(0, 0, 0)[0] and message[start] == 0:
                # What reads nothing may be uninitialised.
                events.append((message if message[reads] else message[:-24]).hex())
        send(own, messages)
    channel.Channel.send_framed = listen
    observer.Observer.observe = lambda *args: long_ways.append(1) or observe(*args)
    if sys.argv[1] == "long":
        operators.Operator.is_plain = property(lambda _: False, lambda *_: None)
    """
MANY_KINDS = """
    import numpy as np
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU("tanh"), nn.Flatten())
    net.append(nn.Linear(12, 3))
    optimizer = torch.optim.AdamW(net.parameters(), foreach=True)
    shared = np.ones((4, 2, 5), np.float32)
    for step in range(2):
        shared[0, 0, 0] = step
        x = torch.from_numpy(shared) + torch.randn(4, 2, 5)
        for number in (1, 1.0, True, 0.0, -0.0):
            x = x + torch.full_like(x, number)
        x[:, 0].mul_(2)
        x.transpose(0, 2).add_(x.new_zeros(5, 2, 4))
        torch.empty(0).sum(), torch.eye(3).to_sparse().mul(2), x.to(torch.complex64).conj().abs()
        y = net(x).masked_fill(torch.eye(4, 3).bool(), -float("inf"))
        update(optimizer, y.softmax(1).t().contiguous().square().sum())
    open(sys.argv[1], "w").write("\\n".join([str(len(long_ways)), *events]))
    """


@pytest.mark.real_processes
@pytest.mark.parametrize("probes", ["ops", "replay"])
def test_both_ways_give_the_same_events(detcheck, program, tmp_path, probes):
    script = program(EAVESDROP + MANY_KINDS)
    for way in ("long", "short"):
        assert detcheck("record", "--probe", probes, *script.command, way).status == 0
    (long_ways, *expected), (remaining, *events) = (
        (tmp_path / way).read_text().splitlines() for way in ("long", "short")
    )
    assert len(events) > 200
    assert int(remaining) < int(long_ways) / 3
    assert events == expected


def test_each_product_of_a_line_is_replayed_at_first_and_then_in_every_third_step(detcheck, program):
    script = program("""
        weight = nn.Parameter(torch.ones(3))
        optimizer = torch.optim.SGD([weight], lr=0.01)
        for step in range(13):
            for size in (2, 3, 4, *range(5, 8 * (step == 8))):
                torch.ones(size, 2) @ torch.ones(2, 2)
            weight.backward(torch.ones(3))
            optimizer.step()
        """)
    assert (
        detcheck("run", "--only", "replay", *script.command).report["coverage"]["replays"] == 3 * (4 + 3) + 3
    )


def test_tensors_without_memory_and_lists_that_come_second_do_no_harm(detcheck, program):
    script = program("""
        torch.manual_seed(0)
        net, flat = nn.Linear(2, 2), torch.ones(8)
        net.register_buffer("shard", flat[4:])
        flat.untyped_storage().resize_(0)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        for step in range(2):
            y = net(torch.ones(2))
            [power] = torch._foreach_pow(2.0, [y])
            update(optimizer, torch.cat([y * 2, y * 3]).sgn().sum() + power.sum())
        """)
    assert detcheck("run", *script.command).status == 0


def test_a_discarded_model_is_freed(detcheck, program):
    script = program("""
        import gc, weakref
        def train(net, optimizer):
            for _ in range(2):
                update(optimizer, net(torch.ones(2)).sum())
        nets = [nn.Linear(2, 2) for _ in range(2)]
        optimizers = [torch.optim.Adam(net.parameters()) for net in nets]
        train(nets[0], optimizers[0])
        weight = weakref.ref(nets[1].weight)
        train(nets.pop(), optimizers.pop())
        gc.collect()
        train(nets[0], optimizers[0])
        assert weight() is None
        """)
    assert detcheck("record", *script.command).status == 0


def test_a_replay_that_differs_once_is_not_forgotten(detcheck, program):
    script = program("""
        calls = []
        def cumsum(x, dim, dtype=None):
            calls.append(1)
            return x + (len(calls) == 4)
        library = torch.library.Library("aten", "IMPL")
        library.impl("cumsum", cumsum, "CPU")
        weight = nn.Parameter(torch.ones(3))
        optimizer = torch.optim.SGD([weight], lr=0.01)
        for step in range(3):
            update(optimizer, (weight * torch.ones(3).cumsum(0)).sum())  # varies
        """)
    result = detcheck("run", "--only", "replay", *script.command)
    assert result.blamed("op", "source", "step") == [("cumsum", script.at("varies"), 1)]


def test_tensors_that_are_swapped_without_a_hook_are_probed(detcheck, program):
    script = program("""
        net = nn.Linear(2, 2)
        net.register_buffer("mean", torch.zeros(2))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)
        for step in range(8):
            if step == 5:
                net._buffers["mean"] = torch.full([2], -1.0).sqrt()
            if step == 6:
                optimizer.state[net.bias]["extra"] = torch.full([2], -1.0).log()
            update(optimizer, net(torch.ones(2)).sum())
        """)
    rows = detcheck("record", *script.command).report["map"]["rows"]
    assert {row["name"]: row["first_amiss"] for row in rows if row["first_amiss"] is not None} == {
        "Linear.mean": 5,
        "optimizer.extra:Linear.bias": 6,
    }
