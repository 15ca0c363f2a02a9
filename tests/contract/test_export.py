"""Exported programs take new inputs, and keep the checks."""

import io

import pytest
import torch
from clouds import batch_of, close, untidy_graph
from contract.subjects import SUBJECTS, features

from pyg_spectral import ops, spectral


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, pos, batch):
        return self.function(pos, batch)


def scan(pos, batch):
    u = pos.T[None]
    return ops.selective_scan(u, u, -pos[:2].T, u[:, :2], u[:, 1:], return_last_state=True)[1]


OPERATORS = {
    "fps": lambda pos, batch: pos[ops.fps(pos, batch, 0.3, random_start=False)],
    "fps by count": lambda pos, batch: ops.fps(pos, random_start=False, num_samples=7),
    "knn": lambda pos, batch: ops.knn(pos, 1 - pos, 3, batch, batch),
    "knn_graph": lambda pos, batch: ops.knn_graph(pos, k=3, batch=batch, loop=True),
    "radius": lambda pos, batch: ops.radius(pos, 1 - pos, 0.4, batch, batch),
    "radius_graph": lambda pos, batch: ops.radius_graph(pos, 1, batch, max_num_neighbors=9),
    "knn_interpolate": lambda pos, batch: ops.knn_interpolate(pos, pos, 1 - pos, batch, batch),
    "canonical_order": lambda pos, batch: ops.canonical_order(pos, batch),
    "selective_scan": scan,
    "depth_to_points": lambda pos, batch: ops.depth_to_points(pos - 0.5, (1, 1, 0, 0))[0],
}
ANY_LENGTH = {0: torch.export.Dim.DYNAMIC}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_export_for_any_size(name):
    module, example = Call(OPERATORS[name]), (torch.rand(30, 3), batch_of([10, 20]))
    program = torch.export.export(module, example, dynamic_shapes=[ANY_LENGTH] * 2).module()
    other = torch.rand(50, 3), batch_of([5, 25, 20])
    close(program(*other), module(*other))


@pytest.mark.parametrize("name", ["GSCConv", "SCRChebConv", "STAttentionConv"])
@pytest.mark.parametrize("backend", ["kernel", "reference"])
def test_layers_export_on_any_graph(name, backend):
    layer, example = SUBJECTS[name].build(), (features(25), untidy_graph(), torch.rand(25, 3))
    sizes = ANY_LENGTH, {1: torch.export.Dim.DYNAMIC}, ANY_LENGTH
    with ops.use_reference() if backend == "reference" else torch.enable_grad():
        program = torch.export.export(layer, example, dynamic_shapes=sizes).module()
    x, pos = features(40), torch.rand(40, 3)
    edges = ops.radius_graph(pos, 0.3)
    close(program(x, edges, pos), layer(x, edges, pos))
    with pytest.raises(ValueError, match="names nodes"):
        program(x, edges + 9, pos)
    with pytest.raises(RuntimeError, match="NaN"):
        program(x, edges, pos * torch.nan)


def test_a_saved_classifier_takes_clouds_of_any_size():
    subject, file = SUBJECTS["SM3DClassifier-C"], io.BytesIO()
    model, example = subject.build(), subject.inputs(40)[:2]
    torch.export.save(torch.export.export(model, example, dynamic_shapes=[ANY_LENGTH] * 2), file)
    program = torch.export.load(file).module()
    for points in 9, 300:
        other = subject.inputs(points)[:2]
        close(program(*other), model(*other))


@pytest.mark.parametrize(
    "function",
    [
        spectral.band_split,
        lambda pos, batch: spectral.chebyshev_filter(pos, batch.view(2, -1), [1]),
    ],
)
def test_spectra_refuse_export(function):
    with pytest.raises(RuntimeError, match="export cannot capture"):
        torch.export.export(Call(function), (torch.rand(30, 3), batch_of([10, 20])))


@pytest.mark.parametrize("name", sorted(OPERATORS.keys() - {"depth_to_points"}))
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace")
def test_operators_refuse_tracing(name):
    with pytest.raises(RuntimeError, match="would freeze the sizes"):
        torch.jit.trace(OPERATORS[name], (torch.rand(30, 3), batch_of([10, 20])))
