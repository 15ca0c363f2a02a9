import math

import pytest
import torch
import torch.nn.functional as F
from clouds import DEGENERATE, agree, batch_of, close, ring
from oracles import spectra

from pyg_spectral.spectral import (
    band_split,
    chebyshev_filter,
    fourier_basis,
    gft,
    igft,
    laplace_beltrami,
)


def basis_of(pos, face=None, k=16, batch=None):
    edges, weights, mass = laplace_beltrami(pos, face, batch)
    return fourier_basis(edges, weights, batch, k=k, mass=mass)


def check_valid(pos, face=None):
    edges, weights, mass = laplace_beltrami(pos, face)
    matrix = spectra.weighted_laplacian(edges, weights, len(pos))
    assert weights.isfinite().all() and (mass > 0).all() and mass.isfinite().all()
    assert matrix.equal(matrix.T)
    assert torch.linalg.eigvalsh(matrix)[0] > -1e-9 * matrix.abs().max() - 1e-12
    return basis_of(pos, face, k=8)


def test_a_mesh_gets_cotangents_and_mixed_areas():
    pos, face = spectra.sheet(9)
    edges, weights, mass = laplace_beltrami(pos, face)
    matrix, areas = spectra.cotangent_operator(pos, face)
    assert (weights < 0).any()
    close(spectra.weighted_laplacian(edges, weights, 81), matrix)
    close(mass, areas)


def test_a_mesh_agrees_with_libigl():
    igl = pytest.importorskip("igl")
    pos, face = spectra.sheet(12)
    edges, weights, mass = laplace_beltrami(pos, face)
    mesh = pos.numpy(), face.T.numpy()
    expected = -torch.from_numpy(igl.cotmatrix(*mesh).toarray())
    close(spectra.weighted_laplacian(edges, weights, 144), expected)
    close(mass, torch.from_numpy(igl.massmatrix(*mesh).diagonal()))


@pytest.mark.parametrize("side", [8, 22], ids=["dense", "sparse"])
def test_bases_transforms_and_bands_take_the_masses(side):
    pos, face = spectra.sheet(side)
    edges, weights, mass = laplace_beltrami(pos, face)
    values, vectors = spectra.surface_pairs(*spectra.cotangent_operator(pos, face))
    basis, x = fourier_basis(edges, weights, k=12, mass=mass), torch.randn(len(pos), 2).double()
    close(basis.values[0], values[:12])
    close(basis.vectors, (vectors * (mass @ vectors**3).sign())[:, :12], 1e-6)
    low = vectors[:, :12] @ vectors[:, :12].T * mass
    close(igft(gft(x, basis), basis), low @ x, 1e-7)
    close(igft(gft(x, basis.vectors, mass=mass), basis.vectors, mass=mass), low @ x, 1e-7)

    def theirs(x):
        return torch.stack([u @ (u.T * mass) @ x for u in vectors.tensor_split([6, 10], 1)], 1)

    graph = {"edge_index": edges, "edge_weight": weights, "mass": mass}
    agree(lambda x: band_split(pos, x=x, **graph), theirs, [x], tolerance=1e-6)


@pytest.mark.parametrize("learned", [False, True])
def test_filters_take_the_masses_of_each_sample(learned):
    (small, face), batch = spectra.sheet(7), batch_of([49, 49])
    pos, face = torch.cat([small, 3 * small]), torch.cat([face, face + 49], dim=1)
    edges, weights, mass = laplace_beltrami(pos, face, batch)
    values, vectors = spectra.surface_pairs(*spectra.cotangent_operator(pos, face))
    weights.requires_grad_(learned)

    def heat(frequency):
        return torch.exp(-0.05 * frequency)

    def ours(x):
        return chebyshev_filter(x, edges, heat, edge_weight=weights, batch=batch, mass=mass)

    agree(ours, lambda x: vectors * heat(values) @ (vectors.T * mass) @ x, [torch.randn(98, 20)])


def test_an_stl_has_the_spectrum_of_its_mesh():
    pos, face = spectra.sheet(11)
    corner = face.T.flatten()
    soup = pos[corner].float(), torch.arange(len(corner)).view(-1, 3).T
    welded, basis = basis_of(pos, face), basis_of(*soup)
    close(basis.values, welded.values, 1e-4)
    close(basis.vectors, welded.vectors[corner], 1e-3)
    edges, weights, mass = laplace_beltrami(*soup)
    heated = chebyshev_filter(soup[0], edges, lambda f: (-f).exp(), edge_weight=weights, mass=mass)
    close(heated, igft(gft(pos, welded) * (-welded.values).exp()[..., None], welded)[corner])


