"""`--format c` and `--format c-pruned`."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from fedsys.errors import InputError
from fedsys.exporting.agreement import Batch
from fedsys.exporting.base import Exported, Origin, format_bytes, format_seconds, time_calls
from fedsys.exporting.c.compiler import Compiled, find_compiler
from fedsys.exporting.c.encoders import to_bytes
from fedsys.exporting.c.integers import check_exportable, quantise
from fedsys.exporting.c.pruning import prune
from fedsys.exporting.c.simulation import simulate
from fedsys.exporting.c.source import HEADER, SOURCE, Program
from fedsys.exporting.c.stopping import FEWEST_SAMPLES, choose_lead, stop_early
from fedsys.exporting.plain import Deterministic
from fedsys.spiking.network import SpikingNet

SIMULATED = 8
"""The samples on which the compiled file must give its arithmetic's scores exactly."""


class CFiles(Exported):
    rounds_weights = True
    runtime = "compiled, on one core"
    alarm_name = "MODEL_ALARM_LEAD, which model_classify applies"

    @staticmethod
    def name_files(out: Path) -> list[Path]:
        return [out / SOURCE, out / HEADER]

    def __init__(self, origin: Origin, out: Path) -> None:
        classifier = origin.in_file
        network = check_exportable(classifier.model, classifier.task)
        self.net = quantise(self.reduce(network, origin), classifier.task)
        self.program = Program(self.net, classifier.classes, classifier.threshold)
        compiler = find_compiler()
        self.compiled = Compiled(self.program, compiler) if compiler else None
        self.may_stop = classifier.threshold is None and self.net.steps > 1
        self.lead = self._choose_lead(origin) if self.may_stop else None
        texts = self.program.write_source(), self.program.write_header(self.lead)
        self.files = dict(zip(self.name_files(out), texts, strict=True))
        self.functions = {
            "file": lambda inputs: self._score(inputs)[:, -1].float() * self.net.score_unit,
            "run": network,
            "same_noise": Deterministic(network),
        }

    def reduce(self, network: SpikingNet, origin: Origin) -> SpikingNet:
        """What the file holds of the run's network."""
        return network

    def draw_inputs(self, noise: Tensor) -> Tensor:
        return noise.round() if self.net.task.frames else (noise * 255).round() / 255

    def measure(self, samples: Tensor, batches: Iterable[Batch]) -> dict[str, float]:
        report: dict[str, float] = {"size": self.program.constant_bytes}
        report["working_memory"] = self.program.working_bytes
        if self.lead is not None:
            report |= self._judge_stopping(batches, self.lead)
        if not self.compiled:
            return report
        pixels = to_bytes(samples)
        few = pixels[:SIMULATED]
        if not torch.equal(self.compiled.score(few), simulate(self.net, few)):
            raise InputError(
                f"As compiled here, {SOURCE} does not give the scores that its arithmetic must, so "
                "it was not written. Set CC to another compiler."
            )
        report["seconds"] = time_calls(self.compiled.classify, pixels)
        if self.lead is not None:
            early = partial(self.compiled.classify_early, lead=self.lead)
            report["early_seconds"] = time_calls(early, pixels)
        return report

    def describe(self, report: dict[str, float]) -> Iterator[str]:
        yield f"Channels: {', '.join(str(len(layer.weights)) for layer in self.net.layers)}"
        yield f"Size of the weights and tables: {format_bytes(report['size'])}"
        yield from super().describe(report)
        if not self.compiled:
            yield "With no C compiler, the file was not timed, and the check ran its sums in torch."
        if self.lead is not None:
            figures = [f"{report['early_steps']:.2f} of {self.net.steps} steps"]
            figures += [format_seconds(report["early_seconds"])] if self.compiled else []
            figures.append(f"the same answer for {report['early_agreement']:.2%}")
            if "early_accuracy" in report:
                figures.append(f"accuracy {report['early_accuracy']:.2%}")
            yield f"Stopping early, at MODEL_SURE_LEAD: {', '.join(figures)}"
        elif self.may_stop:
            yield (
                f"To choose a lead for stopping early, export needs {FEWEST_SAMPLES} validation "
                "samples. See data.validation."
            )

    def _score(self, inputs: Tensor) -> Tensor:
        pixels = to_bytes(inputs)
        return self.compiled.score(pixels) if self.compiled else simulate(self.net, pixels)

    def _choose_lead(self, origin: Origin) -> int | None:
        scores = [self._score(inputs) for inputs, _ in origin.read_validation()]
        return choose_lead(torch.cat(scores)) if scores else None

    def _judge_stopping(self, batches: Iterable[Batch], lead: int) -> dict[str, float]:
        columns: dict[str, list[Tensor]] = {}
        for inputs, labels in batches:
            scores = self._score(inputs)
            answers, steps = stop_early(scores, lead)
            found = {"early_steps": steps, "early_agreement": answers == scores[:, -1].argmax(1)}
            found |= {} if labels is None else {"early_accuracy": answers == labels}
            for name, values in found.items():
                columns.setdefault(name, []).append(values)
        return {name: float(torch.cat(own).double().mean()) for name, own in columns.items()}


class PrunedCFiles(CFiles):
    def reduce(self, network: SpikingNet, origin: Origin) -> SpikingNet:
        validation = list(origin.read_validation())
        if sum(len(inputs) for inputs, _ in validation) < FEWEST_SAMPLES:
            raise InputError(
                f"Pruning needs {FEWEST_SAMPLES} validation samples. Train with a higher "
                "data.validation, give data.path if the data has moved, or use --format c."
            )
        return prune(network, validation)
