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


def weighted_laplacian(edge_index, weight, nodes):
    """Of edges that are listed in both directions, whose weights may be negative."""
    matrix = np.zeros((nodes, nodes))
    np.add.at(matrix, tuple(edge_index.numpy()), weight.double().numpy())
    return torch.from_numpy(np.diag(matrix.sum(axis=1)) - matrix)


def surface_pairs(matrix, mass):
    pairs = linalg.eigh(matrix.numpy(), np.diag(mass.double().numpy()))
    return tuple(torch.from_numpy(x) for x in pairs)


def cotangent_operator(pos, face):
    """The stiffness matrix and the mixed Voronoi areas, from each triangle's angles."""
    pos, nodes = pos.double().numpy(), len(pos)
    matrix, mass = np.zeros((nodes, nodes)), np.zeros(nodes)
    for corners in face.T.tolist():
        turns = [corners[i:] + corners[:i] for i in range(3)]
        sides = [(pos[b] - pos[a], pos[c] - pos[a]) for a, b, c in turns]
        angles = [np.arccos(u @ v / np.linalg.norm(u) / np.linalg.norm(v)) for u, v in sides]
        area = np.linalg.norm(np.cross(*sides[0])) / 2
        for (a, b, c), angle in zip(turns, angles, strict=True):
            matrix[np.ix_([b, c], [b, c])] += np.array([[1, -1], [-1, 1]]) / np.tan(angle) / 2
            if max(angles) > np.pi / 2:
                mass[a] += area / 2 if angle > np.pi / 2 else area / 4
            else:
                mass[[b, c]] += np.square(pos[b] - pos[c]).sum() / np.tan(angle) / 8
    return torch.from_numpy(matrix), torch.from_numpy(mass)


def sheet(side):
    """A wavy, irregular mesh of ``side`` by ``side`` vertices, with a border and obtuse angles."""
    grid = torch.cartesian_prod(*[torch.arange(side, dtype=torch.float64)] * 2)
    ground = (grid + 0.6 * torch.rand_like(grid)) / side * torch.tensor([1.5, 1])
    corner = torch.arange(side * side).view(side, side)[:-1, :-1].flatten()
    lower, upper = torch.tensor([[0, side, side + 1], [0, side + 1, 1]])[:, :, None] + corner
    height = 0.1 * (5 * ground).sin().sum(dim=1, keepdim=True)
    return torch.cat([ground, height], dim=1), torch.cat([lower, upper], dim=1)
