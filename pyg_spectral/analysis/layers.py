"""High-frequency energy and effective rank by layer: SM3D's Figure 6."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor, nn
from torch_geometric.data import Data

from pyg_spectral.analysis.drawing import label_chart, palette, panel, sheet
from pyg_spectral.analysis.measures import effective_rank, high_frequency_energy
from pyg_spectral.analysis.probes import batches, default_layers, probe


class LayerEvolution(NamedTuple):
    """For each model, its layers' names and both measures as :math:`(layers, samples)`."""

    layers: dict[str, list[str]]
    energy: dict[str, Tensor]
    rank: dict[str, Tensor]
    figure: Figure


def layer_evolution(
    models: nn.Module | Mapping[str, nn.Module],
    samples: Sequence[Data],
    layers: Sequence[str] | None = None,
    k: int = 10,
) -> LayerEvolution:
    r"""The :func:`high_frequency_energy` and :func:`effective_rank` of each layer's output.

    Args:
        models (torch.nn.Module or dict): A model as for :func:`probe`, or several by name.
        samples (Sequence[Data]): The models' inputs.
        layers (Sequence[str], optional): As for :func:`probe`.
        k (int): Neighbours of each node, itself included. (default: :obj:`10`)

    Example:
        >>> from pyg_spectral.analysis import layer_evolution
        >>> from pyg_spectral.datasets import ProceduralShapes
        >>> from pyg_spectral.models import SM3DClassifier
        >>> model = SM3DClassifier(8, channels=16, depth=2, num_patches=12, patch_size=4)
        >>> samples = list(ProceduralShapes(size=3, num_points=64))
        >>> layer_evolution({"new": model}, samples).rank["new"].shape
        torch.Size([2, 3])
    """
    models = {type(models).__name__: models} if isinstance(models, nn.Module) else models
    if not models:
        raise ValueError("There are no models")
    names = {name: list(layers or default_layers(model)) for name, model in models.items()}
    energy, rank = {}, {}
    for name, model in models.items():
        parts = []
        for data in batches(samples):
            measured = [
                torch.stack(
                    [high_frequency_energy(x, pos, batch, k, time), effective_rank(x, batch)]
                )
                for x, pos, batch, time in probe(model, data, names[name]).values()
            ]
            parts.append(torch.stack(measured, dim=1).cpu())
        energy[name], rank[name] = torch.cat(parts, dim=2)
    return LayerEvolution(names, energy, rank, _draw(energy, rank, len(samples)))


def _draw(energy: dict[str, Tensor], rank: dict[str, Tensor], samples: int) -> Figure:
    explanation = f"Lines are means over {samples:,} samples; bands hold the middle half of them."
    figure = sheet(10, 4, "How the features change with depth", explanation)
    charts = (
        (energy, "High-frequency energy", "share of variance (white noise: 0.5)"),
        (rank, "Effective rank", "directions in use (1 is collapse)"),
    )
    for column, (measure, title, unit) in enumerate(charts):
        ax = panel(figure, 0.9 + 4.9 * column, 0.6, 3.95, 3.1)
        for (name, values), color in zip(measure.items(), palette(len(measure)), strict=True):
            depth = range(1, len(values) + 1)
            low, high = values.quantile(values.new_tensor([0.25, 0.75]), dim=1)
            ax.fill_between(depth, low, high, color=color, alpha=0.13, linewidth=0)
            ax.plot(depth, values.mean(dim=1), "o-", color=color, label=name)
        ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
        ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
        label_chart(ax, title, "layer", unit)
    ax.legend(frameon=False)
    return figure
