"""The eigensolvers against SciPy's, PyG's and torch's, and how they grow with the input."""

from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
import torch_geometric.transforms as pyg
from scipy import sparse
from scipy.sparse.linalg import eigsh
from scipy.spatial import ConvexHull
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.utils import subgraph, to_undirected

from benchmarks.inputs import flat, scan, surfaces, terrain
from benchmarks.measure import check_close, ms, race, race_table, row, seconds, table
from pyg_spectral.models import SM3DClassifier, STSMixerClassifier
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
    theirs = pyg.AddLaplacianEigenvectorPE
    peers = {
        "PyG": partial(_each, theirs(8), graphs),
        "PyG, is_undirected": partial(_each, theirs(8, is_undirected=True), graphs),
    }
    race("Encoding 2,000 graphs of 20 to 50, one by one", partial(_each, ours, graphs), peers)
    race("The same as a batch", partial(ours, batch), peers)


def _each(solve: Callable, inputs: list) -> list:
    return [solve(one) for one in inputs]


def dense_kernel() -> None:
    """On the matrices that a model decomposes in one training step."""
    for name, model, shape, caller in (
        ("STS-Mixer, batch 4", STSMixerClassifier(20), (4, 24, 2048), "spectral.eigen"),
        ("SM3D-L, batch 8", SM3DClassifier(40, "L"), (8, 1024), "nn.scr_eigen_conv"),
    ):
        pos, frame = flat(surfaces(torch.Size(shape[:-1]).numel(), shape[-1]))
        groups = (frame,) if len(shape) == 2 else (frame % shape[1], frame // shape[1])
        with torch.no_grad(), patch(f"pyg_spectral.{caller}.eigh", wraps=eigh) as calls:
            model(None, pos, *groups)
        batches = [call.args[0] for call in calls.call_args_list]
        ours, theirs = (partial(_each, solve, batches) for solve in (eigh, torch.linalg.eigh))
        check_close(ours()[-1][0], theirs()[-1][0], 1e-12)
        work = f"{name}: {sum(map(len, batches))} eigenproblems of {batches[-1].size(1)}"
        race(work, ours, {"torch.linalg.eigh": theirs})


def _surface_basis(pos: Tensor) -> None:
    edges, weights, mass = laplace_beltrami(pos)
    fourier_basis(edges, weights, k=32, mass=mass)


def _with_duplicates(size: int) -> Tensor:
    """As a depth camera gives its missing pixels."""
    return torch.cat([terrain(size // 2), torch.zeros(size // 2, 3)])


def growth(device: str) -> None:
    sizes = 10_000, 100_000, 1_000_000
    table("Work", *(f"{size:,} points" for size in sizes), "Growth")
    for name, work, make in (
        ("Operator and 32 eigenpairs, terrain", _surface_basis, terrain),
        ("Three bands, terrain", band_split, terrain),
        ("Three bands, terrain that is half one point", band_split, _with_duplicates),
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
