import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform
from training import runs

import pyg_spectral
from pyg_spectral.inference import Predictor, running
from pyg_spectral.models.calling import call_model


@pytest.fixture(params=runs.TASKS)
def predictor(request, trained):
    return pyg_spectral.load(trained(request.param))


def sample(predictor, points=130, frames=4):
    """On a grid, so that an offset is exact."""
    frames = frames if predictor.clip_length > 1 else 1
    data = Data(
        pos=(torch.rand(frames * points, 3) * torch.tensor([20, 20, 3]) * 4096).round() / 4096
    )
    if predictor.clip_length > 1:
        data.time = torch.arange(frames).repeat_interleave(points)
    return data


def test_point_order_does_not_matter(predictor):
    data = sample(predictor)
    order, found = torch.randperm(len(data.pos)), predictor(data)
    shuffled = predictor(Data(**{key: x[order] for key, x in data.items()}))
    assert torch.equal(shuffled, found[order] if found.dim() == 2 else found)


def test_batch_mates_do_not_matter(predictor, monkeypatch):
    samples = [sample(predictor, *size) for size in [(130, 4), (20, 1), (48, 3)]]
    alone = [predictor(data) for data in samples]
    assert_close(list(predictor.predict_all(samples)), alone)
    monkeypatch.setattr(running, "POINTS_PER_CPU_BATCH", 200)
    assert_close(list(predictor.predict_all(samples)), alone)


def test_map_coordinates_do_not_matter(predictor):
    data = sample(predictor)
    found = predictor(data)
    data.pos = data.pos.double() + torch.from_numpy(runs.MAP_CORNER)
    assert_close(predictor(data), found, atol=1e-4, rtol=0)


def test_up_turns_the_input(predictor):
    data = sample(predictor, points=40)
    data.pos /= 100  # Within one tile and one view, which turning could otherwise cut differently.
    upright = predictor(data, up="z")
    assert not torch.equal(predictor(data, up="y"), upright)
    data.pos = data.pos[:, [0, 2, 1]] * torch.tensor([1, 1, -1])
    assert_close(predictor(data, up="y"), upright)


def test_votes_are_seeded(predictor):
    data, state = sample(predictor), torch.get_rng_state()
    voted = predictor(data, votes=2)
    assert torch.equal(voted, predictor(data, votes=2)) and not torch.equal(voted, predictor(data))
    assert torch.equal(torch.get_rng_state(), state)


def test_votes_average_logits(trained):
    predictor = pyg_spectral.load(trained("shapes"))
    data = sample(predictor)
    views = predictor.pipeline.views(predictor.pipeline.prepare()(data), votes=3)
    logits = torch.cat([predictor.model(None, view.pos) for view in views])
    assert len(logits.unique(dim=0)) == 3
    assert_close(predictor(data, votes=3), logits.mean(dim=0).softmax(dim=0))


@pytest.mark.parametrize(
    ("task", "points", "frames"),
    [("scenes", n, 1) for n in (1, 49, 1000)] + [("limbs", 70, n) for n in (1, 2, 3, 4, 11)],
)
def test_every_point_is_labelled(task, points, frames, trained):
    predictor = pyg_spectral.load(trained(task))
    data = sample(predictor, points, frames)
    data.pos[0] += 1e4  # A stray point, in a tile of its own.
    assert_close(predictor(data).sum(dim=1), torch.ones(points * frames))


def test_results_land_on_their_own_points(trained):
    class Echo(torch.nn.Linear):
        def forward(self, x, *_):
            return x

    card = pyg_spectral.load(trained("limbs")).card
    features = {"features": ["x"], "feature_mean": [0] * 6, "feature_std": [1] * 6}
    steps = card.preprocessing.model_copy(update=features | {"tile_size": 9.0, "clip_stride": 2})
    predictor = Predictor(Echo(1, 1), card.model_copy(update={"preprocessing": steps}))
    data = Data(pos=20 * torch.rand(3000, 3), x=torch.randn(3000, 6))
    data.time = torch.randint(8, (3000,)) ** 2
    assert_close(predictor(data), data.x.softmax(dim=1))


