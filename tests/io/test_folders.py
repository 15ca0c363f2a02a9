import pytest

from pyg_spectral.io import scan_folder


def listed(root, **options):
    folders = scan_folder(root, **options).walk()
    return [file.relative_to(root).as_posix() for folder in folders for file in folder.files]


@pytest.fixture
def root(tmp_path):
    for name in ("data/b/10", "data/b/2", "data/c/1", "data/top", "data/.git/1", "outside/1"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.ply").touch()
    (tmp_path / "data/empty/too").mkdir(parents=True)
    (tmp_path / "data/README.txt").touch()
    return tmp_path / "data"


FILES = ["top.ply", "b/2.ply", "b/10.ply", "c/1.ply"]


def test_point_files_in_natural_order(root):
    assert listed(root) == FILES
    assert [folder.path.name for folder in scan_folder(root).folders] == ["b", "c"]
    assert listed(root, skip=[root / "b", root]) == ["top.ply", "c/1.ply"]
    assert listed(root, keep=lambda path: path.suffix == ".txt") == ["README.txt"]


def test_links_and_loops_repeat_nothing(root):
    links = {"a": "c", "b/x": "../c", "c/x": "../b", "b/up": "../..", "b/me": ".", "z": "z"}
    for link, target in links.items():
        (root / link).symlink_to(target)
    assert listed(root) == FILES


def test_a_folder_elsewhere_is_followed_once(root):
    for link in ("d", "e"):
        (root / link).symlink_to("../outside")
    (root / "d/back").symlink_to(root)
    assert listed(root) == [*FILES, "d/1.ply"]


def test_a_preferred_link_replaces_the_folder(root):
    (root / "train").symlink_to("c")
    assert listed(root, prefer=lambda path: path.name == "train") == [*FILES[:3], "train/1.ply"]
