"""Fourier bases of graphs in which many nodes are copies of each other."""

import torch
from torch import Tensor

from pyg_spectral.ops.batching import counts_to_ptr, equal_size_groups
from pyg_spectral.ops.eigh import eigh
from pyg_spectral.spectral.eigen import node_probe, settle

_CLEAR_OF_ONE = 1e-5


def _differences(site: Tensor, counts: Tensor) -> Tensor:
    """The signals that sum to zero on each site, in the basis that :func:`settle` would choose."""
    probe, by_site = node_probe(len(site), torch.float64), site.argsort(stable=True)
    columns, keys = [], []
    for _, rows in equal_size_groups(counts_to_ptr(counts)):
        nodes, (sites, size) = by_site[rows], rows.shape
        if size > 1:
            balanced = eigh(probe.new_ones(1, size, size))[1][:, :, :-1]
            values, rotation = eigh(balanced.mT @ (probe[nodes] * balanced))
            spread = probe.new_zeros(len(site), sites, size - 1)
            spread[nodes, torch.arange(sites)[:, None]] = balanced @ rotation
            columns.append(spread.flatten(1))
            keys.append(values.flatten())
    vectors = torch.cat(columns, dim=1)[:, torch.cat(keys).argsort()]
    return settle(torch.arange(vectors.size(1)).double()[None], vectors[None])[0]


def twin_basis(laplacian: Tensor, site: Tensor) -> Tensor:
    """``settle(*eigh(laplacian))``, where one minus the Laplacian has equal rows on each site.

    Differences within a site then have frequency 1, which leaves one unknown for each site.
    """
    counts = site.bincount()
    if 2 * len(counts) <= len(site):
        merging = torch.nn.functional.one_hot(site) * counts.double().rsqrt()
        values, vectors = eigh((merging.T @ laplacian @ merging)[None])
        if ((values - 1).abs() > _CLEAR_OF_ONE).all():
            smooth, low = settle(values, merging @ vectors)[0], values[0] < 1
            return torch.cat([smooth[:, low], _differences(site, counts), smooth[:, ~low]], dim=1)
    return settle(*eigh(laplacian[None]))[0]