def test_holes_keep_their_rows(trained, tmp_path):
    predictor, (pos, _) = pyg_spectral.load(trained("scenes")), runs.tile(0, 50)
    np.save(tmp_path / "whole.npy", pos)
    np.save(tmp_path / "holes.npy", np.insert(pos, 7, np.nan, axis=0))
    found = predictor(tmp_path / "holes.npy")
    assert found[7].isnan().all()
    assert_close(found[torch.arange(51) != 7], predictor(tmp_path / "whole.npy"))


@pytest.mark.parametrize(
    ("task", "data", "options", "named"),
    [
        ("shapes", Data(), {}, "'pos' must have shape"),
        ("shapes", Data(pos=torch.ones(0, 3)), {}, "no points"),
        ("shapes", Data(pos=torch.ones(5, 2)), {}, "'pos' must have shape"),
        ("shapes", Data(pos=torch.ones(5, 3) / 0), {}, "NaN or infinite"),
        ("shapes", Data(pos=torch.ones(5, 3)), {"up": "w"}, "'up'"),
        ("shapes", Data(pos=torch.ones(5, 3)), {"category": "cap"}, "no categories"),
        ("shapes", Batch.from_data_list([Data(pos=torch.ones(5, 3))] * 2), {}, "not a batch"),
        ("actions", Data(pos=torch.ones(5, 3)), {}, "single cloud"),
        ("actions", Data(pos=torch.ones(5, 3), time=torch.arange(4)), {}, "'time'"),
    ],
)
def test_mistakes_are_named(task, data, options, named, trained):
    with pytest.raises(ValueError, match=named):
        pyg_spectral.load(trained(task))(data, **options)


@pytest.mark.parametrize("factor", [1000, 1 / 1000])
def test_a_scene_in_other_units_is_refused(trained, factor):
    predictor = pyg_spectral.load(trained("scenes"))
    data = sample(predictor)
    assert predictor(data).shape == (130, len(predictor.classes))
    with pytest.raises(ValueError, match="units"):
        predictor(Data(pos=data.pos * factor))


def test_preprocess_gives_the_models_input(predictor):
    data = sample(predictor, points=40, frames=3)
    data.pos /= 100  # Within one tile and one view.
    if predictor.card.preprocessing.tile_size:
        steps = predictor.card.preprocessing.model_copy(update={"tile_overlap": 1})
        predictor = Predictor(
            predictor.model, predictor.card.model_copy(update={"preprocessing": steps})
        )
    assert isinstance(predictor.preprocess, BaseTransform)
    batch = Batch.from_data_list([predictor.preprocess(data)])
    (output,) = predictor.task.split(call_model(predictor.model, batch), batch)
    expected = output.softmax(dim=1) if predictor.classes else output
    assert_close(predictor(data), expected if predictor.task.per_point else expected[0])


def test_the_input_is_left_as_it_was(predictor):
    data = sample(predictor)
    data.y = torch.zeros(len(data.pos))
    before = data.clone()
    predictor(data), predictor.preprocess(data)
    assert_close(data.to_dict(), before.to_dict(), rtol=0, atol=0)


def test_samples_with_other_attributes_share_a_batch(predictor):
    plain, rich = sample(predictor, 30), sample(predictor, 30)
    rich.update({"rgb": rich.pos, "x": rich.pos, "y": torch.tensor([1]), "name": "a"})
    assert_close(list(predictor.predict_all([plain, rich])), [predictor(plain), predictor(rich)])


def test_a_full_device_halves_the_batch(trained):
    predictor = pyg_spectral.load(trained("shapes"))
    samples = [sample(predictor) for _ in range(9)]
    expected = list(predictor.predict_all(samples))

    def refuse_many(module, arguments, named):
        if named["batch"].max() > 1:
            raise torch.OutOfMemoryError

    predictor.model.register_forward_pre_hook(refuse_many, with_kwargs=True)
    assert_close(list(predictor.predict_all(samples)), expected)
