"""Raw recordings, from training to timelines and streams."""

import json
import pickle

import layouts
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import loadmat
from torch_geometric.data import Data

import pyg_spectral
from pyg_spectral.training import evaluate, load_recipe, train

SMALL = ["model.channels=8", "model.depth=1", "train.epochs=1", "train.batch_size=6"]


@pytest.fixture(scope="module")
def radar(tmp_path_factory):
    """The data's folder, which also holds a run on them."""
    root = tmp_path_factory.mktemp("radar")
    recipe = load_recipe("sts-mixer-radar", [*SMALL, "train.steps_per_epoch=25", "train.lr=0.02"])
    train(recipe, root / "run", layouts.radar(root))
    return root


@pytest.fixture
def session(tmp_path):
    """Two pushes, a stray echo and two lifts."""
    rows = [layouts.radar_rows(gesture, 9, 2) for gesture in ("push", "lift")]
    rows[1][:, 0] += 200
    echo = [220, 0, 1, 0, 0, 5]
    return layouts.write_radar(tmp_path / "session.csv", np.vstack([rows[0], echo, rows[1]]))


def test_training_measures_the_recordings(radar):
    card = pyg_spectral.load(radar / "run").card
    steps = card.preprocessing
    assert (steps.clip_length, steps.pause, steps.shortest, steps.still_pauses) == (8, 7, 3, False)
    assert steps.num_points in (10, 11) and steps.columns == ["doppler", "intensity"]
    assert 3 < steps.scale < 7 and 0.5 < card.model.arguments["radius"] < 2


def test_training_eval_and_predict_split_alike(radar, command):
    (scores,) = command.json("eval", radar / "run")
    assert scores == json.loads((radar / "run/results.json").read_text())["test"]
    assert (scores["samples"], scores["recordings"], scores["accuracy"]) == (6, 2, 1)
    assert [r["label"] for r in command.json("predict", radar / "run", radar / "3")] == [
        "lift",
        "push",
    ]
    predictor, path = pyg_spectral.load(radar / "run"), radar / "3/push.csv"
    confidences = [action.confidence for action in predictor.timeline(path)]
    assert len(confidences) == 3 and predictor(path).max() == pytest.approx(np.mean(confidences))


def test_a_repetition_counts_as_trained_on_in_any_file(radar, tmp_path):
    rows = np.loadtxt(radar / "1/push.csv", delimiter=",", skiprows=1)
    new = layouts.radar_rows("push", 7, 1)
    layouts.write_radar(tmp_path / "push/mixed.csv", np.r_[new, rows[rows[:, 0] >= 130]])
    layouts.write_radar(tmp_path / "push/copy.csv", rows)
    layouts.write_radar(tmp_path / "lift/new.csv", layouts.radar_rows("lift", 8, 1))
    assert evaluate(radar / "run", tmp_path)["samples"] == 2


def test_validation_holds_out_whole_recordings(radar, tmp_path):
    recipe = load_recipe(
        "sts-mixer-radar", [*SMALL, "train.steps_per_epoch=1", "data.validation=0.5"]
    )
    held = train(recipe, tmp_path, radar / "gestures.csv")["validation"]
    assert (held["samples"], held["recordings"]) == (6, 2)
    assert evaluate(tmp_path, split="val")["samples"] == 6
    assert evaluate(tmp_path, split="train")["trained_on"] == 6


def test_the_timeline_is_printed_and_drawn(radar, session, command, tmp_path):
    words = "predict", radar / "run", session, "--timeline"
    (record,) = command.json(*words, "--plot", tmp_path / "timeline.png")
    found = [(action["label"], action["start"], action["end"]) for action in record["actions"]]
    assert found == [("push", 0, 7), ("push", 30, 37), ("lift", 200, 207), ("lift", 230, 237)]
    assert record["frames"] == 238 and b"PNG" in (tmp_path / "timeline.png").read_bytes()[:4]
    assert "2 actions in 238 frames" in command(*words, "--pause", 30)


