"""Each score against an example worked by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx
from torch_geometric.data import Data

from pyg_spectral.tasks import find_task, metrics
from pyg_spectral.tasks.report import class_table, summarize
from pyg_spectral.training.scoring import over_folds

# Class 2 is only predicted, class 3 is absent, and the last two points are ignored.
TRUTH = np.array([0, 0, 0, 0, 1, 1, -1, -1])
FOUND = np.array([0, 0, 0, 1, 1, 2, 3, 0])
CONFUSION = metrics.confusion_matrix(TRUTH, FOUND, 4)


def test_confusion_leaves_out_ignored_labels():
    assert CONFUSION.tolist() == [[3, 1, 0, 0], [0, 1, 1, 0], [0] * 4, [0] * 4]


def test_accuracies():
    assert metrics.accuracy(CONFUSION) == approx(4 / 6)
    assert metrics.class_accuracy(CONFUSION) == approx((3 / 4 + 1 / 2) / 2)


def test_an_absent_class_is_left_out_of_the_mean_iou():
    np.testing.assert_allclose(metrics.class_ious(CONFUSION), [3 / 4, 1 / 3, 0, np.nan])
    assert metrics.mean_iou(CONFUSION) == approx((3 / 4 + 1 / 3 + 0) / 3)


def test_an_absent_part_scores_one():
    assert metrics.shape_iou(CONFUSION, range(4)) == approx((3 / 4 + 1 / 3 + 0 + 1) / 4)


def test_folds_give_the_mean_and_the_populations_deviation():
    scores = over_folds([{"accuracy": 0.5}, {"accuracy": 0.9}])
    assert summarize(scores) == "accuracy 70.0% +/- 20.0% over 2 folds"


def scored(task, samples, classes="abcd", values=None, categories=(), clip_length=1, merges=None):
    """The scores of a model of classes a to d whose answers the samples dictate."""
    parts = {i: {"index": i, "parts": parts} for i, parts in enumerate(categories)}
    task = find_task(task).replace(classes="abcd", label_values=range(4), categories=parts)
    dataset = SimpleNamespace(classes=list(classes), label_values=values or range(len(classes)))
    task = task.for_scoring(dataset, merges, clip_length)
    samples = [Data(**{k: torch.tensor(x) for k, x in sample.items()}) for sample in samples]
    measures = [task.measure(torch.eye(4)[data.found], data) for data in samples]
    return task.scores(measures) | {"samples": len(samples)}


def test_the_table_has_a_row_for_each_class_that_matters():
    table = class_table(scored("segmentation", [{"y": TRUTH, "found": FOUND}]))
    assert [row.split() for row in table.splitlines()] == [
        ["Class", "Count", "Recall", "Precision", "IoU"],
        ["a", "4", "75.0%", "100.0%", "75.0%"],
        ["b", "2", "50.0%", "50.0%", "33.3%"],
        ["c", "0", "-", "0.0%", "0.0%"],
    ]


@pytest.mark.parametrize("members", [["b", "c"], [1, 2], ["1", "c"]])
def test_merged_classes_are_one_in_truth_and_prediction(members):
    scores = scored("segmentation", [{"y": TRUTH, "found": FOUND}], merges={"bc": members})
    assert scores["iou"] == approx({"a": 3 / 4, "bc": 2 / 3})


def test_a_class_of_the_data_can_take_the_name_of_the_models():
    assert (
        scored("classification", [{"y": [1], "found": 2}], "az", merges={"c": "z"})["accuracy"] == 1
    )
    points = [{"y": [0, 1], "found": [0, 3]}]
    assert scored("segmentation", points, "xy", [0, 9], merges={"d": 9})["iou"] == {"a": 1, "d": 1}
    with pytest.raises(ValueError, match="Neither the model nor the data have a class 'q'"):
        scored("classification", [], merges={"c": "q"})


def test_scenes_share_one_confusion_matrix():
    halves = [{"y": TRUTH[i::2], "found": FOUND[i::2]} for i in range(2)]
    scores = scored("segmentation", halves)
    assert scores["iou"] == approx({"a": 3 / 4, "b": 1 / 3, "c": 0})
    assert (scores["miou"], scores["accuracy"], scores["samples"]) == approx((13 / 36, 4 / 6, 2))


def test_parts_are_averaged_by_shape_and_by_category():
    shapes = [
        {"y": [0, 0], "found": [0, 0], "category": [0]},  # 1 and, for the absent part, 1
        {"y": [0, 1], "found": [0, 0], "category": [0]},  # 1/2 and 0
        {"y": [2, 3], "found": [3, 2], "category": [1]},  # 0 and 0
    ]
    scores = scored("segmentation", shapes, categories=[[0, 1], [2, 3]])
    assert (scores["miou"], scores["category_miou"]) == approx((1.25 / 3, 0.625 / 2))


def test_short_videos_count_and_are_also_left_out():
    cases = [(0, [0, 1, 2]), (1, [0, 1, 2, 3]), (0, [0, 1])]
    videos = [{"y": [0], "found": found, "time": time} for found, time in cases]
    scores = scored("classification", videos, clip_length=3)
    assert (scores["accuracy"], scores["accuracy_unpadded"]) == approx((2 / 3, 1 / 2))
    assert "50.0% on the 2 that fill a clip" in summarize(scores)


def test_classes_are_matched_by_name_and_point_labels_by_value():
    assert scored("classification", [{"y": [1], "found": 3}], "bd")["accuracy"] == 1
    points = [{"y": [0, 1, -1], "found": [1, 3, 0]}]
    assert scored("segmentation", points, "xy", [1, 3])["iou"] == {"b": 1, "d": 1}
    with pytest.raises(ValueError, match="the model lacks: z"):
        scored("classification", [{"y": [0], "found": 0}], "az")
    with pytest.raises(ValueError, match="No point to score has a label"):
        scored("segmentation", [{"y": [-1], "found": [0]}])
