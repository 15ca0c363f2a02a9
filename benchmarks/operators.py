"""The operators against their peers."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from oracles import stepwise_scan
from oracles.operators import farthest_points
from oracles.sts import bands
from scipy.spatial import cKDTree
from torch import Tensor

from benchmarks.inputs import flat, scan, sequences, surfaces
from benchmarks.measure import check_close, optional, plainly, race, race_table
from pyg_spectral import ops, spectral


def selective_scan(device: str) -> None:
    inputs, scans = sequences(8, 768, 129, device), {"stepwise loop": stepwise_scan}
    if mambapy := optional("mambapy.mamba"):

        def parallel(
            u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor
        ) -> Tensor:
            return mambapy.MambaBlock.selective_scan(None, u.mT, delta.mT, A, B.mT, C.mT, D).mT

        scans["mambapy"] = parallel
    for other in scans.values():
        check_close(ops.selective_scan(*inputs), other(*inputs))
    upstream = torch.randn_like(inputs[0])
    for work, run in {
        "Scan, 8 x 768 x 129, forward": torch.no_grad()(lambda f: f(*inputs)),
        "Scan, with backward": lambda f: torch.autograd.grad(f(*inputs), inputs, upstream),
    }.items():
        race(work, partial(run, ops.selective_scan), {n: partial(run, f) for n, f in scans.items()})


def sampling(name: str, dense: Tensor, count: int) -> None:
    pos, batch = flat(dense)
    ours = partial(ops.fps, pos, batch, num_samples=count, random_start=False)
    peers = {}
    if dense.is_cuda or not (fpsample := optional("fpsample")):
        peers["plain PyTorch"] = plainly(farthest_points, dense, count, batch.new_zeros(len(dense)))
    else:
        clouds = list(dense.numpy())
        methods = {"fpsample, plain": fpsample.fps_sampling} if dense.size(1) < 10_000 else {}
        for height in (3, 5) if dense.size(1) < 10_000 else (7, 9):
            bucket = partial(fpsample.bucket_fps_kdline_sampling, h=height)
            methods[f"fpsample, buckets of height {height}"] = bucket
        for label, method in methods.items():
            peers[label] = lambda method=method: [method(c, count, start_idx=0) for c in clouds]

    def coverage(index: Tensor) -> Tensor:  # The bucket method starts elsewhere.
        cloud = dense[0].cpu().numpy()
        return torch.tensor(cKDTree(cloud[np.asarray(index.cpu(), int)]).query(cloud)[0].max())

    for peer in peers.values():
        check_close(coverage(ours()[:count]), coverage(torch.tensor(peer()[0].tolist())), 0.15)
    race(f"FPS, {name} to {count:,}", ours, peers)


def neighbors(name: str, dense: Tensor, radius: float) -> None:
    (pos, batch), clouds = flat(dense), dense.cpu().numpy()
    # SciPy's threads only pay on large clouds, so small ones get one cloud a thread.
    workers = -1 if len(clouds) == 1 else 1

    def scipy(k: int, bound: float = np.inf) -> np.ndarray:
        def search(cloud: np.ndarray) -> np.ndarray:
            tree = cKDTree(cloud, balanced_tree=False, compact_nodes=False)
            return tree.query(cloud, k, distance_upper_bound=bound, workers=workers)[0]

        return np.concatenate(list(threads.map(search, clouds)))

    cluster = optional("torch_cluster")
    with ThreadPoolExecutor() as threads:
        source, target = ops.knn_graph(pos, 16, batch, loop=True)
        check_close((pos[source] - pos[target]).norm(dim=1), scipy(16).flatten())
        peers = {"SciPy cKDTree": partial(scipy, 16)}
        peers |= (
            {"torch-cluster": partial(cluster.knn_graph, pos, 16, batch, True)} if cluster else {}
        )
        race(f"kNN graph, k = 16, {name}", partial(ops.knn_graph, pos, 16, batch, True), peers)

        ours = partial(ops.radius_graph, pos, radius, batch, True)
        check_close(torch.tensor(float(ours().size(1))), np.isfinite(scipy(32, radius)).sum())
        peers = {"SciPy cKDTree": partial(scipy, 32, radius)}
        if cluster:
            peers["torch-cluster"] = partial(cluster.radius_graph, pos, radius, batch, True)
        race(f"Radius graph, up to 32, {name}", ours, peers)


def band_splitting(device: str) -> None:
    dense = surfaces(384, 64).to(device)
    pos, batch = flat(dense)
    errors = (
        spectral.band_split(pos, batch) - plainly(bands, dense, 10, (6, 10))().flatten(0, 1)
    ).abs()
    check_close(1 + errors.flatten().quantile(0.99), 1.0)  # float32 blurs close eigenvalues.
    peers = {"batched torch.linalg.eigh": plainly(bands, dense, 10, (6, 10))}
    race("Bands, 384 frames of 64", partial(spectral.band_split, pos, batch), peers)


def run(device: str) -> None:
    race_table()
    selective_scan(device)
    clouds, (name, room) = surfaces(32, 1024).to(device), scan()
    sampling("32 x 1,024", clouds, 128)
    sampling(name, room[None].to(device), 4096)
    neighbors("32 x 1,024", clouds, 0.12)
    neighbors(name, room[None].to(device), 0.05)
    band_splitting(device)