def test_a_stream_answers_when_the_pause_is_over(radar, session):
    predictor = pyg_spectral.load(radar / "run")
    data, stream = pyg_spectral.read(session, **predictor.read_options()), predictor.stream()
    answers = [
        (time, action)
        for time in range(260)
        for action in stream.push(data.subgraph(data.time == time))
    ]
    assert answers == [(action.end + 7, action) for action in predictor.timeline(session)]
    assert len(answers) == 4 and not stream.flush()


def test_a_stream_refuses_a_bad_frame_and_goes_on(radar):
    stream = pyg_spectral.load(radar / "run").stream()
    good = Data(pos=torch.rand(4, 3), x=torch.rand(4, 2))
    for frame, time, cause in [
        (good.pos, None, "needs intensities"),
        (Data(pos=good.pos, x=good.pos), None, "2 features, not 3"),
        (Data(pos=good.pos * torch.nan, x=good.x), None, "NaN"),
        (Data(pos=good.pos, x=good.x, time=torch.arange(4)), None, "one frame at a time"),
        (good, 0, "rise"),
    ]:
        stream.push(good)
        with pytest.raises(ValueError, match=cause):
            stream.push(frame, time)
    assert [(action.start, action.end) for action in stream.flush()] == [(0, 4)]


def test_motion_that_never_pauses_takes_bounded_memory(radar):
    stream, actions, sizes = pyg_spectral.load(radar / "run").stream(), [], []
    frame = Data(pos=torch.rand(4, 3), x=torch.rand(4, 2))
    for _ in range(4):
        actions += [action for _ in range(64) for action in stream.push(frame)]
        sizes.append(len(pickle.dumps(stream)))
    assert [(a.start, a.end) for a in actions] == [(0, 63), (64, 127), (128, 191)]
    assert np.ptp(sizes) < 1000


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["sm3d-modelnet40", "--timeline"], "classifies videos"),
        (["sts-mixer-msr", "--timeline"], "single cloud"),
        (["sts-mixer-msr", "--pause", 3], "need --timeline"),
        (["sts-mixer-msr", "--timeline", "--pause", 0], "'pause'"),
        (["sts-mixer-msr", "--timeline", "--plot", "a.txt"], "must end in"),
    ],
)
def test_a_timeline_that_cannot_be_made_is_refused(words, cause, command, tmp_path):
    np.save(tmp_path / "cloud.npy", np.eye(3, dtype="f4").repeat(9, axis=0))
    assert cause in command.error("predict", *words, tmp_path / "cloud.npy")


def test_fine_tuning_removes_the_background_as_its_start_does(tmp_path):
    settings = ["train.init_from=sts-mixer-msr", "data.size=2", "data.test=false"]
    settings += ["train.epochs=1", "train.steps_per_epoch=1", "train.batch_size=2"]
    train(load_recipe("sts-mixer-msr-bundled", settings), tmp_path, "procedural:actions")
    assert pyg_spectral.load(tmp_path).card.preprocessing.remove_background


def test_depth_frames_of_a_room_give_a_timeline(real_data, command, tmp_path):
    wave, kick = (
        loadmat(real_data / f"msr_action3d/a{action}_s01_e01_sdepth.mat")["depth"][::2, ::2].T
        for action in (11, 14)
    )
    frames = [*[wave[0] * 0] * 15, *wave, *[wave[-1]] * 25, *kick, *[kick[-1]] * 15]
    rng, room = np.random.default_rng(0), np.minimum(750, 220 * 140 / np.arange(-60, 60).clip(1))
    for number, frame in enumerate(frames):
        depth = np.where(frame > 0, frame, room) * rng.normal(1, 0.003, frame.shape)
        Image.fromarray(depth.T.astype(np.uint16)).save(tmp_path / f"{number}.png")
    camera = "--intrinsics", 140, 140, 80, 60, "--depth-scale", 0.001
    (record,) = command.json("predict", "sts-mixer-msr", tmp_path, "--timeline", *camera)
    assert [action["label"] for action in record["actions"]] == ["two hand wave", "forward kick"]
    assert record["actions"][0]["start"] >= 10 and record["actions"][1]["start"] > len(wave) + 30
