"""A job on two machines, each a network namespace with a name of its own, which share a folder."""

import json
import shlex
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.real_processes

JOB = """
    import torch.distributed as dist
    dist.init_process_group("gloo")
    rank, faults = dist.get_rank(), sys.argv[1:]
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(rank)
    for step in range(4):
        if (rank, step) == (0, 1) and "part" in faults:
            model.module.bias.data.mul_(0.5)  # parts
        x = torch.rand(8, 4) - float((rank, step) == (3, 2) and "nan" in faults)
        update(optimizer, model(x.sqrt()).square().mean())  # root
    dist.barrier()
    dist.destroy_process_group()
"""
# Its two arguments are the commands of the two machines.
TWO_MACHINES = """
set -e
mount --bind hosts /etc/hosts
mkfifo made linked
unshare --net --uts sh -c 'echo >made; read _ <linked; hostname beta; ip link set lo up
  ip address add 10.9.0.2/24 dev beta; ip link set beta up; GLOO_SOCKET_IFNAME=beta sh -c "$0"' "$2" &
read _ <made
ip link add alpha type veth peer name beta netns $!
echo >linked
rm made linked
hostname alpha; ip link set lo up; ip address add 10.9.0.1/24 dev alpha; ip link set alpha up
GLOO_SOCKET_IFNAME=alpha sh -c "$1" || true
wait
"""


@pytest.fixture
def on_two_machines(detcheck, program, tmp_path):
    """Runs detcheck on each, and gives their reports."""
    unshare = ["unshare", "--map-root-user", "--net", "--uts", "--mount"]
    if subprocess.run([*unshare, "ip", "link", "add", "type", "veth"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no network namespace")
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n10.9.0.1 alpha\n10.9.0.2 beta\n")
    train = program(JOB)

    def run(options, *faults, ranks=2):
        def command(node):
            launcher = f"-m torch.distributed.run --nnodes=2 --node-rank={node} --nproc-per-node={ranks}"
            own = [*options.split(), "--json", f"node{node}.json", "--", train.python, *launcher.split()]
            return shlex.join([str(detcheck.executable), *own, "--master-addr=alpha", "train.py", *faults])

        subprocess.run(
            [*unshare, "sh", "-c", TWO_MACHINES, "sh", command(0), command(1)], cwd=tmp_path, timeout=500
        )
        return [json.loads((tmp_path / f"node{node}.json").read_text()) for node in range(2)]

    run.at = train.at
    return run


def test_one_report_is_right_about_a_nan_on_one_machine_and_a_parted_replica_on_the_other(
    detcheck, on_two_machines
):
    nodes = on_two_machines("record --probe replay --trace job", "nan", "part")
    assert "ranks 2 to 3 of 4" in " ".join(nodes[0]["coverage"]["not_seen"])
    result = detcheck("report", "job")
    assert (result.status, result.report["coverage"]["ranks"]) == (1, 4)
    assert result.blamed("kind", "host", "rank", "step", "source") == [
        ("nonfinite", "beta", 3, 2, on_two_machines.at("root")),
        ("replica", "alpha", 0, 1, on_two_machines.at("parts")),
    ]
    assert "rank 3 on beta" in result.stdout and result.report["coverage"]["replays"] > 0


def test_each_machine_is_judged_on_its_own_ranks_and_diff_joins_them(detcheck, on_two_machines, tmp_path):
    nodes = on_two_machines("record --steps 3 --trace good/", ranks=1)
    assert [(node["verdict"], node["runs"][0]["steps"]) for node in nodes] == [("pass", 3)] * 2
    assert detcheck("report", "good").status == detcheck("diff", "good", "good").status == 0

    nodes = on_two_machines("record --steps 3 --trace bad/", "part", ranks=1)
    assert [node["verdict"] for node in nodes] == ["pass"] * 2
    assert detcheck("report", "bad").blamed("kind", "step") == [("replica", 1)]
    changed = detcheck("diff", "good", "bad")
    assert (changed.status, changed.report["divergence"]["step"]) == (1, 1)

    (tmp_path / "bad/rank-1.trace").unlink()
    for command in (["report", "bad"], ["diff", "good", "bad"], ["report", "good/rank-0.trace"]):
        result = detcheck(*command)
        assert result.status == 2 and "did not see rank 1 of 2" in result.report["inconclusive"]
    shutil.copy(tmp_path / "good/rank-1.trace", tmp_path / "bad")
    mixed = detcheck("report", "bad")
    assert mixed.status == 2 and "not parts of one start" in mixed.stderr


def test_a_run_that_sees_one_machine_is_inconclusive_and_gives_the_recipe(on_two_machines):
    for node in on_two_machines("run", ranks=1):
        assert (node["verdict"], node["coverage"]["runs"]) == ("inconclusive", 1)
        assert "detcheck record --probe replay --trace FOLDER/" in node["inconclusive"]
