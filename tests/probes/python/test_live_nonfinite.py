import subprocess

import pytest


def test_a_backward_nan_is_blamed_on_its_forward_line_and_reproduced(detcheck, program, tmp_path):
    train = program("""
    torch.manual_seed(0)
    class Length(nn.Module):
        def forward(self, x):
            return x.square().sum(1).pow(0.5)  # root
    model = nn.Sequential(nn.Linear(3, 3, bias=False), Length())
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    for step in range(4):
        update(optimizer, model(torch.randn(5, 3) * (step != 2)).sum())  # call
    """)
    (error,) = detcheck("run", *train.command).errors
    assert (error["source"], error["op"], error["phase"], error["step"]) == (
        train.at("root"),
        "pow",
        "backward",
        2,
    )
    assert (error["module"], error["tensors"][0], error["approximate"]) == ("1", "0.weight", False)
    assert error["stack"][1].startswith(train.at("call"))
    shown = subprocess.run([train.python, tmp_path / error["reproducer"]], capture_output=True, text=True)
    assert shown.returncode == 1
    assert "5 elements are NaN or Inf" in shown.stdout


def test_origins_are_found_through_every_kind_of_tensor(detcheck, program):
    train = program("""
    import threading
    grid = torch.ones(4, 6)
    grid[:, ::2].sub_(1).log_()  # strided
    print(grid)

    pair = [torch.ones(2), torch.zeros(2)]
    torch._foreach_reciprocal_(pair)  # foreach
    print(pair)

    sparse = torch.eye(3).to_sparse() * 1e30
    sparse = sparse * 1e30  # sparse
    print(sparse.to_dense())

    print(torch.full((2,), 300.0).half().square())  # half

    thread = threading.Thread(target=lambda: print(torch.full((2,), -1.0).sqrt()))  # thread
    thread.start()
    thread.join()

    scores = torch.zeros(2, 3).masked_fill(torch.eye(2, 3) > 0, -torch.inf)
    print(scores.softmax(1))

    logs = torch.tensor([0.0, -torch.inf]).log_softmax(0)
    print(logs.exp() * logs)  # entropy

    import numpy
    features = numpy.log(numpy.arange(2.0))
    features = torch.from_numpy(features)  # data
    print(features - features.mean())
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    marks = ("strided", "foreach", "sparse", "half", "thread", "entropy", "data")
    assert result.blamed("source") == sorted((train.at(mark),) for mark in marks)
    assert result.report["coverage"]["runs"] == 1


def test_a_nan_that_stays_in_a_buffer_is_an_error(detcheck, program):
    train = program("""
    torch.manual_seed(0)
    model = nn.Linear(3, 1)
    model.register_buffer("average", torch.zeros(()))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(3):
        x = torch.randn(4, 3)
        model.average += x[: abs(step - 1)].mean()  # empty
        update(optimizer, model(x).sum())
    """)
    (error,) = detcheck("run", "--only", "nonfinite", *train.command).errors
    assert (error["source"], error["step"], error["tensors"]) == (train.at("empty"), 1, ["Linear.average"])


def test_a_program_that_stops_at_a_bad_loss_still_gets_its_origin(detcheck, program):
    train = program("""
    torch.manual_seed(0)
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(4):
        weight = torch.tensor(1.5 - step).log()  # log
        loss = model(torch.ones(1)).sum() * weight
        if not torch.isfinite(loss):
            raise SystemExit(int(sys.argv[1]))
        update(optimizer, loss)
    """)
    failed = detcheck("run", "--only", "nonfinite", *train.command, 1)
    assert (failed.status, failed.blamed("source", "step")) == (1, [(train.at("log"), 2)])
    # Ending well, it may only have skipped a batch.
    quiet = detcheck("run", *train.command, 0)
    assert (quiet.status, quiet.report["divergence"]) == (0, None)
    assert [(warning["source"], warning["step"]) for warning in quiet.findings("warning")] == [
        (train.at("log"), 2)
    ]


@pytest.mark.real_processes
def test_a_healthy_program_of_many_layers_passes(detcheck, program):
    train = program("""
    torch.manual_seed(0)
    model = nn.ModuleDict({
        "words": nn.Embedding(20, 8, sparse=True),
        "bag": nn.EmbeddingBag(20, 8),
        "lstm": nn.LSTM(8, 8, batch_first=True),
        "attend": nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        "see": nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
    })
    dense = torch.optim.AdamW([p for n, p in model.named_parameters() if "words" not in n], fused=True)
    sparse = torch.optim.SparseAdam(model["words"].parameters())
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    mask = nn.Transformer.generate_square_subsequent_mask(6)
    for step in range(4):
        tokens = torch.randint(20, (3, 6))
        x = model["lstm"](model["words"](tokens) + model["bag"](tokens)[:, None])[0]
        x = torch.utils.checkpoint.checkpoint(model["attend"], x, mask, use_reentrant=False)
        with torch.autocast("cpu", torch.bfloat16):
            loss = model["see"](x[:, None]).float().sum() * 8
        model.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(dense)
        scaler.step(sparse)
        scaler.update(2.0 if step == 0 else None)
        with torch.inference_mode():
            print(model["attend"](x, mask).max())
        torch.func.jvp(nn.Linear(8, 2), (x,), (x,))
    """)
    result = detcheck("run", *train.command)
    assert (result.status, ["attention" in one["note"] for one in result.report["findings"]]) == (0, [True])
    assert result.report["coverage"]["skipped_updates"] == 2


def test_an_overflow_in_only_some_gradients_is_skipped_without_a_finding(detcheck, program):
    train = program("""
    small, large = nn.Parameter(torch.ones(2)), nn.Parameter(torch.ones(2))
    optimizer = torch.optim.SGD([small, large], lr=0.1)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**120)
    for factor in (1000, 1):
        optimizer.zero_grad()
        scaler.scale((small + (large - 1) * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    """)
    result = detcheck("run", "--only", "replay", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert result.report["coverage"]["skipped_updates"] == 1
