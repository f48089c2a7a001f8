"""`detcheck compare` on a real model's two forms of attention."""

import subprocess
import time
from pathlib import Path

import pytest

GPT2 = """
    import transformers

    NAME = "distilbert/distilgpt2"
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(
        NAME, attn_implementation=sys.argv[1], dtype=torch.bfloat16
    ).train()
    if "scale" in sys.argv:
        model.transformer.h[3].attn.scaling *= 1.1
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for step in range(3):
        texts = [f"Twice {n} is {2 * n}, and half of it is {n / 2}." + " That is all." * n for n in (step, 3)]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        update(optimizer, model(**batch, labels=labels).loss)
"""


def test_eager_and_fused_attention_agree(compare):
    result = compare(GPT2, "eager", "sdpa")
    assert (result.status, result.report["findings"]) == (0, []), result.stdout
    print(result.stdout)


def test_a_tenth_more_scale_in_one_layer_is_named(compare):
    result = compare(GPT2, "eager", "sdpa scale")
    assert [one["module"] for one in result.report["findings"]] == ["transformer.h.3.attn"], result.stdout
    assert result.report["coverage"]["runs"] <= 4
    print(result.stdout)


@pytest.mark.real_processes
def test_detcheck_itself_stays_small(detcheck, program):
    script = program(GPT2)
    command = [detcheck.executable, "compare", "--reference", f"{script.python} train.py eager"]
    check = subprocess.Popen([*command, *script.command, "sdpa"], cwd=detcheck.folder)
    kilobytes = 0
    while check.poll() is None:
        lines = Path(f"/proc/{check.pid}/status").read_text().splitlines()
        kilobytes = max([kilobytes, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
        time.sleep(0.05)
    print(kilobytes, "kB")
    assert check.returncode == 0 and 0 < kilobytes < 500_000
