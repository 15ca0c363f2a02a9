"""Accuracy under random against high-frequency masking: SM3D's Figure 8."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from torch import nn
from torch_geometric.data import Data

from pyg_spectral.analysis.drawing import BLUE, ORANGE, PALE, label_chart, panel, sheet
from pyg_spectral.analysis.inputs import class_labels, middle_frame
from pyg_spectral.analysis.measures import effective_rank
from pyg_spectral.analysis.points import draw_points
from pyg_spectral.analysis.probes import batches, default_layers, trace
from pyg_spectral.transforms import HighFrequencyMask, RandomMask

_STYLES = {"random": ("random", BLUE), "high_frequency": ("high-frequency", ORANGE)}
_PICTURED_RATIO = 0.25


class MaskingAccuracy(NamedTuple):
    """At each ratio, the accuracy and a layer's mean effective rank.

    Both have the keys :obj:`"random"` and :obj:`"high_frequency"`.
    """

    ratios: list[float]
    accuracy: dict[str, list[float]]
    rank: dict[str, list[float]]
    figure: Figure


def _mask(kind: str, ratio: float, seed: int) -> Callable[[Data], Data]:
    return RandomMask(ratio, seed) if kind == "random" else HighFrequencyMask(ratio)


def _score(model: nn.Module, samples: Sequence[Data], layer: str) -> tuple[float, float]:
    right = rank = 0.0
    for data in batches(samples):
        labels, traced = class_labels(data), trace(model, data, [layer])
        if not torch.is_tensor(traced.output) or traced.output.shape[:-1] != labels.shape:
            raise ValueError("The model must return class scores [samples, classes]")
        nodes = traced.nodes(layer)
        right += int((traced.output.argmax(dim=1).cpu() == labels).sum())
        rank += float(effective_rank(nodes.x, nodes.batch).sum())
    return right / len(samples), rank / len(samples)


def masking_accuracy(
    model: nn.Module,
    samples: Sequence[Data],
    ratios: Sequence[float] = (0, 0.1, 0.25, 0.5, 0.75),
    layer: str | None = None,
    transform: Callable[[Data], Data] | None = None,
    up: str = "y",
    seed: int = 0,
) -> MaskingAccuracy:
    r"""A classifier's accuracy without a share of its input's points, dropped in two ways.

    :class:`~pyg_spectral.transforms.RandomMask` drops any points, and
    :class:`~pyg_spectral.transforms.HighFrequencyMask` as many with the largest Laplacian response.
    The rest go to the model as they are: nothing is sampled or scaled again.

    Args:
        model (torch.nn.Module): As for :func:`probe`.
        samples (Sequence[Data]): The model's inputs, each with its class as :obj:`y`.
        ratios (Sequence[float]): The shares to drop. (default: :obj:`(0, 0.1, 0.25, 0.5, 0.75)`)
        layer (str, optional): Whose :func:`effective_rank` to follow. By default the last of
            those of :func:`probe`.
        transform (callable, optional): Applied after masking, to build the edges that it drops.
        up (str): The axis that points up. (default: :obj:`"y"`)
        seed (int): Chooses the random points. (default: :obj:`0`)

    Example:
        >>> from pyg_spectral.analysis import masking_accuracy
        >>> from pyg_spectral.datasets import ProceduralShapes
        >>> from pyg_spectral.models import SM3DClassifier
        >>> model = SM3DClassifier(8, channels=16, depth=2, num_patches=12, patch_size=4)
        >>> samples = list(ProceduralShapes(size=2, num_points=64))
        >>> [len(x) for x in masking_accuracy(model, samples, (0, 0.5)).accuracy.values()]
        [2, 2]
    """
    if len(ratios) == 0 or not all(0 <= ratio < 1 for ratio in ratios):
        raise ValueError(f"'ratios' must hold shares in [0, 1), got {ratios}")
    ratios, layer = sorted(ratios), layer or default_layers(model)[-1]

    def score(kind: str, ratio: float) -> tuple[float, float]:
        masked = [_mask(kind, ratio, seed + i)(data) for i, data in enumerate(samples)]
        return _score(model, list(map(transform, masked)) if transform else masked, layer)

    whole = score("random", 0) if 0 in ratios else None
    accuracy, rank = {}, {}
    for kind in _STYLES:
        scores = [whole if whole and ratio == 0 else score(kind, ratio) for ratio in ratios]
        accuracy[kind], rank[kind] = map(list, zip(*scores, strict=True))
    figure = _draw(ratios, accuracy, rank, len(samples), layer)
    _draw_example(figure, samples[0], up, seed)
    return MaskingAccuracy(ratios, accuracy, rank, figure)


def _draw(
    ratios: list[float],
    accuracy: dict[str, list[float]],
    rank: dict[str, list[float]],
    samples: int,
    layer: str,
) -> Figure:
    explanation = (
        f"{samples:,} samples lose the same share of their points, "
        "at random or by largest Laplacian response. Bands are one standard error."
    )
    figure = sheet(11.5, 4.2, "Which points the model needs", explanation)
    left, right = (panel(figure, x, 0.6, 3.5, 3.3) for x in (3.3, 7.75))
    percent = 100 * np.array(ratios)
    for kind, (name, color) in _STYLES.items():
        share = 100 * np.array(accuracy[kind])
        error = np.sqrt(share * (100 - share) / samples)
        left.fill_between(percent, share - error, share + error, color=color, alpha=0.13, lw=0)
        left.plot(percent, share, "o-", color=color, label=name, clip_on=False)
        right.plot(percent, rank[kind], "o-", color=color)
    left.set(ylim=(0, 100), xticks=percent)
    right.set(ylim=(0, 1.1 * right.get_ylim()[1]), xticks=percent)
    left.legend(frameon=False)
    label_chart(left, "Accuracy", "points removed (%)", "correct samples (%)")
    label_chart(right, f"Effective rank of {layer}", "points removed (%)", "directions in use")
    return figure


def _draw_example(figure: Figure, data: Data, up: str, seed: int) -> None:
    pos = data.pos[middle_frame(data)].cpu()
    for row, (kind, (name, color)) in enumerate(_STYLES.items()):
        kept = _mask(kind, _PICTURED_RATIO, seed)(Data(pos=pos, row=torch.arange(len(pos)))).row
        colors = to_rgba_array([color] * len(pos))
        colors[kept.numpy()] = to_rgba_array(PALE)
        ax = panel(figure, 0.25, 2.2 - 2.05 * row, 2.2, 1.7)
        draw_points(ax, pos, colors, up, size=3.5)
        ax.set_title(f"{_PICTURED_RATIO:.0%} removed: {name}", size=10, color=color)
