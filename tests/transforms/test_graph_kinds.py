"""The spectral transforms on a sample's own edges and on its surface."""

import pytest
import simulated_device as device
import torch
import torch_geometric.transforms as pyg
from clouds import close
from oracles import spectra
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_undirected

from pyg_spectral import transforms as T


def graph(nodes=30):
    path = torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])
    edges = torch.cat([path, torch.randint(nodes, (2, nodes))], dim=1)
    edges, weight = to_undirected(edges, 0.5 + torch.rand(edges.size(1)).double())
    return Data(torch.randn(nodes, 2).double(), edges, edge_weight=weight)


def mesh(side=7):
    pos, face = spectra.sheet(side)
    return Data(torch.randn(len(pos), 2).double(), pos=pos, face=face)


def case(kind):
    """A sample, with its eigenvalues, eigenvectors and masses."""
    if kind == "edges":
        data, mass = graph(), torch.ones(30).double()
        matrix = spectra.weighted_laplacian(data.edge_index, data.edge_weight, 30)
    else:
        data = mesh()
        matrix, mass = spectra.cotangent_operator(data.pos, data.face)
    return data, *spectra.surface_pairs(matrix, mass), mass


def on(kind):
    return [
        T.AddFourierBasis(5, graph=kind),
        T.GFTBandSplit(graph=kind),
        T.SpectralFilter("lowpass", 4, "x", graph=kind),
        T.SpectralFilter("highpass", 3.5, "x", order=10, graph=kind),
        T.AddHeatKernelSignature(3, graph=kind),
        T.AddWaveKernelSignature(3, attr_name=None, graph=kind),
        T.AddWavelets(2, "x", graph=kind),
    ]


KINDS = pytest.mark.parametrize("kind", ["edges", "surface"])


@KINDS
def test_bases_bands_and_filters(kind):
    data, values, vectors, mass = case(kind)
    out = T.AddFourierBasis(6, graph=kind)(data)
    close(out.eigenvalues[0], values[:6])
    close((out.eigenvectors.T * mass @ vectors[:, :6]).abs(), torch.eye(6))
    close(out.get("point_mass", torch.ones(30)), mass)
    low, name = vectors[:, :6] @ vectors[:, :6].T * mass, "x" if kind == "edges" else "pos"
    close(T.GFTBandSplit(graph=kind)(data)[f"{name}_bands"][:, 0], low @ data[name])
    close(T.SpectralFilter("lowpass", 6, "x", graph=kind)(data).x, low @ data.x)
    smooth = T.SpectralFilter("lowpass", float(values[5:7].mean()), "x", order=900, graph=kind)
    close(smooth(data).x, low @ data.x, 0.005)


@KINDS
def test_signatures_follow_their_definitions(kind):
    data, values, vectors, mass = case(kind)
    values, squares = values[:20, None], vectors[:, :20] ** 2
    raw = T.AddHeatKernelSignature(16, 20, graph=kind, times=(0.01, 1), normalize=False)
    close(raw(data).hks, squares @ torch.exp(-values * torch.tensor([0.01, 1.0]).double()), 1e-7)

    low, high, steps = values[1].log(), values[19].log(), torch.linspace(0, 1, 4).double()
    heat = torch.exp(-values * 9.21034037 / (high + (low - high) * steps).exp())
    width = 0.07 * (high - low)
    energies = low + 2 * width + (high - low - 4 * width) * steps
    wave = torch.exp(-((energies - values[1:].log()) ** 2) / (2 * width**2))
    hks, wks = (
        T.AddHeatKernelSignature(4, 20, graph=kind),
        T.AddWaveKernelSignature(4, 20, graph=kind),
    )
    close(hks(data).hks, mass.sum() * squares @ heat / heat.sum(dim=0), 1e-6)
    close(wks(data).wks, mass.sum() * squares[:, 1:] @ wave / wave.sum(dim=0), 1e-6)


def test_stray_parts_do_not_use_up_a_signatures_frequencies():
    data, signature = mesh(), T.AddHeatKernelSignature(num_frequencies=8)
    crumbs, faces = 5 + 0.01 * torch.rand(60, 3), 49 + torch.arange(60).view(3, -1)
    littered = Data(pos=torch.cat([data.pos, crumbs]), face=torch.cat([data.face, faces], dim=1))
    close(signature(littered).hks[:49], signature(data).hks)


@KINDS
@pytest.mark.parametrize("times", [None, (0.02, 0.3)])
def test_wavelets_are_differences_of_diffusions(kind, times):
    data, values, vectors, mass = case(kind)
    bands = T.AddWavelets(2, "x", graph=kind, times=times)(data).x_wavelets
    if times is None:
        first = mass.sum() / 400 if kind == "surface" else 1 / values.mean()
        times = first, 4 * first
    short, long = (vectors * torch.exp(-t * values) @ (vectors.T * mass) @ data.x for t in times)
    close(bands, torch.stack([long, short - long, data.x - short], dim=1), 1e-5)


@pytest.mark.parametrize("transform", on("surface"), ids=repr)
def test_an_stl_gets_its_meshs_results(transform):
    data = mesh()
    corner = data.face.T.flatten()
    soup = Data(data.x[corner], pos=data.pos[corner], face=torch.arange(216).view(-1, 3).T)
    found = transform(soup)
    for key, value in transform(data):
        if len(value) == 49 and key != "point_mass":
            close(found[key], value[corner], name=key)


