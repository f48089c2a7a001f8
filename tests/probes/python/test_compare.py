"""`detcheck compare` on pairs of programs. Each pair is one script, whose words choose what it does."""

import json

import pytest

GPT = """
from torch.utils.checkpoint import checkpoint
def has(word): return word in sys.argv
torch.manual_seed(0)
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(32, 96), nn.Linear(32, 32)
    def project(self, x):
        return self.qkv(x).chunk(3, -1)
    def forward(self, x):
        q, k, v = (one.unflatten(-1, (4, 8)).transpose(1, 2) for one in self.project(x))
        if has("fused"):
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=CHANCE)
        else:
            scores = q @ k.mT / (4 if has("scale") else 8**0.5)  # scale
            later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
            mixed = F.dropout(scores.masked_fill(later, -torch.inf).softmax(-1), CHANCE) @ v
        return self.out(mixed.transpose(1, 2).flatten(2))
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(32, eps=1e-3 if has("eps") else 1e-5), Attention()
        middle = nn.Linear(32, 64), nn.ReLU(has("inplace")), nn.Dropout(CHANCE), nn.Linear(64, 32)
        self.mlp = nn.Sequential(nn.LayerNorm(32), *middle)
    def forward(self, x):
        x = x + self.attention(self.norm(x))
        return x + self.mlp(x)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks = nn.Embedding(20, 32), nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(32, 20, bias=False)
        nn.init.normal_(self.embed.weight, std=0.3)
        self.head.weight = self.embed.weight
    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            if has("checkpoint") or has("reentrant"):
                x = checkpoint(block, x, use_reentrant=has("reentrant"))
            else:
                x = block(x)
        return self.head(x)
CHANCE = 0.2 if has("dropout") else 0
model, data = Net(), torch.randint(20, (3, 8, 13))
"""
TRAIN = """
if has("bfloat16"):
    model.bfloat16()
optimizer = torch.optim.AdamW(model.parameters(), 2e-3 if has("lr") else 1e-3, fused=has("fused"))
scaler = torch.amp.GradScaler("cpu", 1024, enabled=has("scaler"))
parts, narrow = 4 if has("parts") else 1, torch.float16 if has("scaler") else torch.bfloat16
options = {"label_smoothing": 0.1 * has("smoothing"), "reduction": "sum" if has("sum") else "mean"}
for batch in data[:, ROWS]:
    optimizer.zero_grad()
    for tokens in batch.chunk(parts):
        with torch.autocast("cpu", narrow, has("scaler") or has("autocast")):
            logits = model(tokens[:, :-1]).float().flatten(0, 1)
            loss = F.cross_entropy(logits, tokens[:, 1:].flatten(), **options)  # loss
        scaler.scale(loss / parts).backward()
    scaler.unscale_(optimizer)
    if has("clip"):
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)  # clip
    scaler.step(optimizer)
    scaler.update()
"""


def gpt(changes=""):
    return GPT + "ROWS = slice(None)\n" + changes + TRAIN


def assert_passes(result, least_paired=0.9):
    assert (result.status, result.report["findings"]) == (0, []), result.stdout
    agreement = result.report["agreement"]
    assert agreement["paired"] >= least_paired * agreement["boundaries"], result.stdout


def places_in(result):
    assert result.status == 1, result.stdout
    return [(one["phase"], one["module"]) for one in result.report["findings"]]


def lines_of(finding):
    return [link["source"] for link in finding["chain"]]


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        ("", "fused inplace"),
        ("clip", "clip autocast fused"),
        ("", "bfloat16"),
        ("bfloat16", ""),
        ("clip", "clip scaler"),
        ("clip", "clip parts"),
        ("parts", ""),
        ("dropout", "dropout parts fused"),
        ("dropout", "dropout checkpoint autocast"),
        ("dropout reentrant", "dropout"),
        ("", "reentrant parts"),
    ],
)
def test_other_rounding_and_other_splits_pass(compare, reference, candidate):
    assert_passes(compare(gpt(), reference, candidate))


