"""A program behaves under the probe as it does alone."""

import textwrap

import pytest

PROGRAMS = {
    "pickles functions": """
        import numpy, pickle
        for one in (
            os.listdir, os.replace, open, pickle.dump, random.seed, numpy.save, numpy.random.default_rng,
            torch.save, torch.manual_seed, torch.Tensor.item, torch.distributed.all_gather,
        ):
            assert pickle.loads(pickle.dumps(one)) is one
    """,
    "keeps built-ins in a class": """
        class Tools:
            listing, seed, opener = os.listdir, random.seed, open
        Tools().listing("."), Tools().seed(1), Tools().opener(__file__).close()
        assert os.rename in os.supports_dir_fd and os.scandir in os.supports_fd
    """,
    "defines a local by exec": """
        def main():
            exec("rate = 3")
            train()
            assert sys.version_info >= (3, 13) or eval("rate") == 3  # From then on, Python drops it.
        main()
    """,
    "holds a lazy parameter": "later = nn.UninitializedParameter()",
    "saves to a file without a name": """
        import tempfile
        train()
        torch.save(x, tempfile.SpooledTemporaryFile())
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_probe_does_not_break_a_program_that(detcheck, small_program, name):
    train = small_program(textwrap.dedent(PROGRAMS[name]) + "\ntrain(), train()")
    result = detcheck("run", *train.command)
    assert (result.status, result.report["findings"]) == (0, []), result.stdout
