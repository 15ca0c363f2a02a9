"""Every public layer, transform and model on awkward inputs, to find the slowest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch_geometric.data import Batch, Data

from benchmarks.inputs import surfaces
from benchmarks.measure import row, seconds, table
from pyg_spectral import models, nn, transforms

WIDTH, FRAMES = 48, 5
SMALL_SM3D = {
    "channels": WIDTH,
    "depth": 3,
    "num_patches": 50,
    "patch_size": 20,
    "embed_channels": 24,
}
SMALL_UNET = {"stage_channels": [[24, 48]] * 4, "decoder_channels": [48] * 4, "radius": 0.1}


def _batches(device: str) -> dict[str, Batch]:
    def join(clouds: Any) -> Batch:
        samples = [Data(pos=pos, time=torch.arange(len(pos)) % FRAMES) for pos in clouds]
        return Batch.from_data_list(samples).to(device)

    even = surfaces(32, 700)
    return {
        "1 cloud": join(even[:1]),
        "32 equal": join(even),
        "32 ragged": join(surfaces(1, 300 + 26 * i)[0] for i in range(32)),
        "32 clustered": join(even[:, :7].repeat(1, 100, 1) + 0.01 * torch.randn_like(even)),
        "32 duplicated": join(even[:, :35].repeat_interleave(20, dim=1)),
    }


def _subjects(device: str) -> dict[str, Callable[[Batch], Any]]:
    features = torch.randn(32_000, 3 * WIDTH, device=device)

    def on_graph(layer: Any, data: Batch) -> Any:
        return layer(features[: data.num_nodes, :WIDTH], None, data.pos, data.batch)

    def on_clouds(module: Any, data: Batch) -> Any:
        return module(None, data.pos, data.batch)

    def on_videos(module: Any, data: Batch) -> Any:
        return module(None, data.pos, data.time, data.batch)

    def on_bands(block: Any, data: Batch) -> Any:
        return block(features[: data.num_nodes], data.pos[:, None].expand(-1, 3, -1), data.batch)

    def on_tokens(block: Any, data: Batch) -> Any:
        size = data.num_graphs, 100, -1
        count = data.num_graphs * 100
        return block(features[:count, :WIDTH].reshape(size), data.pos[:count].view(size))

    modules = [
        *((on_graph, layer(WIDTH)) for layer in (nn.GSCConv, nn.SCRChebConv, nn.SCREigenConv)),
        (on_graph, nn.STAttentionConv(WIDTH)),
        (on_graph, nn.P4DConv(WIDTH, WIDTH, kernel_size=1)),
        (on_clouds, nn.PatchEmbedding(WIDTH, hidden_channels=24)),
        (on_tokens, nn.SM3DBlock(WIDTH)),
        (on_bands, nn.STSMixerBlock(WIDTH)),
        (on_clouds, models.SM3DClassifier(10, **SMALL_SM3D)),
        (on_clouds, models.SM3DSegmenter(10, "C", **SMALL_SM3D)),
        (on_clouds, models.SM3DAutoencoder(**SMALL_SM3D)),
        (on_videos, models.STSMixerClassifier(10, channels=WIDTH)),
        (on_videos, models.STSMixerSegmenter(10, channels=WIDTH, **SMALL_UNET)),
    ]
    subjects = {type(m).__name__: partial(call, m.eval().to(device)) for call, m in modules}
    return subjects | {
        type(transform).__name__: transform
        for transform in (
            transforms.GFTBandSplit(),
            transforms.SpectralFilter("lowpass", 10),
            transforms.AddFourierBasis(),
            transforms.HighFrequencyMask(),
            transforms.KNNGraph(),
            transforms.RadiusGraph(0.2),
            transforms.FarthestPoints(50),
            transforms.RandomPoints(50),
            transforms.Clip(3),
        )
    }


@torch.no_grad()
def run(device: str) -> None:
    batches = _batches(device)
    table("Microseconds a point", *batches)
    for name, subject in _subjects(device).items():
        subject(batches["1 cloud"])
        times = [
            seconds(partial(subject, b), budget=0.1, least=1)[0] / b.num_nodes
            for b in batches.values()
        ]
        row(name, *(f"{1e6 * time:.3g}" for time in times))
