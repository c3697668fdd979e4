"""`--format onnx` and `--format onnx-int8`."""

from collections.abc import Iterable
from pathlib import Path

from torch import Tensor

from fedsys.errors import InputError
from fedsys.exporting.agreement import Batch
from fedsys.exporting.base import Exported, Origin, time_calls
from fedsys.exporting.onnx_files import DECODER, ENCODER, WHOLE, build_onnx, load_onnx
from fedsys.exporting.onnx_int8 import quantise_onnx
from fedsys.exporting.onnx_memory import measure_memory
from fedsys.exporting.plain import Deterministic

CALIBRATION_SAMPLES = 256


class OnnxFiles(Exported):
    runtime = "in onnxruntime, on one core"

    def __init__(self, origin: Origin, out: Path) -> None:
        parts = self.build(origin)
        self.whole = parts[WHOLE]
        self.files = {out.with_name(out.stem + part + out.suffix): parts[part] for part in parts}
        network = origin.classifier.model
        self.functions = {
            "file": load_onnx(self.whole),
            "run": network,
            "same_noise": Deterministic(network),
        }
        if ENCODER in parts:
            encoder, decoder = load_onnx(parts[ENCODER]), load_onnx(parts[DECODER])
            self.functions["halves"] = lambda images: decoder(encoder(images))

    def build(self, origin: Origin) -> dict[str, bytes]:
        in_file = origin.in_file
        return build_onnx(origin.load_copy(), in_file.task, in_file.about, origin.classifier.about)

    def measure(self, samples: Tensor, batches: Iterable[Batch]) -> dict[str, float]:
        return {
            "size": len(self.whole),
            "working_memory": measure_memory(self.whole, samples[:1]),
            "seconds": time_calls(self.functions["file"], samples.contiguous().split(1)),
        }


class Int8Files(OnnxFiles):
    rounds_weights = True

    def build(self, origin: Origin) -> dict[str, bytes]:
        try:
            batches = [inputs for inputs, _ in origin.read_training(CALIBRATION_SAMPLES)]
        except InputError as error:
            raise InputError(f"int8 takes its ranges from the training data. {error}") from None
        parts = super().build(origin)
        inputs = dict.fromkeys(parts, batches)
        if ENCODER in parts:
            inputs[DECODER] = list(map(load_onnx(parts[ENCODER]), batches))
        return {part: quantise_onnx(file, inputs[part]) for part, file in parts.items()}
