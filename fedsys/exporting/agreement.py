"""How often an exported file gives the answer of the network that it came from."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from fedsys.errors import InputError
from fedsys.evaluation.metrics import format_score
from fedsys.tasks import Objective
from fedsys.tasks.alarms import at_threshold, compute_leads

Function = Callable[[Tensor], Tensor]
Batch = tuple[Tensor, Tensor | None]
"""Inputs, and their labels if there are any."""
Thresholds = tuple[float, float]
"""The leads over which the file, and the run's model, raise the alarm."""
EXPECTED = 0.99
"""Rounding moves a potential across its threshold now and then, and a spike can tip an answer."""
EXPECTED_OF_TIES = 0.9
ROUNDING = 1e-4
STRAYS = 2


@torch.no_grad()
def compare(
    functions: dict[str, Function],
    batches: Iterable[Batch],
    objective: Objective,
    thresholds: Thresholds | None = None,
) -> dict[str, float]:
    """`functions` has the logits of the "file" and the "run", and may have two more.

    "same_noise" is the run's network with the file's fixed draws, and "halves" a semantic model's.
    """
    outputs: dict[str, list[Tensor]] = {name: [] for name in functions}
    labels = []
    for inputs, truth in batches:
        for name, function in functions.items():
            outputs[name].append(function(inputs))
        labels += [] if truth is None else [truth]
    logits = {name: torch.cat(parts) for name, parts in outputs.items()}

    def agree(first: str, second: str) -> float:
        return float(objective.agree(logits[first], logits[second]).double().mean())

    report = {"agreement": agree("file", "run")}
    exact = logits.get("same_noise", logits["run"])
    if not torch.equal(exact, logits["run"]):
        report["same_noise_agreement"] = agree("file", "same_noise")
    errors = (logits["file"] - exact).abs().reshape(len(exact), -1)
    report["logit_error"] = float(errors.amax(1).median())
    if "halves" in logits:
        report["halves_agreement"] = agree("halves", "file")
    for prefix, name in (("", "file"), ("run_", "run")) if labels else ():
        scores = objective.judge(logits[name], torch.cat(labels))
        report[prefix + objective.headline] = scores[objective.headline]
    if thresholds:
        of_file, of_run = thresholds
        ours, theirs = (compute_leads(own) > of_file for own in (logits["file"], exact))
        report["alarm_agreement"] = float((ours == theirs).mean())
        for prefix, name, threshold in (("", "file", of_file), ("run_", "run", of_run)):
            if labels:
                rates = at_threshold(
                    compute_leads(logits[name]), torch.cat(labels).numpy(), threshold
                )
                report |= {prefix + rate: rates[rate] for rate in ("alarm_recall", "false_alarms")}
    return report


def refuse_disagreement(report: dict[str, float], samples: int, is_rounded: bool = False) -> None:
    """A few other answers are put down to rounding, if most samples get the very same logits, or
    if the file's weights are rounded.
    """
    exact = report.get("same_noise_agreement", report["agreement"])
    exact = min(exact, report.get("halves_agreement", 1), report.get("alarm_agreement", 1))
    least = EXPECTED_OF_TIES if is_rounded or report["logit_error"] < ROUNDING else EXPECTED
    fault = "does something that a graph cannot hold, such as dropout in evaluation"
    if is_rounded:
        fault = "needs finer weights than this format has. Try --format onnx"
    if exact < least and round((1 - exact) * samples) > STRAYS:
        raise InputError(
            f"The file would give the run's answer for only {exact:.1%} of the samples, so it was "
            "not written. Either the model has learnt too little to have clear answers, or it "
            f"{fault}."
        )


def describe_agreement(
    report: dict[str, float], checked_on: str, has_channel: bool, headline: str
) -> Iterator[str]:
    yield f"Agreement with the run's model on {checked_on}: {report['agreement']:.2%}"
    exact = report.get("same_noise_agreement", report["agreement"])
    if "same_noise_agreement" in report and has_channel:
        yield f"The file has no channel noise. With none in the run's model either: {exact:.2%}"
    elif "same_noise_agreement" in report:
        yield f"The file holds one draw of the encoder's noise. With the same draw: {exact:.2%}"
    if "halves_agreement" in report:
        yield f"Agreement of the two halves with the whole: {report['halves_agreement']:.2%}"
    yield f"Median difference in the logits: {report['logit_error']:.1e}"
    if headline in report:
        ours, theirs = (format_score(headline, report[n + headline]) for n in ("", "run_"))
        yield f"{headline.replace('_', ' ').capitalize()}: {ours}, and the run's {theirs}"
    if "alarm_recall" in report:
        yield (
            f"Alarms: recall {report['alarm_recall']:.2%} with {report['false_alarms']:.2%} false, "
            f"and the run's {report['run_alarm_recall']:.2%} with {report['run_false_alarms']:.2%}"
        )
