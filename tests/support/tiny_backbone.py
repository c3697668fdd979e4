"""A random backbone, in the files that timm puts on the Hub."""

import json
from pathlib import Path

import timm
from safetensors.torch import save_file

MEAN, STD, WIDTH = [0.2, 0.5, 0.7], [0.3, 0.2, 0.5], 16


def save_timm(folder="tiny"):
    shape = {"img_size": 8, "patch_size": 4, "embed_dim": WIDTH, "depth": 1, "num_heads": 2}
    network = timm.create_model("test_vit", **shape).eval()
    own = {"mean": MEAN, "std": STD, "input_size": [3, 8, 8], "fixed_input_size": True}
    Path(folder).mkdir()
    config = {"architecture": "test_vit", "model_args": shape, "pretrained_cfg": own}
    Path(folder, "config.json").write_text(json.dumps(config))
    save_file(network.state_dict(), f"{folder}/model.safetensors")
    return network
