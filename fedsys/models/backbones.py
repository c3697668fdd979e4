"""A picture backbone from the Hugging Face Hub or a folder, through timm or transformers.

Only safetensors are read, and only the libraries' own classes are built, so nothing that a
repository or a run folder holds is ever run.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.models.hub import WEIGHTS, fetch, name_missing_extra

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
CODE_KEYS = ("implementation", "auto_map", "quantization_config", "fusion_config")
"""The ends of the keys by which a config can have transformers fetch code."""


class Blueprint(NamedTuple):
    """All that it takes to build a backbone, but for its weights."""

    config: dict[str, Any]
    side: int
    """Of the pictures that it was trained on."""
    colours: list[list[float]]
    """What its own preprocessing makes of black, and of pure red, green and blue."""


class Backbone(nn.Module):
    """From B x C x H x W pictures in [0, 1], grey or in colour, to B x features."""

    def __init__(self, blueprint: Blueprint, side: int, folder: Path | None) -> None:
        """Without a `folder`, its weights are random."""
        super().__init__()
        self.blueprint, self.side = blueprint, side
        build = _build_timm if _is_timm(blueprint.config) else _build_transformers
        self.network = build(blueprint.config, side, folder).eval()
        self.register_buffer("colours", torch.tensor(blueprint.colours))
        takes = signature(self.network.forward).parameters
        self.options = {name: True for name in ["interpolate_pos_encoding"] if name in takes}
        self.has_class_token = any("cls_token" in name for name in self.network.state_dict())

    def forward(self, pictures: Tensor) -> Tensor:
        output = self.network(self._prepare(pictures), **self.options)
        if isinstance(output, Tensor):
            return output
        if output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state
        if states.dim() == 4:
            return states.mean((2, 3))
        return states[:, 0] if self.has_class_token else states.mean(1)

    def compute_maps(self, pictures: Tensor) -> Tensor:
        """Its last layer as B x K x H x W. A class token adds maps that are the same everywhere."""
        x = self._prepare(pictures)
        if _is_timm(self.blueprint.config):
            states = cast(Any, self.network).forward_features(x)
        else:
            states = self.network(x, **self.options).last_hidden_state
        if states.dim() == 4:
            is_last = getattr(self.network, "output_fmt", "") == "NHWC"
            return states.movedim(-1, 1) if is_last else states
        cells = math.isqrt(states.shape[1] - self.has_class_token)
        patches = states[:, -cells * cells :]
        if self.has_class_token:
            patches = torch.cat([states[:, :1].expand_as(patches), patches], 2)
        return patches.movedim(2, 1).unflatten(2, (cells, cells))

    def _prepare(self, pictures: Tensor) -> Tensor:
        x = pictures.expand(-1, 3, -1, -1)
        if x.shape[2:] != (self.side, self.side):
            x = F.interpolate(x, (self.side, self.side), mode="bicubic").clamp(0, 1)
        # Normalising is affine, so four colours decide it: black + Σ_c x_c·(primary_c - black).
        colours = self.get_buffer("colours")
        return (x.movedim(1, -1) @ (colours[1:] - colours[0]) + colours[0]).movedim(-1, 1)


def find_folder(name: str) -> Path:
    """A repository's files come into the Hub's cache, unless they are there."""
    if Path(name).is_absolute():
        return Path(name)
    remedy = "Check model.backbone, which is a name on the Hub, or a folder that is here."
    folder = fetch(name, CONFIG, remedy).parent
    for file in [WEIGHTS] if _is_timm(_read_config(folder)) else [PROCESSOR, WEIGHTS]:
        fetch(name, file, "model.backbone needs a picture model that has this file.", folder.name)
    return folder


def read_blueprint(folder: Path) -> Blueprint:
    config = _read_config(folder)
    with explain_failure(f"model.backbone {folder}"):
        if _is_timm(config):
            own = config["pretrained_cfg"]
            corners = torch.cat([torch.zeros(1, 3), torch.eye(3)])
            colours = (corners - torch.tensor(own["mean"])) / torch.tensor(own["std"])
            return Blueprint(config, own["input_size"][-1], colours.tolist())
        from transformers import AutoImageProcessor

        _make_config(config)  # which says more of a model that is not for pictures
        with _quieten():
            processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        plain = [Image.new("RGB", (32, 32), name) for name in ("black", "red", "lime", "blue")]
        values = processor(plain, return_tensors="pt")["pixel_values"]
        side = min(values.shape[2:])
        return Blueprint(config, side, values[:, :, side // 2, side // 2].tolist())


@contextmanager
def explain_failure(what: str) -> Iterator[None]:
    try:
        with name_missing_extra("model.backbone"):
            yield
    except (InputError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # the libraries share no base class
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{what} cannot be used: {cause:.300}") from error


def _read_config(folder: Path) -> dict[str, Any]:
    with explain_failure(f"model.backbone {folder}"):
        return dict(json.loads((folder / CONFIG).read_bytes()))


def _is_timm(config: dict[str, Any]) -> bool:
    return "pretrained_cfg" in config


def _build_timm(config: dict[str, Any], side: int, folder: Path | None) -> nn.Module:
    import timm

    name, own = config["architecture"], config["pretrained_cfg"]
    if name not in timm.list_models():  # it would follow a name such as hf-hub:...
        raise InputError(f"timm has no architecture {name!r:.80}. Upgrade timm.")
    options = config.get("model_args", {}) | {"num_classes": 0, "checkpoint_path": None}
    if own.get("fixed_input_size") and side != own["input_size"][-1]:
        options["img_size"] = side
    source = {"custom_load": False, "file": folder and str(folder / WEIGHTS)}
    network = timm.create_model(name, bool(folder), pretrained_cfg_overlay=source, **options)
    _check_patches(getattr(getattr(network, "patch_embed", None), "patch_size", 1), side)
    return network


def _make_config(config: dict[str, Any]) -> Any:
    from transformers import CONFIG_MAPPING, MODEL_MAPPING

    name = str(config.get("model_type"))
    if name not in CONFIG_MAPPING:
        raise InputError(
            f"transformers has no model of the type {name!r:.80}, and fedsys never runs a "
            "repository's own code. Choose another model.backbone, or upgrade transformers."
        )
    kind = CONFIG_MAPPING[name]
    takes = getattr(MODEL_MAPPING[kind], "main_input_name", None)
    if takes != "pixel_values" or kind.sub_configs or name.startswith("timm"):
        raise InputError(
            f"model.backbone is a {name} model, and not one that takes only pictures and gives "
            "features. For text, see docs/pretrained.md."
        )
    return kind(**{k: v for k, v in config.items() if k[0] != "_" and not k.endswith(CODE_KEYS)})


def _build_transformers(config: dict[str, Any], side: int, folder: Path | None) -> nn.Module:
    from transformers import AutoModel

    settings = _make_config(config)
    _check_patches(getattr(settings, "patch_size", 1), side)
    options: dict[str, Any] = {"trust_remote_code": False, "dtype": torch.float32}
    if hasattr(settings, "pooler_output_size"):  # a ViT's pooler, which is seldom trained
        options["add_pooling_layer"] = False
    if not folder:
        return AutoModel.from_config(settings, **options)
    with _quieten():
        network, loading = AutoModel.from_pretrained(
            folder, config=settings, use_safetensors=True, output_loading_info=True, **options
        )
    if missing := loading["missing_keys"]:
        raise InputError(f"model.backbone {folder} has no weights for {min(missing)}.")
    return network


def _check_patches(patch: Any, side: int) -> None:
    patch = patch if isinstance(patch, int) else patch[0]
    if side % patch:
        raise InputError(
            f"The backbone cuts pictures into patches of {patch} pixels, and would drop the edge "
            f"of one of {side}. Set model.image_size to a multiple of {patch}."
        )


@contextmanager
def _quieten() -> Iterator[None]:
    """transformers would draw a bar at each loading, and report that the classifier is unused."""
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