def test_unused_vertices_and_repeated_faces_change_nothing():
    pos, face = spectra.sheet(8)
    more = torch.cat([pos, pos[:1] - 50, pos[5:6] + 1e-3])
    faces = torch.cat([face, face.flip(0)[:, :30], torch.tensor([[3, 64], [3, 64], [4, 64]])], 1)
    clean, basis = basis_of(pos, face), basis_of(more, faces)
    close(basis.values, clean.values, 1e-6)
    close(basis.vectors, clean.vectors[[*range(64), 0, 5]], 1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("side", [8, 21])
def test_a_sliver_barely_changes_the_spectrum(side, dtype):
    pos, face = spectra.sheet(side)
    (a, b, c), new = face[:, 20].tolist(), len(pos)
    # A point on an edge splits one triangle, and a triangle of no area closes the seam.
    split = torch.cat([pos, (pos[a] + pos[b])[None] / 2]).to(dtype)
    seam = torch.tensor([[a, new, c], [new, b, c], [a, b, new]]).T
    basis = check_valid(split, torch.cat([face[:, :20], face[:, 21:], seam], dim=1))
    close(basis.values, basis_of(pos, face, 8).values, 0.01)


@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_clouds_and_tangled_faces_give_valid_operators(name):
    pos = DEGENERATE[name]()
    for face in None, torch.randint(len(pos), (3, 60)), torch.zeros(3, 0).long():
        assert check_valid(pos, face).vectors.isfinite().all()


@pytest.mark.parametrize(
    "density",
    [lambda z: (2 * z).exp(), lambda z: 1 + 9 * (z > 0), lambda z: 1 + 99 * (z > 0.9)],
    ids=["gradual", "step", "patch"],
)
def test_an_unevenly_sampled_sphere_has_the_spherical_harmonics(density):
    pos = F.normalize(torch.randn(200_000, 3))
    basis = basis_of(pos[torch.multinomial(density(pos[:, 2]).float(), 8000)])
    expected = torch.tensor([2] * 3 + [6] * 5 + [12] * 7)
    assert (basis.values[0, 1:] / expected - 1).abs().max() < 0.03
    assert basis.mass.sum() == pytest.approx(4 * math.pi, rel=0.01)


def test_a_shortened_basis_keeps_its_masses():
    pos, face = spectra.sheet(6)
    edges, weights, mass = laplace_beltrami(pos, face)
    basis = fourier_basis(edges, weights, mass=mass)
    close(gft(pos, basis._replace(vectors=basis.vectors[:, :5])), gft(pos, basis)[:, :5])


def test_a_plate_has_free_borders_and_a_stray_point_has_no_say():
    plate = F.pad(torch.rand(4000, 2), (0, 1))
    values = basis_of(torch.cat([plate, torch.tensor([[0.5, 0.5, 3]])]), k=6).values[0]
    assert (values[1:] / torch.tensor([1, 1, 2, 4, 4]) / math.pi**2 - 1).abs().max() < 0.03


def test_a_wire_has_the_spectrum_of_a_curve():
    close(basis_of(ring(300), k=5).values[0], torch.tensor([0, 1, 1, 4, 4]), 1e-3)


def test_samples_are_independent_of_their_batch_their_order_and_their_place():
    (pos, face), cloud = spectra.sheet(8), spectra.sheet(10)[0]
    batch = batch_of([64, 0, 100, 64])
    moved = 1e-3 * pos @ torch.linalg.qr(torch.randn(3, 3).double()).Q + 1e4
    order = torch.randperm(100)
    joint = basis_of(
        torch.cat([pos, cloud[order], moved]), torch.cat([face, face + 164], 1), 8, batch
    )
    mesh, alone = basis_of(pos, face, 8), basis_of(cloud, k=8)
    close(joint.values[[0, 2]], torch.cat([mesh.values, alone.values]))
    close(joint.values[3] * 1e-6, mesh.values[0], 1e-6)
    close(joint.vectors[64:164], alone.vectors[order], 1e-7)


@pytest.mark.parametrize("name", ["bands", "basis", "filter", "surface filter"])
def test_torch_func_gives_autograds_gradient(name):
    def loss(pos):
        edges, weights, mass = laplace_beltrami(pos)
        surface = {"edge_weight": weights, "mass": mass}
        out = {
            "bands": lambda: band_split(pos)[:, 1],
            "basis": lambda: gft(pos, fourier_basis(edges, k=4, **surface)),
            "filter": lambda: chebyshev_filter(pos, edges, lambda f: (-f).exp()),
            "surface filter": lambda: chebyshev_filter(pos, edges, lambda f: (-f).exp(), **surface),
        }[name]()
        return out.square().sum()

    pos = spectra.sheet(6)[0].requires_grad_()
    close(torch.func.grad(loss)(pos), torch.autograd.grad(loss(pos), pos)[0])


def test_no_points():
    assert [x.numel() for x in laplace_beltrami(torch.zeros(0, 3))] == [0, 0, 0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pos": torch.rand(4, 4)}, "dimensions"),
        ({"pos": torch.full((4, 3), torch.nan)}, "NaN"),
        ({"face": torch.tensor([[0, 1, 2]])}, "shape"),
        ({"face": torch.tensor([[0], [1], [4]])}, "names points"),
        ({"face": torch.tensor([[0], [1], [3]]), "batch": batch_of([2, 2])}, "different samples"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(ValueError, match=cause):
        laplace_beltrami(**{"pos": torch.rand(4, 3), **settings})
