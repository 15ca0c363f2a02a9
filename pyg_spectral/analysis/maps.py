"""Grad-CAM, high-frequency energy and GSC weights on the points: SM3D's Figure 5."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from scipy.stats import spearmanr
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from pyg_spectral.analysis.drawing import INK, MUTED, label_row, panel, sheet
from pyg_spectral.analysis.inputs import middle_frame
from pyg_spectral.analysis.measures import node_energy
from pyg_spectral.analysis.points import draw_points
from pyg_spectral.analysis.probes import Nodes, Trace, default_layers, layers_of, trace
from pyg_spectral.arguments import check_counts
from pyg_spectral.nn import GSCConv
from pyg_spectral.ops import knn_interpolate

_HEAT = LinearSegmentedColormap.from_list(
    "heat", ["#3d6fb4", "#a9cbe3", "#ffd966", "#f2762e", "#b5121b"]
)
_ROWS = {
    "grad_cam": ("Grad-CAM", "share of the sample's peak"),
    "energy": ("High-frequency energy", "0 smooth, 0.5 white noise"),
    "gsc_weight": ("GSC weight", "mean over the neighbours"),
}


class PointMaps(NamedTuple):
    """The drawn samples' points :math:`(N, 3)`, and each kind of map :math:`(N)` on them.

    ``correlation`` is Spearman's, over a sample's points, between Grad-CAM and each other map. It
    is the mean over all the samples in which neither map is constant.
    """

    pos: list[Tensor]
    maps: dict[str, list[Tensor]]
    correlation: dict[str, float]
    figure: Figure


def _grad_cam(traced: Trace, layer: str) -> Tensor:
    (gradient,) = torch.autograd.grad(
        traced.output.max(), traced.call(layer).output, materialize_grads=True
    )
    importance = traced.nodes(layer, gradient).x.mean(dim=0)
    cam = (traced.nodes(layer).x @ importance).relu()
    return cam / (cam.max() or 1)


def _gsc_weights(traced: Trace, layer: str) -> Tensor:
    conv, given = cast(GSCConv, traced.model.get_submodule(layer)), traced.call(layer).arguments
    graph = given["edge_index"], given.get("batch"), given["x"]
    geometry = conv.shared_or_new(given.get("geometry"), given["pos"], *graph)
    others = geometry.graph.source != geometry.graph.target
    weights, target = conv.geometric_weights(geometry)[others], geometry.graph.target[others]
    return scatter(weights, target, dim_size=geometry.num_nodes, reduce="mean")


def _points_under(nodes: Nodes, data: Data) -> Tensor:
    """The input's frame that the nodes' middle frame was sampled from."""
    if "time" not in data:
        return data.pos.cpu()
    # A model numbers its frames in its own way, so they are matched by position.
    anchors = nodes.pos[middle_frame(nodes)].detach().cpu()
    frames = [data.pos[data.time == time].cpu() for time in data.time.unique()]
    return min(frames, key=lambda pos: KDTree(pos).query(anchors)[0].sum())


def _on_points(values: Tensor, nodes: Nodes, pos: Tensor) -> Tensor:
    rows = middle_frame(nodes)
    values, own = values[rows, None].detach().to(pos), nodes.pos[rows].detach().to(pos)
    return knn_interpolate(values, own, pos)[:, 0]


def _maps_of(
    model: nn.Module, data: Data, layer: str, k: int
) -> tuple[Tensor, dict[str, Tensor], int | None]:
    gsc = layers_of(model, GSCConv)[-1:]
    traced = trace(model, data, [layer, *gsc], gradients=True)
    nodes, predicted = traced.nodes(layer), None
    pos, maps = _points_under(nodes, data), {}
    if isinstance(traced.output, Tensor) and traced.output.shape[:-1] == (1,):
        predicted = int(traced.output.argmax())
        with torch.enable_grad():
            maps["grad_cam"] = _on_points(_grad_cam(traced, layer), nodes, pos)
    maps["energy"] = _on_points(node_energy(nodes.x, nodes.pos, None, k, nodes.time)[0], nodes, pos)
    for name in gsc:
        maps["gsc_weight"] = _on_points(_gsc_weights(traced, name), traced.nodes(name), pos)
    return pos, maps, predicted


def _mean_correlation(first: Sequence[Tensor], second: Sequence[Tensor]) -> float:
    pairs = [pair for pair in zip(first, second, strict=True) if all(x.std() > 1e-6 for x in pair)]
    return float(np.mean([spearmanr(*pair).statistic for pair in pairs])) if pairs else np.nan


def _title(data: Data, predicted: int | None, classes: Sequence[str] | None) -> str:
    truth = int(data.y) if "y" in data and data.y.numel() == 1 else None
    labels = {"true": truth, "predicted": predicted}.items()
    return "\n".join(
        f"{kind}: {classes[i] if classes else i}" for kind, i in labels if i is not None
    )


def point_maps(
    model: nn.Module,
    samples: Sequence[Data],
    classes: Sequence[str] | None = None,
    layer: str | None = None,
    k: int = 10,
    up: str = "y",
    shown: int = 6,
) -> PointMaps:
    r"""Maps of a layer's nodes, carried to the input's points from the three nearest nodes.

    - :obj:`"grad_cam"`, for a classifier, is :math:`\max(0, \mathbf{x}_i \cdot \bar{\mathbf{g}})`
      over its largest value. :math:`\bar{\mathbf{g}}` is the gradient of the predicted class's
      score by the layer's output, averaged over the nodes.
    - :obj:`"energy"` is :func:`node_energy`.
    - :obj:`"gsc_weight"`, for a model with a :class:`~pyg_spectral.nn.GSCConv`, is the last one's
      :math:`e^{-\|\Delta \mathbf{p}_{ij}\| / \sigma}`, averaged over the neighbours :math:`j`.

    Of a video, the middle frame is mapped.

    Args:
        model (torch.nn.Module): As for :func:`probe`.
        samples (Sequence[Data]): The model's inputs.
        classes (Sequence[str], optional): The names of the model's classes.
        layer (str, optional): The layer's name. By default the last of those of :func:`probe`.
        k (int): Neighbours of each node, itself included. (default: :obj:`10`)
        up (str): The axis that points up. (default: :obj:`"y"`)
        shown (int): How many of the first samples to draw. (default: :obj:`6`)

    Example:
        >>> from pyg_spectral.analysis import point_maps
        >>> from pyg_spectral.datasets import ProceduralShapes
        >>> from pyg_spectral.models import SM3DClassifier
        >>> model = SM3DClassifier(8, channels=16, depth=2, num_patches=12, patch_size=4)
        >>> samples = list(ProceduralShapes(size=1, num_points=64))
        >>> point_maps(model, samples).pos[0].shape
        torch.Size([64, 3])
    """
    check_counts(shown=shown)
    if len(samples) == 0:
        raise ValueError("There are no samples")
    layer = layer or default_layers(model)[-1]
    points, found, predicted = zip(*(_maps_of(model, d, layer, k) for d in samples), strict=True)
    maps = {kind: [own[kind] for own in found] for kind in found[0]}
    correlation = {
        kind: _mean_correlation(maps["grad_cam"], values)
        for kind, values in maps.items()
        if "grad_cam" in maps and kind != "grad_cam"
    }
    titles = [_title(*pair, classes) for pair in zip(samples, predicted[:shown], strict=False)]
    explanation = f"Values at the nodes of {layer}, spread over the input's points."
    if correlation:
        found_with = ", ".join(f"{_ROWS[kind][0]} {r:.2f}" for kind, r in correlation.items())
        explanation += f" Rank correlation with Grad-CAM: {found_with}."
    pos, maps = list(points[:shown]), {kind: values[:shown] for kind, values in maps.items()}
    return PointMaps(pos, maps, correlation, _draw(pos, maps, titles, explanation, up))


def _draw(
    pos: list[Tensor], maps: dict[str, list[Tensor]], titles: list[str], explanation: str, up: str
) -> Figure:
    cell, left = 2.0, 0.75
    right = left + cell * len(pos)
    figure = sheet(
        max(0.075 * len(explanation), right + 1.2),
        cell * len(maps) + 0.5,
        "Where the model looks",
        explanation,
    )
    for row, (kind, values) in enumerate(maps.items()):
        bottom = 0.1 + cell * (len(maps) - 1 - row)
        limits = (0, 1) if kind == "grad_cam" else np.quantile(torch.cat(values), [0.02, 0.98])
        colors, (name, unit) = ScalarMappable(Normalize(*limits), _HEAT), _ROWS[kind]
        bar = figure.colorbar(colors, panel(figure, right + 0.15, bottom + 0.2, 0.12, cell - 0.4))
        bar.set_label(unit, size=8.5, color=MUTED)
        bar.ax.spines[:].set_visible(False)
        for column, (points, value) in enumerate(zip(pos, values, strict=True)):
            ax = panel(figure, left + cell * column, bottom, 0.95 * cell, 0.95 * cell)
            draw_points(ax, points, colors.to_rgba(value.numpy()), up)
            if row == 0:
                ax.set_title(titles[column], size=10, color=INK)
            if column == 0:
                label_row(ax, name)
    return figure
