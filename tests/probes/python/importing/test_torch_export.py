"""What training does and an export for inference would lose."""

import copy
import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from detcheck.torch import export

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def squares(output):
    return output.square().mean()


def exported(folder, model, inputs, **options):
    export(model, inputs, folder / "model.json", **options)
    return json.loads((folder / "model.json").read_text())


class CutOff(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 4, padding_idx=1)
        self.layer, self.frozen = nn.Linear(4, 4), nn.Linear(4, 4).requires_grad_(False)
        self.embedding = nn.Parameter(torch.tensor(0.5))  # The exporter has a node of this name.
        for name in ("average", "written", "replaced", "rebound"):
            self.register_buffer(name, torch.zeros(4))

    def forward(self, ids):
        x = self.table(ids) * self.embedding
        with torch.no_grad():
            teacher = self.layer(x).tanh()
            self.average.mul_(0.9).add_(x.mean(0), alpha=0.1)
        self.written.data.add_(x.data[0])
        self.replaced.data = x.data[1]
        self.rebound = self.rebound + x.detach()[3]
        y = self.layer(self.frozen(x)) + self.written + self.replaced * self.rebound
        return y * y.detach() + teacher * x + y.data.sin() + self.average


def test_gradients_stop_where_they_do_in_pytorch_and_buffers_change(check_export, tmp_path):
    check_export(CutOff(), (torch.tensor([0, 1, 1, 3]),), squares)
    model = json.loads((tmp_path / "model.json").read_text())
    assert set(model["parameters"]) == {"embedding", "table.weight", "layer.weight", "layer.bias"}
    assert list(model["inputs"]) == ["ids"]


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Parameter(torch.randn(2, 4, 6, 6))
        self.grid = nn.Parameter(torch.rand(2, 3, 3, 2) * 2 - 1)
        self.norm, self.plain_norm = (
            nn.BatchNorm2d(4),
            nn.BatchNorm2d(4, affine=False, track_running_stats=False),
        )
        self.encoder = nn.TransformerEncoderLayer(6, 2, 8, dropout=0, batch_first=True)

    def forward(self, mask):
        x = self.image
        rows, labels = x[:, 0], torch.tensor([0, 2, 2, 5, 5, 5])
        spread = labels[:, None].expand(6, 6)
        parts = [
            F.grid_sample(self.norm(x), self.grid, align_corners=False),
            self.plain_norm(x).sin(),
            F.pixel_shuffle(x, 2).cumsum(-1),
            F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], attn_mask=mask, enable_gqa=True),
            F.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.3),
            self.encoder(rows).cos(),
            torch.einsum("bchw,bhv->bvcw", x, rows),
            F.elu(x * 100) / 100,
            F.logsigmoid(x * 200) / 200,
            (x * 400).logsumexp(1) / 400,
            x.topk(2).values,
            x.repeat(1, 2, 1, 1).triu(1),
            *x.split(3, 1),
            *x.unbind(0),
            F.interpolate(x, scale_factor=0.7, mode="bilinear", align_corners=True),
            F.rms_norm(x, (6,)).tanh(),
            F.cross_entropy(rows[0], labels, torch.arange(1.0, 7), ignore_index=2, label_smoothing=0.2),
            F.cross_entropy(x, x.softmax(1), label_smoothing=0.1, reduction="none"),
            F.binary_cross_entropy((x * 30).sigmoid(), (x > 0).float()),
            rows[0].scatter_reduce(0, spread, rows[1], "mean"),
            rows[0].clone().scatter_reduce_(0, spread, rows[1], "mean", include_self=False),
            torch.logaddexp(x * 100, rows[0]) / 100,
            F.silu(x) + F.hardswish(x) + F.mish(x),
        ]
        return torch.cat([part.flatten() for part in parts])


def test_assorted_ops_have_pytorchs_gradients(check_export):
    mask = torch.rand(6, 6) < 0.7
    mask[2] = False
    check_export(Assorted(), (mask,), squares)


class WithoutDeterministicKernels(nn.Module):
    def __init__(self):
        super().__init__()
        self.volume = nn.Parameter(torch.randn(2, 2, 4, 5, 7))
        self.grid = nn.Parameter(torch.rand(2, 2, 2, 2, 3) * 2.4 - 1.2)
        self.down, self.up = nn.Conv3d(2, 3, 2, padding=1, stride=2), nn.ConvTranspose3d(2, 1, 2, stride=2)
        self.bags = nn.ModuleList(nn.EmbeddingBag(6, 3, mode=mode) for mode in ("max", "mean", "sum"))

    def forward(self, ids):
        x, images = self.volume, self.volume[:, 0]
        scores = images.permute(2, 0, 1, 3).mean(2).log_softmax(-1)
        parts = [
            self.down(x),
            self.up(x),
            F.max_pool3d(x, 2) + F.avg_pool3d(x, 2),
            F.adaptive_avg_pool2d(images, (3, None)),
            F.adaptive_avg_pool3d(x, 3),
            F.grid_sample(x, self.grid, align_corners=False),
            F.grid_sample(images, self.grid[:, 0, ..., :2], "bicubic", "border", align_corners=False),
            F.interpolate(images, (8, 4), mode="bicubic"),
            F.ctc_loss(scores, ids.view(2, 3), (5, 4), (3, 2)),
            F.ctc_loss(scores, ids[:5], (5, 5), (3, 2), reduction="none"),
            *(bag(ids, torch.tensor([0, 2, 2])) for bag in self.bags),
            self.bags[2](ids.view(3, 2), per_sample_weights=x[0, 0, :3, 0, :2]),
            x[0, 0, 0, 0] * x.detach().histc(7) / 100,
        ]
        return torch.cat([part.flatten() for part in parts])


