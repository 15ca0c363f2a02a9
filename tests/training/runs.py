"""Tiny recipes for each kind of task, and the files to run them on."""

import json
import re

import laspy
import numpy as np
import torch
from layouts import cloud, made
from safetensors.torch import load_file

from pyg_spectral import cli
from pyg_spectral.training import load_recipe, train

_SM3D = "channels=16 depth=1 num_patches=8 patch_size=4 embed_channels=8 state_size=2"
_SHAPES, _ACTIONS = "data.root=procedural:shapes", "data.root=procedural:actions"
# The recipe, the model's settings and other overrides.
TASKS = {
    "shapes": ("sm3d-demo", f"{_SM3D} head_channels=16", _SHAPES),
    "parts": ("sm3d-shapenetpart-small", f"{_SM3D} level_points=[12,16] head_channels=8", _SHAPES),
    "scenes": (
        "sm3d-scenes-small",
        f"{_SM3D} level_points=[12,16] head_channels=8",
        "preprocess.tile_points=48",
    ),
    "pretraining": ("sm3d-pretrain-small", _SM3D, _SHAPES),
    "actions": (
        "sts-mixer-demo",
        "channels=8 depth=1 num_anchors=12 max_neighbors=4",
        f"{_ACTIONS} preprocess.clip_length=3 preprocess.clip_stride=3",
    ),
    "limbs": (
        "sts-mixer-scenes-small",
        "channels=8 stage_channels=[[8],[8]] strides=[2,2] kernel_sizes=[3,1] "
        "decoder_channels=[8,8] radius=0.3",
        f"{_ACTIONS} preprocess.tile_points=none preprocess.clip_stride=3",
    ),
}
_SHORT = "train.epochs=2 train.steps_per_epoch=2 train.batch_size=4 preprocess.num_points=48"
LABELS = 2, 6, 40
MAP_CORNER = np.array([512_000.0, 4_500_000.0, 300.0])


def arguments(task, *overrides, data=None):
    """The recipe's name and overrides, as the command line takes them."""
    name, model, others = TASKS[task]
    source = [f"data.root={data}"] if data else ["data.size=9", "data.num_points=64"]
    model = [f"model.{setting}" for setting in model.split()]
    return [name, *model, *others.split(), *_SHORT.split(), *source, *overrides]


def recipe(task, *overrides, data=None):
    name, *settings = arguments(task, *overrides, data=data)
    return load_recipe(name, settings)


def run(task, out, *overrides, data=None):
    return train(recipe(task, *overrides, data=data), out)


def weights(folder):
    return load_file(folder / "model.safetensors")


def history(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def assert_same_run(folder, other):
    torch.testing.assert_close(weights(folder), weights(other), rtol=0, atol=0)
    rows, others = ([row | {"seconds": 0} for row in history(f)] for f in (folder, other))
    assert rows == others


def parameters(folder):
    """The weights without batch-norm statistics."""
    return {k: x for k, x in weights(folder).items() if not re.search("running_|_tracked", k)}


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("[!.]*") if p.is_file()}


def class_folders(root, classes=("ball", "cube", "rod"), each=5, seed=0, unit=1):
    for label, name in enumerate(classes):
        for i in range(each):
            pos = cloud([seed, label, i], 60 + seed) * [1, 1, 1 + 2 * label] * unit
            np.save(made(root / name / f"{i}.npy"), pos)
    return root


def tile(seed, points=200):
    """Coordinates on a millimetre grid, and labels that follow the height."""
    pos = (cloud(seed, points).astype(float) * [20, 20, 3]).round(3)
    return pos, np.array(LABELS)[pos[:, 2].astype(int).clip(max=2)]


def write_laz(path, seed, points=200):
    pos, labels = tile(seed, points)
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.offsets, header.scales = MAP_CORNER, [0.001] * 3
    las = laspy.LasData(header)
    las.x, las.y, las.z = (pos + MAP_CORNER).T
    las.classification, las.gps_time = labels, np.arange(points) / 7
    las.write(made(path))
    return path


def scans(root, unit=1):
    for seed, name in enumerate(["train/a", "train/b", "test/c"]):
        pos, labels = tile(seed)
        np.savez(made(root / f"{name}.npz"), pos=pos * unit, y=labels)
    return root


class Command:
    """Runs the command line in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *words, status=0):
        self.capsys.readouterr()
        found = cli.main([str(word) for word in words])
        self.out, self.err = self.capsys.readouterr()
        assert found == status, self.err
        return self.out

    def json(self, *words, status=0):
        return [json.loads(line) for line in self(*words, "--json", status=status).splitlines()]

    def error(self, *words):
        """The one message that a failure ends in."""
        self(*words, status=1)
        *earlier, message = self.err.splitlines()
        assert message.startswith("error: ") and not any("error" in line for line in earlier)
        return message
