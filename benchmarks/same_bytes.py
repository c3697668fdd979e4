"""Checks that the working tree trains the very models that a released commit does.

    python benchmarks/same_bytes.py [--release COMMIT] [--cache DIR] [CASE ...]

Each case runs in both trees, and the models' bytes and every round's metrics are compared. A case
that the release stopped halfway is also resumed here. It exits 1 if anything differs.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

RELEASE = "c9b3f2d"
ROOT = Path(__file__).absolute().parents[1]
ROUNDS = 4
SMALL = {"rounds": ROUNDS, "checkpoint.every": 2, "eval.every": 2, "eval.max_samples": 32}
SMALL |= {"partition.clients": 8, "partition.max_samples": 24}
SMALL |= {"model.width": 0.125, "data.image_size": 8}
ACT = {"act.enabled": True, "partition.kind": "unequal", "partition.max_samples": None}
ACT |= {"train.batches": 2, "act.fisher_samples": 2}
CNN = {"model.name": "cnn"}
SCAFFOLD = CNN | {"algorithm.name": "scaffold", "train.momentum": 0, "strategy.fraction": 0.75}
PLUGINS = {"algorithm.name": "stateful:Distilling", "strategy.name": "stateful:Differences"}
PLUGINS |= {"server_optimizer.name": "stateful:Smooth", "aggregator.name": "stateful:SmoothMean"}
PLUGINS |= {"metric.name": "stateful:Best", "strategy.fraction": 0.75}
CASES = {
    "fedavg": {"strategy.fraction": 0.75},
    "full-width": {"model.width": 1, "model.fused": False},
    "cosine": {"train.schedule": "cosine", "train.weight_decay": 1e-3},
    "topk": {"strategy.name": "topk", "strategy.error_feedback": True},
    "stc": {"strategy.name": "stc", "strategy.fraction": 0.5},
    "fedpaq": {"strategy.name": "fedpaq", "train.rotate": 10, "train.balance": 1},
    "fttq": {"strategy.name": "fttq", "data.validation": 0.05},
    "act": ACT,
    "act-fttq": ACT | {"strategy.name": "fttq", "attack.name": "sign-flip"},
    "act-minmax": ACT | {"attack.name": "minmax", "model.name": "cnn"},
    "act-fedpaq": ACT | {"strategy.name": "fedpaq", "model.name": "cnn"},
    "late": {"delay.d_max": 1, "delay.cpu_hz": [2e9] * 6 + [1e6] * 2, "attack.name": "alie"},
    "noise": {"attack.name": "noise", "aggregator.name": "trimmed-mean"},
    "rejected": {"attack.name": "noise", "attack.std": 1e39},
    "label-flip": {"attack.name": "label-flip", "aggregator.name": "multi-krum"},
    "minmax-topk": {"attack.name": "minmax", "strategy.name": "topk"},
    "ipm-stc": {"attack.name": "ipm", "attack.sees": "sent", "strategy.name": "stc"},
    "screening": {"attack.name": "alie", "aggregator.name": "screening"},
    "clipping": {"aggregator.name": "centered-clipping", "aggregator.momentum": 0.5},
    "semantic": {"model.name": "semantic", "data.image_size": 16} | ACT,
    "one-image": {"partition.max_samples": 1},
    "one-image-cnn": {"partition.max_samples": 1, "model.name": "cnn"},
    "one-image-semantic": {"partition.max_samples": 1, "model.name": "semantic"}
    | {"data.image_size": 16},
    "ef21": {"strategy.name": "ef21", "strategy.fraction": 0.5, "attack.name": "ipm"},
    "scaffold": SCAFFOLD | {"strategy.name": "ef21"},
    "scaffold-robust": SCAFFOLD | {"aggregator.name": "caf", "attack.name": "alie"},
    "scaffold-act": SCAFFOLD | ACT | {"strategy.name": "topk", "act.deadline": 0.02},
    "fedprox": CNN | {"algorithm.name": "fedprox", "server_optimizer.name": "yogi"},
    "muon": CNN | {"server_optimizer.name": "muon", "train.optimizer": "adamw", "train.lr": 0.003},
    "layers": CNN | ACT | {"act.freeze": "layers", "train.label_smoothing": 0.1},
    "deadline": CNN | ACT | {"act.deadline": 0.01, "strategy.name": "fttq"},
    "tet": {"train.tet": True, "train.firing_penalty": 0.1, "train.label_smoothing": 0.1},
    "backdoor": CNN | {"attack.name": "backdoor", "attack.pieces": 2, "attack.from_round": 2},
    "searching": CNN
    | {"attack.name": "optimal-ipm", "strategy.name": "ef21"}
    | {"aggregator.name": "caf", "aggregator.reuse": 2, "strategy.fraction": 0.75},
    "lasa": CNN | {"attack.name": "sparse", "aggregator.name": "lasa"},
    "plug-ins": CNN | PLUGINS | {"attack.name": "stateful:Echo"},
    "plug-ins-local": CNN | PLUGINS | {"attack.name": "stateful:Stale"},
    "ray": {"strategy.name": "stc", "attack.name": "minmax", "aggregator.name": "screening"} | ACT,
}


@contextmanager
def checked_out(commit):
    with TemporaryDirectory() as scratch:
        archive = Path(scratch, "tree.zip")
        subprocess.run(["git", "-C", ROOT, "archive", "-o", archive, commit], check=True)
        shutil.unpack_archive(archive, Path(scratch, "tree"))
        yield Path(scratch, "tree")


def train(out, cases):
    """In the tree that this process imports fedsys from. Folders that exist are resumed."""
    import logging

    import fedsys

    class StopHalfway(logging.Handler):
        def emit(self, record):
            if self.name and record.getMessage().startswith(f"round {ROUNDS}/"):
                raise KeyboardInterrupt

    logging.getLogger("fedsys").addHandler(stop := StopHalfway())
    for folder, case, stopped in cases:
        stop.name = stopped
        engine = "ray" if folder == "ray" else "inprocess"
        try:
            fedsys.run(
                "quickstart", SMALL | CASES[case], out=Path(out, folder), engine=engine, resume=True
            )
        except KeyboardInterrupt:
            if not stopped:
                raise


def train_in(tree, out, cases):
    call = f"import same_bytes; same_bytes.train({str(out)!r}, {cases!r})"
    path = os.pathsep.join([str(tree), str(Path(__file__).absolute().parent)])
    subprocess.run(
        [sys.executable, "-P", "-c", call], env=os.environ | {"PYTHONPATH": path}, check=True
    )


def difference(theirs, ours):
    if (theirs / "model.safetensors").read_bytes() != (ours / "model.safetensors").read_bytes():
        return "another model"
    rows = ((run / "metrics.jsonl").read_text().splitlines() for run in (theirs, ours))
    for then, now in zip(*(map(json.loads, lines) for lines in rows), strict=True):
        for name, value in then.items():
            if not name.endswith("_seconds") and now.get(name) != value:
                return f"{name} in round {then['round']} was {value}, and is {now.get(name)}"
    return None


def compare(commit, cache, names):
    then = cache / commit
    whole = [(name, name, "") for name in names]
    halves = [(f"{name}-resumed", name, "stop") for name in names]
    if missing := [case for case in whole + halves if not (then / case[0]).exists()]:
        with checked_out(commit) as tree:
            train_in(tree, then, missing)
    with TemporaryDirectory() as now:
        for folder, _, _ in halves:
            shutil.copytree(then / folder, Path(now, folder))
        train_in(ROOT, now, [(folder, name, "") for folder, name, _ in whole + halves])
        found = {f: difference(then / name, Path(now, f)) for f, name, _ in whole + halves}
    for folder, problem in found.items():
        print(f"{folder:28}{problem or 'same'}")
    return not any(found.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--release", default=RELEASE)
    parser.add_argument("--cache", type=Path, help="Keeps the release's runs for the next time.")
    args = parser.parse_args()
    with TemporaryDirectory() as scratch:
        cache = (args.cache or Path(scratch)).absolute()
        sys.exit(not compare(args.release, cache, args.cases))


if __name__ == "__main__":
    main()