def test_volumes_cubics_ctc_bags_and_histograms_have_pytorchs_gradients(check_export):
    check_export(WithoutDeterministicKernels(), (torch.tensor([1, 1, 3, 5, 2, 4]),), squares)


class Dropping(nn.Module):
    def forward(self, x):
        keys = torch.zeros(1, 1, 1, 1)
        attended = F.scaled_dot_product_attention(x[None, None, :, None], keys, keys + 1, dropout_p=0.5)
        return F.dropout(x, 0.5, self.training), attended, torch.bernoulli(x / 2) * 2


def test_dropout_is_on_and_the_model_is_left_as_it_was(tmp_path, final_tensors):
    model = Dropping().eval()
    with pytest.warns(UserWarning, match="not compared with PyTorch: it draws"):
        exported(tmp_path, model, torch.ones(1000))
    assert not model.training
    first, second = (final_tensors("model.json", "--steps", steps) for steps in "12")
    for name in ("output_0", "output_1", "output_2"):
        assert set(first[name].ravel()) == {0, 2}
        assert 0.85 < first[name].mean() < 1.15
        assert not np.array_equal(first[name], second[name])


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: torch.optim.AdamW(weights, lr=0.1, betas=(0.8, 0.9), weight_decay=0.3),
        lambda weights: torch.optim.SGD(weights[:1], lr=0.1, momentum=0.5, nesterov=True),
        lambda weights: torch.optim.Adam(weights, lr=0.1, amsgrad=True),
        lambda weights: torch.optim.RMSprop(weights, centered=True),
        lambda weights: torch.optim.Adagrad(weights, lr_decay=0.1),
    ],
)
def test_a_pytorch_optimizer_takes_the_same_steps(tmp_path, final_tensors, make):
    model, x, y = nn.Linear(3, 4), torch.randn(5, 3), torch.randint(4, (5,))
    optimizer = make(list(model.parameters()))
    exported(tmp_path, model, x, loss="cross-entropy", target=y, optimizer=optimizer)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    ours = final_tensors("model.json")
    for name, weight in model.named_parameters():
        np.testing.assert_allclose(ours[name], weight.detach(), rtol=1e-4, atol=1e-6)


def test_what_a_model_file_cannot_hold_is_refused(tmp_path):
    model, x = nn.Linear(3, 4), torch.randn(5, 3)
    groups = [{"params": [model.weight], "lr": 1}, {"params": [model.bias]}]
    for options, message in [
        ({"optimizer": torch.optim.SGD(groups)}, "groups differ"),
        ({"optimizer": torch.optim.Adadelta(model.parameters())}, "not `Adadelta`"),
        ({"loss": "mse", "target": torch.zeros(5)}, r"`target` must have shape \[5, 4\]"),
        ({"loss": torch.square}, "a loss is one number"),
    ]:
        with pytest.raises(ValueError, match=message):
            export(model, x, tmp_path / "model.json", **options)
    assert list(tmp_path.iterdir()) == []


def test_a_backward_of_ones_own_and_an_unused_weight_are_warned_of(tmp_path):
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 1)
        backward = staticmethod(lambda _, gradient: -gradient)

    model = nn.Linear(3, 4)
    model.spare = nn.Parameter(torch.ones(2))
    with pytest.warns(UserWarning) as caught:
        exported(tmp_path, model, torch.randn(5, 3), loss=lambda output: Reversed.apply(output).sum())
    messages = " ".join(str(warning.message) for warning in caught)
    assert "the backward of Reversed" in messages and "`spare`" in messages


def test_what_the_exporter_drops_is_warned_of_and_the_trial_leaves_no_trace(tmp_path):
    model = nn.Sequential(nn.Embedding(3, 4, scale_grad_by_freq=True), nn.BatchNorm1d(4), nn.Dropout())
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with pytest.warns(UserWarning, match="it differs in the gradient of `0.weight`$"):
        exported(tmp_path, model, torch.tensor([0, 0, 0, 1, 2]))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(generator, torch.get_rng_state()) and model[0].weight.grad is None


def test_notes_name_the_op_that_was_written(tmp_path):
    class Decomposed(nn.Module):
        def forward(self, x, index):
            return (
                F.adaptive_avg_pool2d(x, 2),
                F.interpolate(x[0], 7, mode="linear"),
                x.index_add(2, index, x),
            )

    nodes = exported(tmp_path, Decomposed(), (torch.randn(1, 1, 4, 4), torch.tensor([0, 0, 1, 1])))["forward"]
    notes = {node["op"]: node["note"] for node in nodes if "note" in node}
    # The engine has this one as it was written, with a note of its own.
    assert "AdaptiveAveragePool" in {node["op"] for node in nodes} - notes.keys()
    assert "`upsample_linear`" in notes["GatherND"] and "raises" in notes["GatherND"]
    assert "`index_add`, and PyTorch documents that it varies on CUDA" in notes["ScatterND"]
