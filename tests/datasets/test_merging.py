import pickle

import layouts
import pytest
from layouts import folder

from pyg_spectral.datasets import few_shot_episode, merge_classes, open_dataset


@pytest.fixture
def scan(tmp_path):
    return open_dataset(folder(tmp_path, ["1"], 6, y=[2, 3, 4, 5, 6, -1]), task="segmentation")


def test_point_labels_merge_by_value_or_name(scan, tmp_path, monkeypatch):
    layouts.write_lines(tmp_path / "classes.txt", ["ground", "low", "mid", "high", "roof"])
    monkeypatch.setattr("pyg_spectral.datasets.folder.read", None)
    mapping = {"vegetation": [5, "low", "4"], "building": "roof"}
    merged = open_dataset(tmp_path, task="segmentation", classes=mapping)
    assert merged.classes == ["ground", "vegetation", "building"]
    assert merged.label_values == [2, 5, 6] and merged[0].y.tolist() == [0, 1, 1, 1, 2, -1]
    assert merged.digests == scan.digests and merged.fingerprint != scan.fingerprint
    assert pickle.loads(pickle.dumps(merged))[0].y.tolist() == [0, 1, 1, 1, 2, -1]


def test_sample_labels_merge_before_the_transform(tmp_path):
    folder(tmp_path, ["chair/1", "desk/1", "stool/1"])
    shapes = open_dataset(tmp_path, transform=lambda data: int(data.y))[[2, 1, 0]]
    merged = merge_classes(shapes, {"seat": ["stool", "chair"]})
    assert merged.classes == ["seat", "desk"] and list(merged) == [0, 1, 0]
    assert list(shapes) == [2, 1, 0] and merged[1:].names == ["desk/1.npz", "chair/1.npz"]
    assert merge_classes(shapes, {"desk": "stool"}).label_values == [0, 1]
    assert merge_classes(shapes, {"desk": "stool", "stool": "desk"}).classes[1:] == [
        "stool",
        "desk",
    ]


def test_a_number_names_a_folder_and_never_its_position(tmp_path):
    shapes = open_dataset(folder(tmp_path, ["1/a", "2/a", "3/a", "x/a"]))
    assert merge_classes(shapes, {"low": [1, 2]}).classes == ["low", "3", "x"]
    with pytest.raises(ValueError, match="none of the data's classes: '1', '2', '3', 'x'"):
        merge_classes(shapes, {"low": [0, 1]})


def test_other_data_may_lack_members(scan):
    merged = merge_classes(scan, {"water": [9], "plants": [1, 4, 3]}, strict=False)
    assert merged.classes == ["2", "plants", "5", "6"] and merged.label_values == [2, 1, 5, 6]


def test_known_sets_and_episodes(tmp_path):
    parts = open_dataset(
        layouts.shapenet_part(tmp_path), "test", "segmentation", classes={"cap": ["Cap 1", 7]}
    )
    assert parts.category_parts[2:4] == [[6], [7, 8, 9, 10]] and parts[1].y.tolist() == [6] * 32
    first, second, *rest = open_dataset("procedural:shapes", size=8).classes
    classes = {"a": [first, second], "b": rest}
    train, _ = few_shot_episode("procedural:shapes", 2, 2, 0, size=8, classes=classes)
    assert sorted(train.classes) == ["a", "b"]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"water": 9}, "'water' of 9, which is none"),
        ({"a": [2, 3], "b": 3}, "'3' is listed under both 'a' and 'b'"),
        ({"a": []}, "needs a new name for an old name"),
        ({"a": 2.5}, "needs a new name for an old name"),
        (["a", "b"], "must map each new name"),
    ],
)
def test_mistakes(scan, mapping, message):
    with pytest.raises(ValueError, match=message):
        merge_classes(scan, mapping)