def test_a_pass_says_how_much_it_has_seen(compare):
    result = compare(gpt(), "", "fused")
    agreement = result.report["agreement"]
    assert (
        0 < agreement["worst_ratio"] < 8
        and 1e-6 < agreement["smallest_fault"] <= agreement["median_fault"] < 1e-4
    )
    assert {point["phase"] for point in agreement["points"]} == {"forward", "backward", "reduce", "update"}
    assert result.report["coverage"]["runs"] == 3 and "would have shown" in result.stdout


def test_each_independent_fault_is_one_finding_however_many_layers_have_it(compare):
    result = compare(gpt(), "fused", "eps scale clip lr")
    assert places_in(result) == [
        ("forward", "blocks.0.norm"),
        ("forward", "blocks.0.attention"),
        ("reduce", ""),
        ("update", ""),
    ]
    _, attention, clipping, update = result.report["findings"]
    assert attention["source"] == result.script.at("scale") and len(attention["tensors"]) == 2
    assert attention["excess"]["error"] > 1000 * attention["excess"]["explained"]
    assert "scaled_dot" in attention["reference"]["listing"]["lines"][3]
    assert lines_of(clipping) == [result.script.at("clip")]
    assert "2 times the reference's" in update["cause"]


@pytest.mark.parametrize("words", ["smoothing", "sum", "smoothing parts", "sum parts"])
def test_a_fault_in_the_loss_is_not_blamed_on_the_gradients(compare, words):
    result = compare(gpt(), "", words)
    (finding,) = result.report["findings"]
    assert result.script.at("loss") in lines_of(finding), result.stdout


@pytest.mark.parametrize("words", ["parts", "autocast", "checkpoint dropout"])
def test_a_fault_is_named_beside_other_changes(compare, words):
    reference = "dropout" if "dropout" in words else ""
    assert places_in(compare(gpt(), reference, f"scale {words}")) == [("forward", "blocks.0.attention")]


PORT = """
class Transposed(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.w, self.b = (nn.Parameter(one.detach().t().clone()) for one in (linear.weight, linear.bias))
    def forward(self, x):
        return x @ self.w + self.b
class Split(Attention):
    def __init__(self, fused):
        nn.Module.__init__(self)
        self.out, self.parts = Transposed(fused.out), nn.ModuleList(nn.Linear(32, 32) for _ in range(3))
        for part, weight, bias in zip(self.parts, fused.qkv.weight.chunk(3), fused.qkv.bias.chunk(3)):
            part.load_state_dict({"weight": weight, "bias": bias})
    def project(self, x):
        return [part(x) for part in self.parts]
class Layer(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.second_norm, self.first_norm = nn.LayerNorm(32), block.norm
        self.mixer, self.up, self.down = Split(block.attention), block.mlp[1], block.mlp[4]
    def forward(self, x):
        x = x + self.mixer(self.first_norm(x))
        steps = self.second_norm(x).transpose(0, 1)
        return x + self.down(F.leaky_relu(self.up(steps), 0.01 * has("leak"))).transpose(0, 1)  # leak
if has("port"):
    model = nn.Sequential(model.embed, nn.Identity(), *map(Layer, model.blocks), model.head)
"""


@pytest.mark.parametrize(("reference", "candidate"), [("", "port"), ("port", ""), ("", "port bfloat16")])
def test_a_port_pairs_by_its_weights_and_values(compare, reference, candidate):
    result = compare(gpt(PORT), reference, candidate)
    assert_passes(result, 0.6)
    assert result.report["coverage"]["not_seen"] == []


def test_a_fault_in_a_port_has_the_ports_names(compare):
    result = compare(gpt(PORT), "", "port leak scale")
    assert places_in(result) == [("forward", "2.mixer"), ("forward", "2")]
    assert result.report["findings"][1]["source"] == result.script.at("leak")