def test_the_mask_of_a_surface_drops_what_is_most_curved():
    data = mesh()
    matrix, mass = spectra.cotangent_operator(data.pos, data.face)
    kept = ((matrix @ data.pos).norm(dim=1) / mass).argsort()[:37].sort().values
    assert T.HighFrequencyMask(graph="surface")(data).pos.equal(data.pos[kept])


@pytest.mark.parametrize("transform", [*on("edges"), *on("surface")], ids=repr)
def test_a_batch_is_its_samples_however_it_got_its_edges(transform):
    samples = [graph(9), graph(30)] if transform.graph == "edges" else [mesh(3), mesh(5)]
    expected = Batch.from_data_list([transform(data) for data in samples])
    batch = Batch.from_data_list(samples)
    links = "edge_index" if transform.graph == "edges" else "face"
    late = Batch.from_data_list(samples, exclude_keys=[links, "edge_weight"])
    late.update({key: batch[key] for key in (links, "edge_weight") if key in batch})
    for form in batch, late, Data(**batch.to_dict()):
        out = transform(form)
        assert all(out[key].equal(value) for key, value in expected)


def test_a_stored_basis_follows_its_edges_weights_and_faces():
    for data, kind, key in [(graph(), "edges", k) for k in ("edge_index", "edge_weight")] + [
        (mesh(), "surface", "face")
    ]:
        add = T.AddFourierBasis(4, graph=kind)
        stored = add(data)
        assert add(stored).eigenvectors is stored.eigenvectors
        stored[key] = stored[key].roll(1, -1) if kind == "edges" else stored[key][:, 1:]
        assert not add.is_current(stored)
    assert "point_mass" not in T.AddFourierBasis()(stored)
    assert "point_mass" not in T.RandomPoints(9)(stored)


@pytest.mark.filterwarnings("ignore:Sparse (invariant|CSR)")  # From torch, for any sparse tensor.
def test_edges_are_parted_by_time_only_in_a_video(make_video):
    video, add = T.KNNGraph(9)(make_video()), T.AddFourierBasis(4, graph="edges")
    close(add(video).eigenvalues, T.AddFourierBasis(4)(video).eigenvalues)
    data = graph()
    timed = Data(**data.to_dict(), pos=torch.rand(30, 3).double(), time=torch.arange(30))
    close(add(timed).eigenvalues, add(data).eigenvalues)
    close(add(pyg.ToSparseTensor()(data)).eigenvalues, add(data).eigenvalues)


def test_what_a_graph_lacks_is_named():
    with pytest.raises(ValueError, match="graph='edges' works without"):
        T.AddFourierBasis()(graph())
    with pytest.raises(ValueError, match="no 'edge_index'"):
        T.AddFourierBasis(graph="edges")(mesh())


@pytest.mark.parametrize("transform", [*on("knn"), *on("surface")], ids=repr)
def test_float32_samples_stay_free_of_float64(transform):
    data = mesh().apply(torch.Tensor.float, "pos", "x")
    assert all(value.dtype != torch.float64 for _, value in transform(data))


@pytest.mark.parametrize("transform", [*on("knn"), *on("edges"), *on("surface")], ids=repr)
def test_a_device_needs_no_float64(transform):
    data = pyg.FaceToEdge(remove_faces=False)(mesh()).apply(torch.Tensor.float, "pos", "x")
    expected = transform(data)
    with device.Constructors(), device.Operators():
        found = transform(data.clone().apply(device.OnDevice))
    for key, value in expected:
        assert key.endswith("digest") or torch.allclose(found[key].host, value, atol=1e-4)


def test_x_stands_in_for_the_pos_that_a_graph_lacks():
    data, _, vectors, _ = case("edges")
    smooth = T.SpectralFilter("lowpass", 4, graph="edges")(data).x
    close(smooth, vectors[:, :4] @ vectors[:, :4].T @ data.x)
    close(T.AddWavelets(graph="edges")(data).x_wavelets.sum(dim=1), data.x)

    response = spectra.weighted_laplacian(data.edge_index, data.edge_weight, 30) @ data.x
    expected = data.subgraph(response.norm(dim=1).argsort()[:24].sort().values)
    masked = T.HighFrequencyMask(0.2, graph="edges")(data)
    assert all(torch.equal(masked[key], value) for key, value in expected)
    with pytest.raises(ValueError, match="works on 'normal', which the sample lacks"):
        T.AddWavelets(attr="normal", graph="edges")(data)


@pytest.mark.parametrize("leaves", [100, 600], ids=["dense", "sparse"])
def test_a_stars_leaves_share_one_signature(leaves):
    ends = torch.arange(1, leaves + 1)
    star = Data(edge_index=torch.stack([0 * ends, ends]), num_nodes=leaves + 1)
    hks = T.AddHeatKernelSignature(3, 8, graph="edges")(star).hks
    close(hks, torch.ones_like(hks))


def test_a_signature_ignores_other_components_of_its_size():
    nodes = torch.arange(12)
    path, ring = torch.stack([nodes[:-1], nodes[1:]]), torch.stack([nodes, nodes.roll(1)])
    add = T.AddHeatKernelSignature(num_frequencies=4, graph="edges", times=[0.1])
    alone = add(Data(edge_index=path, num_nodes=12)).hks
    close(add(Data(edge_index=torch.cat([path, ring + 12], dim=1), num_nodes=24)).hks[:12], alone)
