"""The eigensolvers against SciPy's, PyG's and torch's, and how they grow with the input."""

from functools import partial

import numpy as np
import torch
import torch_geometric.transforms as pyg
from scipy import sparse
from scipy.sparse.linalg import eigsh
from scipy.spatial import ConvexHull
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.utils import subgraph, to_undirected

from benchmarks.inputs import scan, surfaces, terrain
from benchmarks.measure import check_close, ms, race, race_table, row, seconds, table
from pyg_spectral.ops import knn_graph
from pyg_spectral.ops.eigh import eigh
from pyg_spectral.spectral import band_split, fourier_basis, laplace_beltrami
from pyg_spectral.spectral.eigen import component_labels
from pyg_spectral.transforms import AddLaplacianEigenvectorPE


def _mesh(vertices: int) -> tuple[Tensor, Tensor]:
    pos = surfaces(1, vertices)[0].double()
    hull = ConvexHull(torch.nn.functional.normalize(pos))
    return pos, torch.from_numpy(hull.simplices).T


def _against_scipy(work: str, k: int, edges: Tensor, weights: Tensor, mass: Tensor) -> None:
    """SciPy gets the masses folded into the matrix, which is its fastest form."""
    adjacency = sparse.csc_array((weights.numpy(), edges.numpy()), (len(mass),) * 2)
    scale = sparse.diags_array(mass.rsqrt().numpy())
    matrix = (scale @ (sparse.diags_array(adjacency.sum(axis=1)) - adjacency) @ scale).tocsc()
    ours = partial(fourier_basis, edges, weights, k=k, mass=mass)
    values = ours().values[0]
    theirs = partial(eigsh, matrix, k, sigma=-1e-3 * float(values[-1]))
    check_close(values, np.sort(theirs()[0]), 1e-6)
    race(work, ours, {"SciPy eigsh, shift-invert": theirs})


def large_graphs() -> None:
    _against_scipy("128 eigenpairs, mesh of 5,000", 128, *laplace_beltrami(*_mesh(5000)))
    cloud = terrain(100_000).double()
    _against_scipy("32 eigenpairs, terrain of 100,000", 32, *laplace_beltrami(cloud))
    name, pos = scan()
    edges, weights, mass = laplace_beltrami(pos.double())
    # Stray clusters would fill the lowest frequencies with zeros, and leave little to solve.
    labels = component_labels(sparse.csr_array((weights.numpy(), edges.numpy())))
    main = labels == labels.mode().values
    edges, weights = subgraph(main, edges, weights, relabel_nodes=True)
    _against_scipy(f"32 eigenpairs, {name}, largest part", 32, edges, weights, mass[main])


def small_graphs() -> None:
    graphs = []
    for nodes in torch.randint(20, 51, (2000,)).tolist():
        edges = to_undirected(knn_graph(torch.rand(nodes, 3), 4))
        graphs.append(Data(edge_index=edges, num_nodes=nodes))
    ours, batch = AddLaplacianEigenvectorPE(8), Batch.from_data_list(graphs)

    def each(transform: pyg.BaseTransform) -> list[Data]:
        return [transform(graph) for graph in graphs]

    peers = {
        "PyG": partial(each, pyg.AddLaplacianEigenvectorPE(8)),
        "PyG, is_undirected": partial(each, pyg.AddLaplacianEigenvectorPE(8, is_undirected=True)),
    }
    race("Encoding 2,000 graphs of 20 to 50, one by one", partial(each, ours), peers)
    race("The same as a batch", partial(ours, batch), peers)


def dense_kernel() -> None:
    for name, count, size in ("STS-Mixer", 96, 64), ("SM3D-L", 8, 128):
        matrices = torch.randn(count, size, size, dtype=torch.float64)
        matrices = matrices + matrices.mT
        theirs = partial(torch.linalg.eigh, matrices)
        check_close(eigh(matrices)[0], theirs()[0], 1e-12)
        work = f"{count} eigenproblems of {size}, as in a step of {name}"
        race(work, partial(eigh, matrices), {"torch.linalg.eigh": theirs})


def _surface_basis(pos: Tensor) -> None:
    edges, weights, mass = laplace_beltrami(pos)
    fourier_basis(edges, weights, k=32, mass=mass)


def growth(device: str) -> None:
    sizes = 10_000, 100_000, 1_000_000
    table("Work", *(f"{size:,} points" for size in sizes), "Growth")
    for name, work, make in (
        ("Operator and 32 eigenpairs, terrain", _surface_basis, terrain),
        ("Three bands, terrain", band_split, terrain),
        ("Three bands, filled cube", band_split, lambda size: torch.rand(size, 3)),
    ):
        work(make(sizes[0]).to(device))
        times = [seconds(partial(work, make(size).to(device)), least=1)[0] for size in sizes]
        row(name, *map(ms, times), f"{times[1] / times[0]:.1f}x, {times[2] / times[1]:.1f}x")


def run(device: str) -> None:
    """These solvers work on the CPU, whatever the device."""
    race_table()
    large_graphs()
    small_graphs()
    dense_kernel()
