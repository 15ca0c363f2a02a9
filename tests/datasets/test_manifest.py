import shutil

import pytest
from layouts import cloud, folder, write_lines
from numpy.testing import assert_allclose

from pyg_spectral.datasets import open_dataset


@pytest.fixture
def manifest(tmp_path):
    folder(tmp_path, ["scans/one", "scans/two, b", "scans/video/1", "scans/video/2"], 2, y=[5, 9])

    def write(text):
        (tmp_path / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "list.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split\nscans/one.npz,th\xe9,train\n"
        '"scans/two, b.npz",2,test\nscans/video,2,val',
        "\ufeffsep=;\r\nOur scans, in 2 rooms;;\r\n;;\r\n Path ;LABEL;Split;;\r\n"
        "scans\\one.npz;the\u0301\xa0;Training;;\r\n;;;\r\n./scans/two, b.npz; 2;TEST\r\n"
        "scans/video/;2.0;validation\r\n;;;\r\n",
        '\tsplit\tnote\tlabel\tpath\r0\ttrain\t"a\r""b"""\tth\xe9\tscans/one.npz\r# Later:\r'
        "1\ttest\t\t2\tscans/two, b.npz\r2\tval\t\t2\tscans/video\r3\tval\t\t2\tscans/video",
        "# path, label, split\nscans/one.npz, th\xe9, train\n#scans/old.npz, 2, test\n"
        '"scans/two, b.npz", "2", test\npath,label,split\nscans/video,2,val\n',
    ],
)
def test_manifests_as_people_save_them(manifest, text):
    whole = open_dataset(manifest(text), "all")
    assert whole.names == ["scans/one.npz", "scans/two, b.npz", "scans/video"]
    assert whole.classes == ["2", "th\xe9"] and [int(data.y) for data in whole] == [1, 0, 0]
    assert_allclose(whole[1].pos, cloud(1, 2))
    assert whole[2].time.tolist() == [0, 0, 1, 1] and whole.groups is None
    assert open_dataset(manifest(text), "test").names == ["scans/two, b.npz"]


def test_an_accent_may_be_composed_either_way(manifest, tmp_path):
    folder(tmp_path, ["the\u0301"], 2)
    assert len(open_dataset(manifest("path,label\nth\xe9.npz,a"))[0].pos) == 2


def test_other_tasks_need_only_paths(manifest, tmp_path):
    path = manifest(f"path\nscans/two, b.npz\n{tmp_path}/scans/one.npz")
    write_lines(tmp_path / "classes.txt", ["5 wall", "9 door"])
    scans = open_dataset(path, "all", "segmentation")
    assert scans.classes == ["wall", "door"] and scans[1].y.tolist() == [0, 1]
    assert len(open_dataset(path, task="pretraining")) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\nscans/one.npz,a", "no column 'path'"),
        ("path,class\nscans/one.npz,a", "no column 'label'"),
        ("path,label,label\nscans/one.npz,a,b", "two columns named 'label'"),
        ("path,label,Groups\nscans/one.npz,a,1", "name it 'group'"),
        ("path,label\n,\n", "lists no samples"),
        ("path,label\n\nscans/three.npz,a", "line 3: there is no 'scans/three.npz'"),
        ("path,label\nscans/one.npz", "line 2: the label is missing"),
        ("path,label,group\nscans/one.npz,a,1\nscans/video,a,", "line 3: the group is missing"),
        ("path,label\nscans/one.npz,NA", r"line 2: the label is missing \(NA\)"),
        ("path,label,split\nscans/one.npz,a,dev", "line 2: the split is 'dev'"),
        ("path,label\nscans/two, b.npz,a", "line 2 has more cells"),
        ('path,label,note\nscans/one.npz,a,"tall\nscans/video,b,', "line 2: its quotes"),
        ("path,label\nscans/one.npz,a\n./scans/one.npz,b", "line 3: line 2 lists"),
        ("path,label\nscans/one.npz,nut\nscans/video,Nut", "line 3: .* spelt 'nut' on line 2"),
        (b"path,label\nscans/one.npz,th\xe9", "line 2 is not UTF-8 .*'CSV UTF-8'"),
        (
            "path,label,split,group\nscans/one.npz,a,train,Ann\nscans/video,a,val,ann",
            "line 3: the group 'ann' is in val here and in train on line 2",
        ),
    ],
)
def test_mistakes_name_their_line(manifest, text, message):
    with pytest.raises(ValueError, match=rf"list\.csv.*{message}"):
        open_dataset(manifest(text), "all", name="modelnet40")


def test_other_files_are_no_manifests(manifest, tmp_path):
    with pytest.raises(ValueError, match="saved as CSV"):
        open_dataset(tmp_path / "scans/one.npz")
    with pytest.raises(FileNotFoundError, match=r"absent\.csv is missing"):
        open_dataset(tmp_path / "absent.csv", name="modelnet40")


@pytest.mark.parametrize("seed", range(3))
def test_people_are_held_out_whole(tmp_path, seed):
    rows = [(f"{p}-{c}-{i}", c, p) for p in range(10) for c in "abc" for i in range(2)]
    folder(tmp_path, [name for name, _, _ in rows], 4)
    shutil.copy(tmp_path / "0-a-0.npz", tmp_path / "1-a-0.npz")
    write_lines(tmp_path / "l.csv", ["path,label,group", *(f"{n}.npz,{c},{p}" for n, c, p in rows)])
    train, test = (open_dataset(tmp_path / "l.csv", s, seed=seed) for s in ("train", "test"))
    people = [{name[0] for name in part.names} for part in (train, test)]
    assert not people[0] & people[1] and len(people[1]) == 2 and len(test) == 12
    assert ("0" in people[1]) == ("1" in people[1])
    assert len({*train.groups, *test.groups}) == 9


def test_a_corrected_label_changes_the_fingerprint_and_a_move_does_not(manifest, tmp_path):
    text = "path,label\nscans/one.npz,{}\nscans/video,{}"
    before = open_dataset(manifest(text.format("a", "b")), "all")
    copy = shutil.copytree(tmp_path, tmp_path.with_name("moved")) / "list.csv"
    after = open_dataset(manifest(text.format("b", "a")), "all")
    assert open_dataset(copy, "all").fingerprint == before.fingerprint != after.fingerprint
    assert (int(before[0].y), int(after[0].y)) == (0, 1) and before.digests == after.digests