def test_other_weights_and_other_data_are_said_first_and_hide_no_fault(compare):
    changes = """
if has("other"):
    torch.manual_seed(1)
    model, data = Net(), torch.randint(20, (3, 8, 13))
"""
    phases = [phase for phase, _ in places_in(compare(gpt(changes), "", "other scale"))]
    assert phases == ["init", "input", "forward"]


def test_a_boundary_that_is_only_drawn_elsewhere_is_no_fault(compare):
    changes = """
if has("outside"):
    for block in model.blocks:
        block.mlp[1].forward = lambda x, own=block.mlp[1]: F.linear(x, own.weight)
        block.mlp.forward = lambda x, mlp=block.mlp: mlp[4](mlp[2](mlp[1](mlp[0](x)) + mlp[1].bias))
"""
    assert_passes(compare(gpt(changes), "", "outside"), 0.8)


SMALL = """
def has(word): return word in sys.argv
torch.manual_seed(0)
class Middle(nn.Module):
    def forward(self, x):
        y = ((x.to(torch.bfloat16 if has("precision") else x.dtype) + 16) - 16).float().tanh()
        if has("factor"): y = y * 1.25
        if has("offset"): y = y + 0.5
        if has("shift"): y = y.roll(1, 1)
        if has("transposition"): y = y.transpose(0, 1)
        if has("positions"): y = torch.cat([y[:, :4], -y[:, 4:] * y[:, 4:]], 1)
        if has("nan"): y = y.sqrt()
        return x if has("missing") else y
model = nn.Sequential(nn.Linear(8, 24), Middle(), nn.Linear(24, 2))
for x in torch.randn(3, 6, 6, 8):
    model.zero_grad()
    model(x).square().mean().backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= (0.2 if has("rate") else 0.1) * weight.grad  # update
"""


@pytest.mark.parametrize(
    ("word", "says"),
    [
        ("factor", "1.25 times the reference's"),
        ("offset", "plus 0.5"),
        ("shift", "one place later along axis 1"),
        ("transposition", "axes 0 and 1 swapped"),
        ("positions", "2 of the 6 positions of axis 1 differ, from 4 to 5"),
        ("nan", "NaN or Inf on one side only"),
        ("precision", "precision is lost inside"),
        ("missing", "missing here"),
    ],
)
def test_the_simple_explanation_that_fits_is_given(compare, word, says):
    result = compare(SMALL, "", word)
    assert places_in(result) == [("forward", "1")] and says in result.stdout, result.stdout


def test_an_update_by_hand_is_compared_too(compare):
    assert_passes(compare(SMALL))
    result = compare(SMALL, "", "rate")
    assert places_in(result) == [("update", "")]
    assert result.script.at("update") in lines_of(result.report["findings"][0])


PACKED = """
torch.manual_seed(0)
embed, mix, head = nn.Embedding(30, 16), nn.Linear(16, 16), nn.Linear(16, 30)
model = nn.ModuleDict({"embed": embed, "mix": mix, "head": head})
optimizer, lengths = torch.optim.SGD(model.parameters(), 0.1), torch.tensor([9, 4, 7])
for tokens in torch.randint(1, 30, (3, 3, 9)):
    is_real = torch.arange(9) < lengths[:, None]
    tokens, owners = tokens * is_real, torch.arange(3)[:, None].expand(3, 9)
    if "packed" in sys.argv:
        tokens, owners, is_real = (one[is_real][None] for one in (tokens, owners, is_real))
    x = embed(tokens)
    sees = (owners[:, :, None] == owners[:, None]) | ("leak" in sys.argv)
    logits = head(mix(F.scaled_dot_product_attention(x, x, x, sees.tril())))  # attention
    update(optimizer, F.cross_entropy(logits[is_real], tokens[is_real]))
"""


def test_packed_sequences_pair_with_padded_ones(compare):
    assert_passes(compare(PACKED, "", "packed"))
    result = compare(PACKED, "", "packed leak")
    (finding,) = result.report["findings"]
    assert result.script.at("attention") in lines_of(finding)


