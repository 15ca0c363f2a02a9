"""Every public layer and model on CUDA against the CPU."""

import copy

import pytest
import torch
from gpu.comparisons import DEVICE, assert_all_close, scan_inputs, scan_with_gradients
from gpu.small_models import MODELS, inputs
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves, tree_map_only

from pyg_spectral import nn, ops, spectral
from pyg_spectral.ops.backends import choose_geometry, choose_scan

pytestmark = [
    pytest.mark.triton,
    pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device"),
]

CONVS = {
    "GSCConv": lambda: nn.GSCConv(48),
    "SCRChebConv": lambda: nn.SCRChebConv(48, k=8),
    "SCREigenConv": lambda: nn.SCREigenConv(48, k=8),
    "STAttentionConv": lambda: nn.STAttentionConv(48),
    "P4DConv": lambda: nn.P4DConv(48, 16),
}
# Each takes the features, positions and batch vector of two clouds of 40 points.
LAYERS = {
    "BiMamba": lambda x, pos, batch: (nn.BiMamba(48), x.view(2, 40, 48)),
    "EdgeRefinement": lambda x, pos, batch: (
        nn.EdgeRefinement(48, 16),
        *(x.view(2, 40, 48), pos.view(2, 40, 3)) * 2,
    ),
    "FeaturePropagation": lambda x, pos, batch: (
        nn.FeaturePropagation(48, 48, [16, 16]),
        *(x[::4], pos[::4], batch[::4], x, pos, batch),
    ),
    "FrequencyAwareAttention": lambda x, pos, batch: (
        nn.FrequencyAwareAttention(16),
        *(x, spectral.band_split(pos, batch), batch),
    ),
    "FrequencyMixingMLP": lambda x, pos, batch: (nn.FrequencyMixingMLP(16), x),
    "Linear": lambda x, pos, batch: (nn.Linear(48, 8), x),
    "PatchEmbedding": lambda x, pos, batch: (nn.PatchEmbedding(16, 48, 8, 6, 8), x, pos, batch),
    "PointMLP": lambda x, pos, batch: (nn.PointMLP([48, 8]), x),
    "SM3DBlock": lambda x, pos, batch: (nn.SM3DBlock(48), x.view(2, 40, 48), pos.view(2, 40, 3)),
    "STSMixerBlock": lambda x, pos, batch: (
        nn.STSMixerBlock(16),
        *(x, spectral.band_split(pos, batch), batch),
    ),
    "SpectralGate": lambda x, pos, batch: (nn.SpectralGate(), x),
}


@pytest.fixture(autouse=True)
def _full_precision():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def on_device(arguments):
    return tree_map_only(torch.Tensor, lambda x: x.to(DEVICE), arguments)


def results(module, arguments):
    """The output, and all the parameters' gradients as one vector."""
    out = tree_leaves(module(*arguments))[0]
    weights = torch.arange(out.numel()).sin().view(out.shape).to(out)
    grads = torch.autograd.grad(out, list(module.parameters()), weights, materialize_grads=True)
    return out.detach(), torch.cat([grad.flatten() for grad in grads])


def compare(module, *arguments):
    moved = copy.deepcopy(module.eval()).to(DEVICE)
    assert_all_close(results(moved, on_device(arguments)), results(module, arguments), 2e-3)


def clouds(*sizes):
    batch = torch.repeat_interleave(torch.tensor(sizes))
    return torch.randn(len(batch), 48), torch.rand(len(batch), 3), batch


def test_the_kernels_are_in_use():
    assert choose_geometry(torch.device(DEVICE)).backend == "triton"


def test_mamba_matches_the_cpu():
    if (choice := choose_scan(torch.device(DEVICE))).backend != "mamba-ssm":
        pytest.skip(choice.reason)
    arguments = scan_inputs(2, 48, 129, 16, groups=2)
    found = scan_with_gradients(*on_device(arguments))
    assert_all_close(found, scan_with_gradients(*arguments), 1e-3)


@pytest.mark.parametrize("own_graph", [True, False])
@pytest.mark.parametrize("name", CONVS)
def test_convolution(name, own_graph):
    x, pos, batch = clouds(40, 25)
    compare(CONVS[name](), x, None if own_graph else ops.knn_graph(pos, 5, batch), pos, batch)


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    compare(*LAYERS[name](*clouds(40, 40)))


@pytest.mark.parametrize("name", MODELS)
def test_model(name):
    compare(MODELS[name](), *inputs(name, 3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", MODELS)
def test_model_trains_in_mixed_precision(name, dtype):
    model = MODELS[name]().to(DEVICE)
    with torch.autocast(DEVICE, dtype):
        out = tree_leaves(model(*on_device(inputs(name, 3))))[0]
    out.float().square().mean().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@pytest.mark.parametrize("sizes", [(40, 40), (40, 25)])
def test_attention_is_eligible_for_a_fused_kernel(sizes):
    x, pos, batch = on_device(clouds(*sizes))
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        nn.STAttentionConv(48).to(DEVICE)(x, None, pos, batch).sum().backward()


def test_spectral_functions():
    def run(x, pos, batch):
        edges = ops.knn_graph(pos, 5, batch)
        basis = spectral.fourier_basis(edges, batch=batch, pos=pos)
        return [
            spectral.band_split(pos, batch),
            spectral.igft(spectral.gft(x, basis, batch), basis, batch),
            spectral.chebyshev_filter(x, edges, lambda values: (-values).exp(), batch=batch),
        ]

    arguments = clouds(40, 25)
    assert_all_close(run(*on_device(arguments)), run(*arguments), 1e-4)
