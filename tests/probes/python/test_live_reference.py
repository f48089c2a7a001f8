"""Programs on the reference kernels, under detcheck."""

import pytest

EVERY_KIND = """
    import threading
    torch.manual_seed(0)
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(
                nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(8), nn.SiLU(),
                nn.Upsample(scale_factor=1.5, mode="bicubic"), nn.AdaptiveAvgPool2d(5), nn.GroupNorm(2, 8),
            )
            self.encoder = nn.TransformerEncoderLayer(25, 5, 64, activation="gelu", batch_first=True)
            self.recurrent, self.table = nn.LSTM(25, 40, batch_first=True), nn.Embedding(9, 25)
            nn.init.trunc_normal_(self.table.weight)
        def forward(self, x):
            tokens = self.stem(x).flatten(2) + self.table(torch.randint(9, (len(x), 8)))
            return self.recurrent(self.encoder(tokens))[0][:, -1]
    class Noisy(torch.utils.data.Dataset):
        def __len__(self): return 12
        def __getitem__(self, at): return torch.randn(3, 12, 12).tanh(), at
    model = Net().to(torch.float64 if "float64" in sys.argv else torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), fused="fused" in sys.argv)
    def train():
        for x, y in torch.utils.data.DataLoader(Noisy(), 6, shuffle=True, num_workers="workers" in sys.argv):
            with torch.autocast("cpu", enabled="autocast" in sys.argv):
                loss = F.cross_entropy(model(x.to(model.table.weight.dtype)), y, label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=True)
            optimizer.step()
    if "thread" in sys.argv:
        thread = threading.Thread(target=train)
        thread.start(), thread.join()
    else:
        train()
"""


def first_run(result):
    assert result.status == 0, result.stdout
    return result.report["runs"][0]


@pytest.mark.real_processes
@pytest.mark.parametrize("words", [["workers"], ["autocast", "fused"], ["float64", "thread"]])
def test_other_threads_and_instruction_sets_give_the_same_bits(detcheck, program, words):
    record = ["record", "--kernels", "reference"]
    command = [*program(EVERY_KIND).command, *words]
    best = first_run(detcheck(*record, "--threads", 2, "--probe", "ops", *command))
    plainest = first_run(detcheck(*record, "--threads", 1, "--isa", "scalar", *command))
    assert (best["steps"], best["kernel_set"], best["uncovered_ops"]) == (2, "reference", [])
    assert (best["fingerprint"], best["losses"]) == (plainest["fingerprint"], plainest["losses"])


def test_the_probes_leave_attention_on_them_in_inference_mode(detcheck, small_program):
    body = """
    class Tagged(torch.Tensor):
        pass
    with torch.inference_mode():
        F.scaled_dot_product_attention(*[torch.ones(1, 2, 5, 8)] * 3), Tagged([1.0])
    train()
    """
    result = detcheck("record", "--kernels", "reference", "--probe", "ops", *small_program(body).command)
    assert first_run(result)["uncovered_ops"] == []


def test_nothing_is_left_to_vary_and_the_pass_says_what_the_real_job_needs(detcheck, program):
    result = detcheck("run", "--kernels", "reference", *program(EVERY_KIND).command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert "same bits on every machine" in result.stdout and "detcheck.torch.reference()" in result.stdout


def test_the_real_job_gets_the_same_bits_by_calling_reference(detcheck, small_program):
    body = """
    import detcheck
    if "own" in sys.argv:
        detcheck.torch.reference()
    torch.manual_seed(1)
    for layer in model[::2]:
        layer.reset_parameters()
    x = torch.randn(7, 3)
    train(), train()
    """
    command = small_program(body).command
    told = first_run(detcheck("record", "--kernels", "reference", *command))
    own = first_run(detcheck("run", *command, "own"))
    assert own["fingerprint"] == told["fingerprint"] != first_run(detcheck("record", *command))["fingerprint"]
    assert (own["kernel_set"], own["uncovered_ops"]) == ("reference", None)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_op_without_a_reference_kernel_is_named_and_the_same_bits_are_not_claimed(
    detcheck, small_program, workers
):
    train = small_program(f"""
    spectrum = lambda rows: torch.view_as_real(torch.fft.rfft(torch.stack(rows))).flatten(1)[:, :3]
    for x in torch.utils.data.DataLoader(list(x), 4, collate_fn=spectrum, num_workers={workers}):
        train()
    """)
    result = detcheck("record", "--kernels", "reference", "--trace", "a.trace", *train.command)
    assert first_run(result)["uncovered_ops"] == ["aten._fft_r2c"]
    assert "aten._fft_r2c" in result.stdout and "same bits on every machine" not in result.stdout
    assert first_run(detcheck("diff", "a.trace", "a.trace"))["uncovered_ops"] == ["aten._fft_r2c"]


def test_a_nan_is_still_blamed_on_its_line(detcheck, small_program):
    train = small_program("""
    for step in range(3):
        h = F.dropout(model(x), 0.1)
        update(optimizer, (h.abs() + 1 - 9 * (step == 1)).log().mean())  # root
    """)
    result = detcheck("run", "--kernels", "reference", *train.command)
    assert result.blamed("op", "source", "step") == [("log", train.at("root"), 1)]


def test_deterministic_is_pytorchs_switch(detcheck, small_program):
    train = small_program("assert torch.are_deterministic_algorithms_enabled()\ntrain()")
    run = first_run(detcheck("record", "--kernels", "deterministic", *train.command))
    assert (run["kernels"], run["kernel_set"], run["uncovered_ops"]) == ("reference", "deterministic", None)


@pytest.mark.parametrize(("own", "other"), [("native", "reference"), ("reference", "native")])
def test_either_kind_of_kernels_can_be_the_other_side(detcheck, small_program, own, other):
    train = small_program("""
    terms = torch.arange(1.0, 90000).sin()
    sums = terms.cumsum(0)  # sum
    update(optimizer, model(x).sum() + sums[-1])
    """)
    result = detcheck("run", "--kernels", own, "--against", f"kernels={other}", *train.command)
    assert result.status == 0
    assert ("cumsum", train.at("sum")) in [(one["op"], one["source"]) for one in result.findings("note")]


def test_tensorflow_is_refused_with_the_upgrade_step(detcheck, tf_program):
    train = tf_program("""
    weight, optimizer = tf.Variable(normal(3)), keras.optimizers.SGD()
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(weight**2)
    optimizer.apply([tape.gradient(loss, weight)], [weight])
    """)
    result = detcheck("run", "--kernels", "reference", *train.command)
    assert result.status == 2 and "`--kernels deterministic`" in result.stdout
    assert (
        first_run(detcheck("record", "--kernels", "deterministic", *train.command))["kernel_set"]
        == "deterministic"
    )
