"""Every public layer, transform and model on awkward inputs, to find the slowest."""

from collections.abc import Callable
from functools import partial
from inspect import isabstract
from typing import Any

import torch
from torch import Tensor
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
# Every public transform is measured. These have arguments without a default.
TRANSFORM_ARGUMENTS: dict[str, tuple] = {
    "AddLaplacianEigenvectorPE": (8,),
    "AddPhase": (8,),
    "Clip": (3,),
    "ClipViews": (3,),
    "DepthToPoints": ((500, 500, 0, 0),),
    "FarthestPoints": (50,),
    "MainView": ([transforms.ClipViews(3)],),
    "NormalizeTile": (1,),
    "PointViews": (50,),
    "RadiusGraph": (0.2,),
    "RandomDensity": (0.5,),
    "RandomNoise": (0.01,),
    "RandomPoints": (50,),
    "RandomShift": (0.1,),
    "RandomStrays": ((5, 50), 1),
    "RandomWarp": (0.01,),
    "SampleSurface": (700,),
    "SelectFeatures": (["x"],),
    "SpectralFilter": ("lowpass", 10),
    "TileViews": (0.5,),
}

Subject = Callable[[Batch], Any]


def awkward_batches(device: str) -> dict[str, Batch]:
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


def _tokens(features: Tensor, data: Batch) -> tuple[Tensor, Tensor]:
    count, size = data.num_graphs * 100, (data.num_graphs, 100, -1)
    return features[:count, :WIDTH].reshape(size), data.pos[:count].view(size)


def _modules(device: str) -> dict[str, Subject]:
    features = torch.randn(32_000, 3 * WIDTH, device=device)

    def on_graph(layer: Any, data: Batch) -> Any:
        return layer(features[: data.num_nodes, :WIDTH], None, data.pos, data.batch)

    def on_clouds(module: Any, data: Batch) -> Any:
        return module(None, data.pos, data.batch)

    def on_videos(module: Any, data: Batch) -> Any:
        return module(None, data.pos, data.time, data.batch)

    def on_bands(block: Any, data: Batch) -> Any:
        return block(features[: data.num_nodes], data.pos[:, None].expand(-1, 3, -1), data.batch)

    def on_rows(layer: Any, data: Batch) -> Any:
        return layer(features[: data.num_nodes, : layer.in_channels])

    def on_sequences(layer: Any, data: Batch) -> Any:
        return layer(_tokens(features, data)[0])

    def on_tokens(block: Any, data: Batch) -> Any:
        return block(*_tokens(features, data))

    def on_all_tokens(layer: Any, data: Batch) -> Any:
        return layer(*_tokens(features, data), *_tokens(features, data))

    def on_finer(layer: Any, data: Batch) -> Any:
        x, pos, batch = features[: data.num_nodes, :WIDTH], data.pos, data.batch
        return layer(x[::8], pos[::8], batch[::8], x, pos, batch)

    def on_anchors(encoder: Any, data: Batch) -> Any:
        return encoder(features[: data.num_nodes, :WIDTH], data.pos, data.time, data.batch)

    modules = [
        *((on_graph, layer(WIDTH)) for layer in (nn.GSCConv, nn.SCRChebConv, nn.SCREigenConv)),
        (on_graph, nn.STAttentionConv(WIDTH)),
        (on_graph, nn.P4DConv(WIDTH, WIDTH, kernel_size=1)),
        (on_clouds, nn.PatchEmbedding(WIDTH, hidden_channels=24)),
        (on_rows, nn.Linear(WIDTH, WIDTH)),
        (on_rows, nn.PointMLP([WIDTH] * 3)),
        (on_rows, nn.SpectralGate()),
        (on_rows, nn.FrequencyMixingMLP(WIDTH)),
        (on_finer, nn.FeaturePropagation(WIDTH, WIDTH, [WIDTH])),
        (on_all_tokens, nn.EdgeRefinement(WIDTH, WIDTH)),
        (on_sequences, nn.BiMamba(WIDTH)),
        (on_tokens, nn.SM3DBlock(WIDTH)),
        (on_bands, nn.FrequencyAwareAttention(WIDTH)),
        (on_bands, nn.STSMixerBlock(WIDTH)),
        (on_clouds, models.SM3DEncoder(**SMALL_SM3D)),
        (on_clouds, models.SM3DClassifier(10, **SMALL_SM3D)),
        (on_clouds, models.SM3DSegmenter(10, "C", **SMALL_SM3D)),
        (on_clouds, models.SM3DAutoencoder(**SMALL_SM3D)),
        (on_anchors, models.STSMixerEncoder(WIDTH, depth=1)),
        (on_videos, models.STSMixerClassifier(10, channels=WIDTH)),
        (on_videos, models.STSMixerSegmenter(10, channels=WIDTH, **SMALL_UNET)),
        (on_clouds, models.SpectralUNet(10)),
    ]
    return {type(m).__name__: partial(call, m.eval().to(device)) for call, m in modules}


def _transforms() -> dict[str, Subject]:
    def on_samples(call: Callable[[Data], Any], data: Batch) -> Any:
        return [call(sample) for sample in data.to_data_list()]

    def on_mesh(transform: Any, data: Data) -> Any:
        corners = torch.arange(data.num_nodes // 3 * 3, device=data.pos.device)
        return transform(Data(pos=data.pos, face=corners.view(3, -1)))

    def on_image(transform: Any, data: Data) -> Any:
        return transform(Data(depth=data.pos[:, 2:] + 2))

    def on_graph(transform: Any, data: Data) -> Any:
        return transform(transforms.KNNGraph(force_undirected=True)(data))

    def on_views(transform: Any, data: Data) -> Any:
        return list(transform.views(data))

    def on_x(transform: Any, data: Data) -> Any:
        return transform(Data(pos=data.pos, x=data.pos))

    one_by_one = {
        "SampleSurface": on_mesh,
        "DepthToPoints": on_image,
        "AddLaplacianEigenvectorPE": on_graph,
        "SelectFeatures": on_x,
        "RankFeatures": on_x,
    }
    subjects: dict[str, Subject] = {}
    for name in transforms.__all__:
        kind = getattr(transforms, name)
        if isinstance(kind, type) and not isabstract(kind):
            subjects[name] = transform = kind(*TRANSFORM_ARGUMENTS.get(name, ()))
            if call := on_views if issubclass(kind, transforms.Views) else one_by_one.get(name):
                subjects[name] = partial(on_samples, partial(call, transform))
    return subjects


def subjects(device: str) -> dict[str, Subject]:
    return _modules(device) | _transforms()


@torch.no_grad()
def run(device: str) -> None:
    batches = awkward_batches(device)
    table("Microseconds a point", *batches)
    for name, subject in subjects(device).items():
        subject(batches["1 cloud"])
        times = [
            seconds(partial(subject, b), budget=0.05, least=1)[0] / b.num_nodes
            for b in batches.values()
        ]
        row(name, *(f"{1e6 * time:.3g}" for time in times))
