"""The last release's training step and evaluation, in a process of its own that takes turns."""

import os
import subprocess
import sys
from contextlib import contextmanager

from release import checked_out

# It runs in the release's benchmarks folder, and so has that release's names.
WORKER = """
import sys, tempfile, torch, training as t
torch.set_num_threads(1), t.allow_messages(), t.keep_freed_memory()
e = t.resolve(sys.argv[2], sys.argv[3:])
data = e.data.load(0)
task, images = t.task_of(data), data.train.thinned(t.BATCHES * e.train.batch_size)
train = t.ours(e, task, images, torch.device("cpu"), t.Path(tempfile.mkdtemp()))
model = e.network(task)
model.load_state_dict(torch.load(sys.argv[1]))
inputs, _ = data.train.thinned(32).tensors()
evaluate = torch.no_grad()(lambda: model.eval()(inputs))
for line in sys.stdin:
    {"train": train, "evaluate": evaluate}[line.strip()]()
    print(flush=True)
"""


@contextmanager
def released_jobs(weights, words):
    """Its jobs of training, and of evaluating the saved `weights` on 32 images."""
    with checked_out() as tree:
        path = os.pathsep.join(map(str, [tree, tree / "benchmarks"]))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-P", "-c", WORKER, weights, *words]
        with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, **pipes) as worker:

            def job(name):
                print(name, file=worker.stdin, flush=True)
                if not worker.stdout.readline():
                    raise SystemExit("The release cannot run these settings.")

            yield lambda: job("train"), lambda: job("evaluate")
