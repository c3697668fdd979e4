"""`--format nir`."""

from collections.abc import Iterable
from pathlib import Path

from torch import Tensor

from fedsys.exporting.agreement import Batch
from fedsys.exporting.base import Exported, Origin, time_calls
from fedsys.exporting.nir_file import build_nir, check_exportable, count_neurons, load_nir


class NirFile(Exported):
    runtime = "by the format's equations in torch"

    def __init__(self, origin: Origin, out: Path) -> None:
        classifier = origin.in_file
        network = check_exportable(classifier.model)
        self.file = build_nir(network, classifier.task, classifier.about)
        self.files = {out: self.file}
        steps = load_nir(self.file)
        self.functions = {"file": lambda images: steps(network.encode(images)), "run": network}

    def measure(self, samples: Tensor, batches: Iterable[Batch]) -> dict[str, float]:
        return {
            "size": len(self.file),
            "working_memory": 4 * count_neurons(self.file),  # a potential in float32 for each
            "seconds": time_calls(self.functions["file"], samples.split(1)),
        }
