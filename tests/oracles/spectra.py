"""Laplacians and bands through SciPy's dense solver, in float64."""

import numpy as np
import torch
from scipy import linalg
from scipy.sparse import csgraph

from oracles.operators import nearest


def components(adjacency):
    count, labels = csgraph.connected_components(np.asarray(adjacency), directed=False)
    return [torch.from_numpy(np.flatnonzero(labels == label)) for label in range(count)]


def adjacency(edge_index, nodes, weight=None):
    matrix = np.zeros((nodes, nodes))
    matrix[tuple(edge_index.numpy())] = 1 if weight is None else weight.numpy()
    return np.maximum(matrix, matrix.T)


def laplacian(edge_index, nodes, weight=None, normalization=None):
    matrix = adjacency(edge_index, nodes, weight)
    return torch.from_numpy(csgraph.laplacian(matrix, normed=normalization == "sym"))


def eigenpairs(matrix):
    return tuple(torch.from_numpy(x) for x in linalg.eigh(matrix.numpy(), driver="evd"))


def exact_filter(x, matrix, response):
    values, vectors = eigenpairs(matrix)
    return vectors @ (response(values.clamp(min=0))[:, None] * (vectors.T @ x))


def point_graph(pos, k):
    """Edges to each point of a cloud without ties from its ``k`` nearest, itself left out."""
    index = nearest(pos[None], pos[None], k)[0, :, 1:]
    return torch.stack([index.flatten(), torch.arange(len(pos)).repeat_interleave(index.size(1))])


def band_split(x, edge_index, cuts):
    """Splits each component alone. A cut inside a repeated eigenvalue moves past it."""
    matrix = laplacian(edge_index, len(x))
    bands = x.new_zeros(len(x), len(cuts) + 1, x.size(1), dtype=torch.float64)
    for nodes in components(matrix != 0):
        values, vectors = eigenpairs(matrix[nodes][:, nodes])
        ends = [int((values <= values[:cut][-1] + 1e-9).sum()) for cut in cuts]
        parts = [u @ (u.T @ x[nodes].double()) for u in vectors.tensor_split(ends, dim=1)]
        bands = bands.index_put((nodes,), torch.stack(parts, dim=1))
    return bands
