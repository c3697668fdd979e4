"""Classifies a picture, or a folder, with an exported model. It needs neither fedsys nor torch.

    pip install onnxruntime numpy pillow
    python classify_onnx.py model.onnx PICTURE_OR_FOLDER

It prints each picture's path, class and probability, with tabs between them. For a video, use
`fedsys watch`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def as_input(path: Path, channels: int, side: int) -> np.ndarray:
    """An 8-bit picture as training saw it: upright, on white, and squeezed into a square."""
    picture = Image.open(path)
    # Pillow would read a video's first frame, and no more. A phone's photo may hold a preview.
    is_moving = getattr(picture, "is_animated", False) and picture.format != "MPO"
    if is_moving or path.suffix.lower() in (".mjpeg", ".mjpg"):
        raise OSError("it has many frames")
    picture = ImageOps.exif_transpose(picture).convert("RGBA")
    picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    picture = picture.convert("RGB" if channels == 3 else "L")
    pixels = np.atleast_3d(picture.resize((side, side), Image.Resampling.BILINEAR))
    return pixels.transpose(2, 0, 1)[np.newaxis].astype(np.float32) / 255


def main(model: str, source: str) -> None:
    session = onnxruntime.InferenceSession(model)
    about = session.get_modelmeta().custom_metadata_map
    classes = json.loads(about["classes"])
    _, channels, side, _ = session.get_inputs()[0].shape
    paths = [Path(source), *Path(source).rglob("*")]
    answered = False
    for path in sorted(filter(Path.is_file, paths)):
        try:
            images = as_input(path, channels, side)
        except OSError as error:
            print(f"Skipped {path}: {error}. For a video, use `fedsys watch`.", file=sys.stderr)
            continue
        (logits,) = session.run(["logits"], {"images": images})[0]
        odds = np.exp(logits - logits.max())
        label = logits.argmax()
        if "alarm_threshold" in about:
            label = int(logits[1] - logits[0] > float(about["alarm_threshold"]))
        print(path, classes[label], f"{odds[label] / odds.sum():.4f}", sep="\t")
        answered = True
    if not answered:
        sys.exit(f"{source} has no picture that can be read.")


if __name__ == "__main__":
    if len(sys.argv) != 3 or not Path(sys.argv[2]).exists():
        sys.exit(__doc__)
    main(*sys.argv[1:])
