"""A run's C file under the sanitisers and on emulated Arm processors, beside its sums in torch.

python benchmarks/boards.py RUN [KEY=VALUE]...

It runs the test samples, and extreme ones. On Debian it needs the packages gcc-aarch64-linux-gnu,
libc6-dev-arm64-cross, qemu-user, gcc-arm-none-eabi and qemu-system-arm.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch

import fedsys
from fedsys.app.saved import evaluation_layer, open_with_data
from fedsys.exporting.c.encoders import to_bytes
from fedsys.exporting.c.integers import quantise
from fedsys.exporting.c.simulation import simulate

HARNESS = Path(__file__).with_name("harness")
STRICT = "-std=c99 -pedantic -Wall -Wextra -Werror -I."
SANITISED = "cc -O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
CORTEX_M = "arm-none-eabi-gcc -O2 -mcpu=cortex-m4 -mthumb -ffreestanding -nostdlib"
BOARD = "qemu-system-arm -M mps2-an386 -display none -nic none -semihosting -kernel"


class Target(NamedTuple):
    compiler: str
    emulator: str = ""
    harness: tuple = (HARNESS / "main.c",)

    def find_missing(self):
        tools = [*self.compiler.split()[:1], *self.emulator.split()[:1]]
        return [tool for tool in tools if not shutil.which(tool)]

    def run(self, folder, pixels):
        """The scores and the classes that the model.c in the folder gives."""
        build = [*self.compiler.split(), *STRICT.split(), "model.c", *self.harness, "-o", "program"]
        subprocess.run(build, cwd=folder, check=True)
        pixels.numpy().tofile(folder / "samples")
        start = [*self.emulator.split(), "./program"]
        subprocess.run(start, cwd=folder, check=True, stdin=subprocess.DEVNULL, timeout=3600)
        answers = torch.from_numpy(np.fromfile(folder / "answers", "<i4")).view(len(pixels), -1)
        return answers[:, :-1].long(), answers[:, -1].long()


TARGETS = {
    "sanitised": Target(f"{SANITISED} -march=native"),
    "sanitised-portable": Target(f"{SANITISED} -DMODEL_PORTABLE"),
    "arm64": Target("aarch64-linux-gnu-gcc -O2 -static", "qemu-aarch64 -cpu cortex-a53"),
    "cortex-m4": Target(CORTEX_M, BOARD, (HARNESS / "cortex_m.c", "-T", HARNESS / "cortex_m.ld")),
}


def make_extremes(shape):
    """Black, white, one odd byte in either, stripes, and noise in all levels and in two."""
    count, generator = int(np.prod(shape)), torch.Generator().manual_seed(0)
    places = torch.arange(count)
    masks = [places < 0, places == 0, places == count - 1]
    masks += [places // run % 2 == 0 for run in (1, shape[-1], count // shape[0])]
    masks += list(torch.rand(2, count, generator=generator) < 0.5)
    samples = [255 * own for mask in masks for own in (mask, ~mask)]
    samples += [*torch.randint(256, (4, count), generator=generator)]
    return torch.stack(samples).to(torch.uint8).view(-1, *shape)


def measure_board(folder):
    """The bytes of flash, of static RAM and of stack, in the harness that has run there."""
    table = subprocess.check_output(["arm-none-eabi-size", folder / "program"], text=True)
    text, data, bss = map(int, table.splitlines()[1].split()[:3])
    return text + data, data + bss, int(np.fromfile(folder / "stack", "<u4")[0])


def main(run, *words):
    classifier, experiment, dataset = open_with_data(run, evaluation_layer(words))
    real = to_bytes(experiment.eval.images(dataset).tensors()[0])
    pixels = torch.cat([real, make_extremes(classifier.task.stored_shape)])
    net = quantise(classifier.model, classifier.task)
    expected = torch.cat([simulate(net, batch)[:, -1] for batch in pixels.split(8)])
    print(f"{len(real)} samples of the data, and {len(pixels) - len(real)} extreme ones")
    with TemporaryDirectory() as name:
        folder = Path(name)
        fedsys.export(run, folder, words, format="c")
        for name, target in TARGETS.items():
            if missing := target.find_missing():
                print(f"{name}: skipped, for want of {' and '.join(missing)}")
                continue
            scores, classes = target.run(folder, pixels)
            same = (scores == expected).all(1).sum(), (classes == expected.argmax(1)).sum()
            print(f"{name}: the same scores for {same[0]}, and the best class for {same[1]}")
        if (folder / "stack").exists():
            flash, ram, stack = measure_board(folder)
            print(f"cortex-m4: {flash:,} bytes of flash, {ram:,} of static RAM, {stack:,} of stack")


if __name__ == "__main__":
    main(*sys.argv[1:])