COPIES = """
torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
class ByHand(nn.Module):
    def __init__(self, old):
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(16, 16) for _ in range(4))
        weights = (*old.self_attn.in_proj_weight.chunk(3), old.self_attn.out_proj.weight)
        for part, weight in zip(self.children(), weights):
            part.load_state_dict({"weight": weight, "bias": torch.zeros(16)})
        self.second, self.first, self.up, self.down = old.norm2, old.norm1, old.linear1, old.linear2
    def forward(self, x):
        heads = (part(x).unflatten(-1, (2, 8)).transpose(1, 2) for part in (self.q, self.k, self.v))
        x = self.first(x + self.o(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)))
        return self.second(x + self.down(self.up(x).relu()))
if "new" in sys.argv:
    model = nn.Sequential(*map(ByHand, model.layers))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
torch.manual_seed(1)
for x, y in torch.randn(3, 2, 4, 6, 16):
    update(optimizer, F.mse_loss(model(x), y))
"""
CELLS = """
torch.manual_seed(0)
model = nn.ModuleDict({"first": nn.Linear(4, 8), "rnn": nn.LSTM(8, 8), "last": nn.Linear(8, 1)})
cell = nn.LSTMCell(8, 8)
cell.load_state_dict(dict(zip(cell.state_dict(), model["rnn"].parameters())))
if "new" in sys.argv:
    model["rnn"] = cell
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for batch in torch.randn(3, 5, 3, 4):
    x, states = model["first"](batch), [None]
    for row in x if "new" in sys.argv else []:
        states.append(cell(row, states[-1]))
    hidden = torch.stack([state[0] for state in states[1:]]) if "new" in sys.argv else model["rnn"](x)[0]
    update(optimizer, model["last"](hidden).square().mean())
"""


@pytest.mark.parametrize("body", [COPIES, CELLS], ids=["copies", "cells"])
def test_pytorchs_layers_pair_with_their_forms_by_hand(compare, body):
    result = compare(body, "", "new")
    assert_passes(result, 0.5)
    assert result.report["coverage"]["not_seen"] == []


def test_a_merged_weight_stands_for_its_wrapper(compare):
    body = """
    torch.manual_seed(0)
    class Adapted(nn.Module):
        def __init__(self):
            super().__init__()
            self.base = nn.Linear(16, 16)
            self.down, self.up = nn.Linear(16, 2, False), nn.Linear(2, 16, False)
        def forward(self, x):
            return self.base(x) + 2 * self.up(self.down(x))
    model = nn.Sequential(Adapted(), nn.GELU(), Adapted(), nn.GELU(), nn.Linear(16, 2))
    with torch.no_grad():
        for at, scale in zip((0, 2), sys.argv[1:]):
            model[at].base.weight += int(scale) * model[at].up.weight @ model[at].down.weight
            model[at] = model[at].base
        model(torch.randn(8, 16))
    """
    assert_passes(compare(body, "", "2 2"), 0.4)
    assert places_in(compare(body, "", "2 1")) == [("forward", "2")]


def test_running_statistics_are_compared(compare):
    body = """
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4, momentum=float(sys.argv[1])))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.randn(3, 8, 4):
        update(optimizer, model(x).exp().mean())
    """
    assert places_in(compare(body, "0.1", "0.9")) == [("forward", "1")]


def test_programs_that_share_too_little_cannot_pass(compare):
    body = """
    model = nn.Linear(3, 3) if "other" in sys.argv else nn.Sequential(nn.Conv1d(2, 2, 1), nn.Tanh())
    model(torch.ones(2, 3))
    """
    result = compare(body, "", "other")
    assert result.status == 2 and "--map" in result.report["inconclusive"]


def test_batches_that_do_not_hold_each_other_get_no_blame(compare):
    result = compare(gpt("data = data if has('old') else torch.randint(20, (3, 9, 13))"), "old")
    assert (result.status, result.report["findings"]) == (2, [])
    assert "the data of `embed`" in result.report["inconclusive"]


