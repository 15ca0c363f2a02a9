"""t-SNE of a classifier's features: SM3D's Figure 7."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import Linear

from pyg_spectral.analysis.drawing import label_chart, palette, panel, sheet, swatch
from pyg_spectral.analysis.inputs import class_labels
from pyg_spectral.analysis.probes import batches, layers_of, trace

MIN_SAMPLES = 4
_MARKERS = "os^Dv"
_MOST_NAMED = 60  # More names would hide the points. The legend has them all.
_LEGEND_ROWS = 40


class FeatureEmbedding(NamedTuple):
    """The samples' t-SNE coordinates :math:`(B, 2)` and classes :math:`(B)`.

    ``agreement`` is the share whose nearest other sample, by the features themselves, has their
    class. Unlike the picture, it does not depend on t-SNE.
    """

    points: Tensor
    labels: Tensor
    agreement: float
    figure: Figure


def _default_head(model: nn.Module) -> str:
    if isinstance(getattr(model, "head", None), nn.Module):
        return "head"
    if not (layers := layers_of(model, nn.Linear | Linear)):
        raise ValueError("The model has no 'head' or linear layer; name the one that classifies")
    return layers[-1]


def feature_tsne(
    model: nn.Module,
    samples: Sequence[Data],
    classes: Sequence[str] | None = None,
    head: str | None = None,
    seed: int = 0,
) -> FeatureEmbedding:
    r"""t-SNE of the vectors that enter a classifier's head, by Euclidean distance.

    The perplexity is 30, or a tenth of the samples if that is less, but at least 2.

    Args:
        model (torch.nn.Module): As for :func:`probe`.
        samples (Sequence[Data]): The model's inputs, each with its class as :obj:`y`.
        classes (Sequence[str], optional): The classes' names.
        head (str, optional): The layer that takes one vector for each sample. By default the
            model's :obj:`head`, or else its last linear layer.
        seed (int): t-SNE's seed. (default: :obj:`0`)

    Example:
        >>> from pyg_spectral.analysis import feature_tsne
        >>> from pyg_spectral.datasets import ProceduralShapes
        >>> from pyg_spectral.models import SM3DClassifier
        >>> model = SM3DClassifier(8, channels=16, depth=2, num_patches=12, patch_size=4)
        >>> samples = list(ProceduralShapes(size=8, num_points=64))
        >>> feature_tsne(model, samples).points.shape
        torch.Size([8, 2])
    """
    # scikit-learn is slow to import, and no other study needs it.
    from sklearn.manifold import TSNE
    from sklearn.neighbors import NearestNeighbors

    if len(samples) < MIN_SAMPLES:
        raise ValueError(f"t-SNE needs at least {MIN_SAMPLES} samples, got {len(samples)}")
    head, vectors, truths = head or _default_head(model), [], []
    for data in batches(samples):
        truths.append(class_labels(data))
        x = next(iter(trace(model, data, [head]).call(head).arguments.values()))
        if not isinstance(x, Tensor) or x.shape[:-1] != (data.num_graphs,):
            raise ValueError(f"Layer '{head}' does not take one vector for each sample")
        vectors.append(x.float().cpu())
    features, labels = torch.cat(vectors).numpy(), torch.cat(truths).numpy()
    if np.ptp(features, axis=0).max() == 0:
        raise ValueError(f"Layer '{head}' takes the same vector for every sample")
    nearest = NearestNeighbors(n_neighbors=1).fit(features).kneighbors()[1][:, 0]
    agreement = float((labels[nearest] == labels).mean())
    perplexity = float(np.clip(len(features) / 10, 2, 30))
    start = "pca" if features.shape[1] > 1 else "random"
    points = TSNE(perplexity=perplexity, init=start, random_state=seed).fit_transform(features)
    figure = _draw(points, labels, classes, agreement)
    return FeatureEmbedding(torch.from_numpy(points), torch.from_numpy(labels), agreement, figure)


def _name_cluster(ax: Axes, name: str, points: np.ndarray, color: tuple, taken: list[Bbox]) -> None:
    """Writes the name at the class's most central sample, in the nearest free place."""
    centre = points[np.linalg.norm(points[:, None] - points, axis=2).sum(axis=1).argmin()]
    x, y = ax.transData.transform(centre) * 72 / ax.figure.dpi
    width, height = 5.4 * len(name) + 4, 11
    shifts = product(range(-60, 61, 12), [-56, -45, -34, -23, -12, 12, 23, 34, 45, 56])
    for shift in sorted(shifts, key=lambda shift: np.hypot(*shift)):
        box = Bbox.from_bounds(x + shift[0] - width / 2, y + shift[1] - height / 2, width, height)
        if not box.count_overlaps(taken):
            break
    taken.append(box)
    line = {"arrowstyle": "-", "color": color, "linewidth": 0.6, "shrinkA": 0}
    text = ax.annotate(name, tuple(centre), shift, textcoords="offset points", arrowprops=line)
    text.set(size=9, ha="center", va="center", color=0.62 * np.array(color[:3]))
    text.set_path_effects([withStroke(linewidth=2.5, foreground="white")])


def _draw(
    points: np.ndarray, labels: np.ndarray, classes: Sequence[str] | None, agreement: float
) -> Figure:
    present = np.unique(labels)
    columns = -(-len(present) // _LEGEND_ROWS)
    explanation = (
        f"t-SNE of {len(points):,} samples, marked by true class. "
        f"For {agreement:.0%}, the nearest features belong to the same class."
    )
    figure = sheet(8.9 + 1.7 * columns, 7.8, "How the features separate the classes", explanation)
    ax, legend = panel(figure, 0.55, 0.45, 8.1, 7.3), []
    ax.update_datalim(points)
    ax.set(xticks=[], yticks=[], xmargin=0.07, ymargin=0.07)
    ax.autoscale_view()
    label_chart(ax, "", "t-SNE 1 (no unit)", "t-SNE 2 (no unit)")
    dots = ax.transData.transform(points) * 72 / figure.dpi
    # Names keep off the dots as well, unless there are too many to leave any room.
    taken = [Bbox([dot - 3, dot + 3]) for dot in dots] if len(dots) <= 500 else []
    for i, (label, color) in enumerate(zip(present, palette(len(present)), strict=True)):
        name, marker = classes[label] if classes else str(label), _MARKERS[i % len(_MARKERS)]
        own = points[labels == label]
        ax.plot(*own.T, marker, color=color, ms=7.5, mec="white", mew=0.4)
        if len(present) <= _MOST_NAMED:
            _name_cluster(ax, name, own, tuple(color), taken)
        legend.append(swatch(name, color, marker))
    ax.legend(
        handles=legend,
        loc="upper left",
        bbox_to_anchor=(1.01, 1.01),
        ncols=columns,
        frameon=False,
        fontsize=9,
        labelspacing=0.42,
    )
    return figure
