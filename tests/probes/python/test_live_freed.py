"""Programs that free the storages of tensors which live on, as offloading and sharding do."""

import pytest

OFFLOADING = """
    def free(tensor):
        tensor.untyped_storage().resize_(0)

    def fetch(tensor, host):
        tensor.untyped_storage().resize_(host.nbytes)
        tensor.data.copy_(host)

    class Shift(nn.Module):
        def __init__(self):
            super().__init__()
            self.host = torch.arange(8.0)
            self.table = nn.Parameter(self.host.clone(), requires_grad=False)
            self.register_buffer("half_table", self.table.data[4:])
            free(self.table)

        def forward(self, x, unread_view):
            if WHEN == "on use":
                fetch(self.table, self.host)
            x = x + self.table
            if WHEN != "round the call":
                free(self.table)
            return x

    shift = Shift()
    for step in range(4):
        if WHEN != "on use":
            fetch(shift.table, shift.host)
        loss = shift(net(batch(step == BAD_STEP)).repeat(1, 4), shift.half_table).square().mean()
        if WHEN == "round the call":
            free(shift.table)
        if WHEN == "ahead":
            fetch(shift.table, shift.host)
        update(optimizer, loss)
        size = shift.table.untyped_storage().nbytes()
        assert size == 32 and shift.table.equal(shift.host) if WHEN == "ahead" else size == 0
    print("the job has ended")
"""


def offloading(when, bad_step=None):
    return f"\n    WHEN, BAD_STEP = {when!r}, {bad_step}{OFFLOADING}"


@pytest.mark.parametrize("when", ["on use", "ahead", "round the call"])
def test_the_probe_leaves_freed_memory_alone(detcheck, unit_program, when):
    result = detcheck("run", *unit_program(offloading(when)).command)
    assert (result.status, result.report["findings"]) == (0, []), result.stdout


@pytest.mark.parametrize("when", ["on use", "ahead"])
def test_a_replay_puts_back_the_memory_that_it_frees_or_fills(watch, when):
    result = watch(offloading(when, bad_step=2))
    assert result.blamed("source", "step") == [(result.script.at("cause"), 2)]
    assert "the job has ended" in result.stdout


def test_a_step_that_needs_freed_memory_is_not_replayed(watch):
    result = watch(offloading("round the call", bad_step=2))
    [finding] = result.report["findings"]
    assert "whose memory the job has freed" in finding["cause"]
    assert "the job has ended" in result.stdout


def test_such_a_program_agrees_with_itself(detcheck, unit_program):
    train = unit_program(offloading("on use"))
    result = detcheck("compare", "--reference", f"{train.python} train.py", *train.command)
    assert (result.status, result.report["findings"]) == (0, []), result.stdout
