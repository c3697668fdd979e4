"""Settings that are read, but that the rest of a run leaves without any effect."""

from collections.abc import Iterator

from attacks import Backdoor, CollusiveAttack
from attacks.base import Attack
from fedsys.data import Dataset
from fedsys.errors import InputError
from fedsys.experiment.schema import Experiment
from fedsys.training import FedProx
from fedsys.updates.codec import Codec
from strategies.fttq import FTTQSettings


def refuse_ineffective(experiment: Experiment, dataset: Dataset) -> None:
    """A value that is the default passes, as a saved config names every key."""
    for key, cause, remedy in _ineffective(experiment, dataset):
        section, name = key.split(".")
        settings = getattr(experiment, section)
        value = getattr(settings, name)
        if name == "name" or value != type(settings).model_fields[name].default:
            shown = str(value).lower() if isinstance(value, bool) else value
            raise InputError(f"{key}={shown} has no effect, as {cause}. Remove it, or {remedy}.")


def _ineffective(experiment: Experiment, dataset: Dataset) -> Iterator[tuple[str, str, str]]:
    """Each key, why it could do nothing, and what would let it."""
    attack, train = experiment.attack, experiment.train
    if isinstance(attack, Attack) and attack.from_round > experiment.rounds:
        yield "attack.from_round", f"the run has {experiment.rounds} round(s)", "raise rounds"
    if isinstance(attack, CollusiveAttack) and not isinstance(experiment.strategy, Codec):
        yield "attack.sees", "no update is compressed", "choose another strategy.name"
    if isinstance(attack, Backdoor) and attack.pieces == 1:
        yield "attack.across", "the trigger is in one piece", "raise attack.pieces"
    if isinstance(attack, Backdoor) and len(dataset.train.sample_shape) == 2:
        yield "attack.y", "a time series has no height", "set attack.x"

    if (
        any(isinstance(algorithm, FedProx) for algorithm in experiment.algorithms)
        and train.batches == 1
    ):
        yield (
            "algorithm.name",
            "a client's one step is from the global model",
            "raise train.batches",
        )
    if not dataset.validation and isinstance(experiment.strategy, FTTQSettings):
        yield "strategy.tolerance", "the server has no validation data", "set data.validation"
    if not dataset.validation and not experiment.data.validation:  # which devices may hold
        yield "eval.false_alarms", "there is no validation data", "set data.validation"
    if len(dataset.classes) != 2:
        yield "eval.false_alarms", "alarms are for two classes", "choose two with data.classes"
    if train.device == "cpu":
        on_cpu = "train.device is cpu", "set train.device=auto"
        yield "train.cuda_graphs", *on_cpu
        if "triton" in type(experiment.model).model_fields:
            yield "model.triton", *on_cpu