@pytest.mark.parametrize("text", ["[1]", '{"a": 1}', '{"a": "b", "a": "c"}', "a: b"])
def test_a_bad_map_is_refused_before_any_run(detcheck, text):
    (detcheck.folder / "names.json").write_text(text)
    result = detcheck("compare", "--reference", "touch ran", "--map", "names.json", "--", "true")
    assert result.status == 2 and "names.json:1: " in result.stderr and not (detcheck.folder / "ran").exists()


def test_tensorflow_is_refused(detcheck, tf_program):
    script = tf_program("keras.optimizers.SGD().apply([tf.ones(2)], [keras.Variable(normal(2))])")
    result = detcheck("compare", "--reference", f"{script.python} train.py", *script.command)
    assert result.status == 2 and "PyTorch" in result.report["inconclusive"]


def test_a_map_pairs_what_nothing_else_does(compare, detcheck):
    body = """
    class Old(nn.Module):
        def forward(self, x): return x.sin()
    class New(nn.Module):
        def forward(self, x): return x.cos()
    model = nn.ModuleDict({"new": New()} if "new" in sys.argv else {"old": Old()})
    next(iter(model.values()))(torch.linspace(0, 1, 9))
    """
    assert compare(body, "", "new").status == 2
    (detcheck.folder / "names.json").write_text(json.dumps({"new": "old"}))
    assert places_in(compare(body, "", "new", "--map", "names.json")) == [("forward", "new")]


def test_a_program_that_fails_is_no_pass(compare):
    result = compare("assert 'broken' not in sys.argv\nnn.Linear(2, 2)(torch.ones(2))", "", "broken")
    assert result.status == 2 and result.report["inconclusive"].startswith("in the second program")


RANKS = """
import time
import torch.distributed as dist
ranks = int(os.environ.get("WORLD_SIZE", 1))
if ranks > 1:
    dist.init_process_group("gloo")
    if not has("tensor"):
        ROWS = slice(dist.get_rank(), None, ranks)
    if has("ddp"):
        model = nn.parallel.DistributedDataParallel(model)
    if has("fsdp"):
        from torch.distributed.fsdp import fully_shard
        for part in (*model.blocks, model):
            fully_shard(part, mesh=dist.device_mesh.init_device_mesh("cpu", (ranks,)))
    if has("tensor"):
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
        mesh = dist.device_mesh.init_device_mesh("cpu", (ranks,))
        for block in model.blocks:
            parallelize_module(block.mlp, mesh, {"1": ColwiseParallel(), "4": RowwiseParallel()})
"""


@pytest.mark.slow
@pytest.mark.real_processes
@pytest.mark.parametrize("split", ["ddp", "fsdp", "tensor"])
def test_ranks_and_shards_pair_with_one_process(detcheck, program, on_two_ranks, torch_release, split):
    if split == "fsdp" and torch_release < (2, 7):
        pytest.skip("FSDP does not run on its CPU")
    script = program(gpt(RANKS) + "if ranks > 1:\n    dist.destroy_process_group()\n    time.sleep(0.2)\n")
    reference = f"{script.python} train.py"
    result = detcheck(
        "compare", "--steps", 2, "--reference", reference, *on_two_ranks(script).command, split, "scale"
    )
    assert places_in(result) == [("forward", "blocks.0.attention")], result.stdout
    assert result.report["agreement"]["paired"] >= 0.9 * result.report["agreement"]["boundaries"]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_sum_of_one_sign_that_pytorch_keeps_in_bfloat16_is_rounding(compare, threads):
    body = f"""
        torch.set_num_threads({threads})
        torch.manual_seed(0)
        dtype = torch.bfloat16 if "narrow" in sys.argv else torch.float32
        model = nn.Sequential(nn.Linear(8, 32), nn.LayerNorm(32), nn.Linear(32, 1)).to(dtype)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for x in torch.randn(2, 2048, 8):
            update(optimizer, (model(x.to(dtype)).float() - 3).square().mean())
        """
    result = compare(body, "", "narrow")
    assert result.status == 0, result.stdout
