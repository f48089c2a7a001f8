"""Real models under their usual libraries. `./dev models` runs these; they download weights."""

TRAINER = """
    import transformers

    NAME = "distilbert/distilgpt2"
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME)
    texts = [f"Twice {n} is {2 * n}." + " That is all." * (n % 3) for n in range(6)]

    if "--fault" in sys.argv:
        def fade(_module, _inputs, output):
            return output * torch.tensor(1.5 - trainer.state.global_step).sqrt()  # fade
        model.transformer.h[3].mlp.register_forward_hook(fade)

    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments("out", per_device_train_batch_size=2, max_steps=3, save_strategy="no"),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        [tokenizer(text) for text in texts],
    )
    trainer.train()
"""

RESNET = """
    import timm.optim

    torch.manual_seed(0)
    NAME = "hf_hub:timm/resnet18.a1_in1k"
    model = timm.create_model(NAME, pretrained=True, num_classes=10, drop_path_rate=0.1)
    optimizer = timm.optim.create_optimizer_v2(model, "adamw", lr=1e-4, weight_decay=0.01)
    data = torch.utils.data.TensorDataset(torch.randn(24, 3, 64, 64), torch.randint(10, (24,)))
    for images, labels in torch.utils.data.DataLoader(data, 8, shuffle=True):
        if "--fault" in sys.argv:
            images = images * random.uniform(0.8, 1.2)  # jitter
        update(optimizer, F.cross_entropy(model(images), labels, label_smoothing=0.1))
"""


def test_the_trainer_passes(detcheck, program):
    result = detcheck("run", *program(TRAINER).command)
    assert result.status == 0 and all("attention" in one["note"] for one in result.report["findings"])
    assert [run["steps"] for run in result.report["runs"]] == [3, 3]


def test_a_nan_inside_the_transformer_is_found(detcheck, program):
    train = program(TRAINER)
    result = detcheck("run", *train.command, "--fault")
    assert result.blamed("kind", "source", "op", "step", "module") == [
        ("nonfinite", train.at("fade"), "sqrt", 2, "transformer.h.3.mlp")
    ]


def test_the_resnet_passes(detcheck, program):
    result = detcheck("run", *program(RESNET).command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert [run["steps"] for run in result.report["runs"]] == [3, 3]


def test_unseeded_augmentation_is_found_and_mended(detcheck, program):
    train = program(RESNET)
    (error,) = detcheck("run", *train.command, "--fault").errors
    assert (error["kind"], error["source"]) == ("nondeterministic", train.at("jitter"))
    assert error["fix"]["verified"]
    assert "random.seed" in error["fix"]["advice"]
