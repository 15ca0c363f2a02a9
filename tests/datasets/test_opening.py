import fresh
import layouts
import pytest

from pyg_spectral.datasets import FolderDataset, MSRAction3D, open_dataset
from pyg_spectral.datasets.opening import KNOWN_SETS


@pytest.mark.parametrize("name", KNOWN_SETS)
@pytest.mark.parametrize("folder", ["absent", "."])
def test_a_missing_set_comes_with_instructions(tmp_path, name, folder):
    with pytest.raises(FileNotFoundError) as error:
        open_dataset(tmp_path / folder, task="pretraining", name=name)
    assert KNOWN_SETS[name].instructions in str(error.value) and str(tmp_path) in str(error.value)


def test_an_incomplete_set_comes_with_instructions(tmp_path):
    (layouts.modelnet_hdf5(tmp_path) / "ply_data_train1.h5").unlink()
    with pytest.raises(FileNotFoundError, match=r"ply_data_train1\.h5 is missing.*registration"):
        open_dataset(tmp_path)


def test_a_truncated_file_is_named(tmp_path):
    path = layouts.modelnet_hdf5(tmp_path) / "ply_data_train1.h5"
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ValueError, match=r"ply_data_train1\.h5"):
        open_dataset(tmp_path)


def test_other_data_is_accepted_under_a_name(tmp_path):
    own = layouts.folder(tmp_path / "own", ["train/a/1", "train/b/1"])
    options = {"name": "scanobjectnn", "defaults": {"variant": "OBJ_BG"}}
    assert isinstance(open_dataset(own, **options), FolderDataset)
    assert open_dataset(layouts.modelnet_hdf5(tmp_path / "known"), **options).num_classes == 3
    assert len(open_dataset("procedural:shapes", size=3, **options)) == 3
    with pytest.raises(ValueError, match="not 'varaint'"):
        open_dataset(own, name="scanobjectnn", defaults={"varaint": "OBJ_BG"})
    with pytest.raises(ValueError, match=r"read as FolderDataset.*not 'variant'"):
        open_dataset(own, name="scanobjectnn", variant="OBJ_BG")


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"max_points": 5}, 5),
        ({"defaults": {"max_points": 7}}, 7),
        ({"max_points": None, "defaults": {"max_points": 7}}, 32),
    ],
)
def test_an_option_reaches_a_plain_folder(tmp_path, options, kept):
    layouts.folder(tmp_path, ["train/a/v/1", "train/a/v/2"])
    video = open_dataset(tmp_path, name="msr_action3d", **options)[0]
    assert video.time.bincount().tolist() == [kept, kept]


def test_an_option_without_effect_is_refused_unless_it_is_a_default(tmp_path):
    own = layouts.folder(tmp_path / "own", ["train/a/1", "test/a/1"])
    known = layouts.modelnet_hdf5(tmp_path / "known")
    for root, option in [
        (own, {"test_fraction": 0.5}),
        (own, {"ignore": [0]}),
        (own, {"num_points": 9}),
        (own, {"depth_scale": 0.001}),
        (known, {"max_points": 9}),
    ]:
        with pytest.raises(ValueError, match=next(iter(option))):
            open_dataset(root, **option)
        assert len(open_dataset(root, defaults=option)[0].pos) == 32
    shapes = open_dataset(
        "procedural:shapes", name="modelnet40", size=1, defaults={"num_points": 9}
    )
    assert len(shapes[0].pos) == 512


def test_hdf5_is_loaded_only_when_needed(tmp_path):
    layouts.folder(tmp_path, ["a/1"])
    code = (
        "import sys; from pyg_spectral.datasets import open_dataset; "
        "open_dataset(sys.argv[1]); assert 'h5py' not in sys.modules"
    )
    fresh.run(code, tmp_path)


def test_a_name_picks_its_set_from_a_data_root(tmp_path):
    layouts.modelnet_hdf5(tmp_path / "shapes")
    layouts.msr_action3d(tmp_path / "actions")
    assert isinstance(open_dataset(tmp_path, name="msr_action3d"), MSRAction3D)


def test_own_meshes_are_not_taken_for_modelnet(tmp_path):
    dataset = open_dataset(layouts.modelnet_meshes(tmp_path, classes=["bolt", "nut"]), num_points=9)
    assert dataset.up is None and dataset[0].pos.shape == (9, 3) and "face" not in dataset[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "val"}, "'train', 'test', not 'val'"),
        ({"task": "detection"}, "'task' must be"),
        ({"task": "segmentation"}, "no labels for segmentation"),
        ({"name": "modelnet41"}, "'name' must be"),
        ({"variant": 20}, "'variant' must be"),
        ({"num_points": 0}, "positive"),
        ({"points": 5}, "'num_points'.*not 'points'"),
    ],
)
def test_mistakes(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        open_dataset(layouts.modelnet_hdf5(tmp_path), **options)


def test_a_name_picks_its_variant_of_modelnet(tmp_path):
    layouts.modelnet_meshes(tmp_path / "ModelNet10", classes=["bed"])
    layouts.modelnet_meshes(tmp_path / "ModelNet40")
    assert open_dataset(tmp_path, name="modelnet10", num_points=8).classes == ["bed"]
    assert open_dataset(tmp_path, name="modelnet40", num_points=8).num_classes == 3


def test_known_files_sorted_into_own_classes(tmp_path):
    layouts.msr_action3d(tmp_path / "wave", actions=[1])
    layouts.write_lines(tmp_path / "docs/notes.md", ["Holds no points."])
    assert isinstance(open_dataset(tmp_path), MSRAction3D)
    layouts.msr_action3d(tmp_path / "kick", actions=[14])
    assert open_dataset(tmp_path, name="msr_action3d").classes == ["kick", "wave"]
