import multiprocessing
import struct

import laspy
import numpy as np
import pytest
import torch
from laspy.vlrs.vlrlist import VLRList

from pyg_spectral.io import label_field, read, write_labels
from pyg_spectral.io.las import LasFile
from pyg_spectral.io.options import ReadOptions

COUNT = 30
ROWS = np.arange(COUNT)
LABELS = torch.arange(COUNT) % 3 + 4
SUFFIXES = pytest.mark.parametrize("suffix", [".las", ".laz"])


def tile(point_format=6, version=None, **dimensions):
    las = laspy.create(point_format=point_format, file_version=version)
    las.x, las.y, las.z = np.random.default_rng(0).random((3, COUNT)) * 50
    for name, values in dimensions.items():
        if name not in las.point_format.dimension_names:
            las.add_extra_dim(laspy.ExtraBytesParams(name, values.dtype))
        las[name] = values
    return las


def saved(las, path):
    las.write(path)
    return path


def patch(path, place, layout, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, place, *values)
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["label", "Label", "class", "semantic"])
def test_labels_follow_the_shared_rules(tmp_path, name):
    path = saved(tile(**{name: np.r_[np.nan, ROWS[1:]].astype("f4")}), tmp_path / "a.las")
    assert read(path).y.tolist() == [-1, *ROWS[1:]]
    with pytest.raises(ValueError, match=r"whole numbers, and one is 0\.5"):
        read(saved(tile(**{name: ROWS / 2}), path))
    assert read(path, columns={"Classification": "label"}).y.tolist() == [0] * COUNT


def test_any_dimension_is_a_feature(tmp_path):
    las = tile(7, return_number=ROWS % 4, red=ROWS * 999, Deviation=ROWS / 4, withheld=ROWS == 0)
    path = saved(las, tmp_path / "a.laz")
    data = read(path, features=["deviation", "Return Number", "red", "z"])
    expected = np.c_[ROWS / 4, ROWS % 4, ROWS * 999 / 65535, las.z][1:]
    np.testing.assert_allclose(data.x, expected, 1e-6)
    assert data.up == "z"
    with pytest.raises(ValueError, match=r"no feature 'doppler', only: .*returnnumber.*deviation"):
        read(path, features=["doppler"])


@pytest.mark.parametrize("point_format", [3, 6])
@pytest.mark.parametrize(
    ("value", "field", "kept"), [(2, "classification", 18), (300, "label", -1)]
)
def test_withheld_points_are_holes_and_keep_their_class(tmp_path, point_format, value, field, kept):
    las = tile(point_format, withheld=ROWS < 5, classification=np.full(COUNT, 18))
    data = read(path := saved(las, tmp_path / "a.las"))
    assert data.valid.tolist() == (ROWS >= 5).tolist()
    np.testing.assert_allclose(data.pos, las.xyz[5:], 1e-6)
    copy = laspy.read(write_labels(path, data.y * 0 + value, tmp_path / "b"))
    assert list(copy[field]) == [kept] * 5 + [value] * 25
    assert list(copy.withheld) == list(las.withheld)
    for count in (24, COUNT):
        with pytest.raises(ValueError, match="25 points need one integer label each"):
            write_labels(path, LABELS[:count], tmp_path / "c")
    assert {file.name for file in tmp_path.iterdir()} == {"a.las", "b.las"}


@pytest.mark.parametrize(
    ("point_format", "intensity", "top", "scale"),
    [(7, 90, 200, 65535), (3, 0, 200, 65535), (3, 30_000, 200, 65535), (3, 90, 200, 255),
     (3, 90, 900, 65535)],
)  # fmt: skip
def test_dark_colours_stay_dark_unless_an_old_writer_scaled_nothing(
    tmp_path, point_format, intensity, top, scale
):
    green = np.r_[ROWS[:-1], top]
    las = tile(point_format, green=green, intensity=np.full(COUNT, intensity), withheld=ROWS == 9)
    data = read(path := saved(las, tmp_path / "a.laz"))
    np.testing.assert_allclose(data.rgb[:, 1], green[ROWS != 9] / scale, 1e-6)
    pieces = [cloud.to_data() for cloud in LasFile(path).clouds(ReadOptions(), 7)]
    for name in ("pos", "rgb", "x", "y", "valid"):
        assert torch.cat([piece[name] for piece in pieces]).equal(data[name])


@pytest.mark.parametrize(
    "record", [None, (34735, [1, 1, 0, 1, 1024, 0, 1, 2]), (2112, b"GEOGCS[]")]
)
def test_degrees_are_refused(tmp_path, record):
    las = laspy.create()
    las.header.scales = [1e-7, 1e-7, 1e-7 if record else 0.01]
    if record:
        number, data = record
        data = data if number == 2112 else np.array(data, "<u2").tobytes()
        las.vlrs.append(laspy.VLR("LASF_Projection", number, record_data=data))
    las.x, las.y, las.z = [10.2, 10.201], [50.1, 50.101], [0, 20]
    with pytest.raises(ValueError, match=r"degrees.*reproject"):
        read(saved(las, tmp_path / "a.las"))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_reads_and_writes_laz(tmp_path):
    read(path := saved(tile(), tmp_path / "a.laz"))

    def work():
        write_labels(path, read(path).y + LABELS, tmp_path / "b")

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join(60)
    worker.kill()
    assert read(tmp_path / "b.laz").y.equal(LABELS)


@SUFFIXES
@pytest.mark.parametrize("shift", [0, 300])
def test_version_1_0_and_accents_are_copied(tmp_path, suffix, shift):
    las = tile(1, "1.1", hXight=ROWS / 2)
    las.header.system_identifier = "SCANNERX"
    las.vlrs.append(laspy.VLR("VENDORX", 1, "RELEVX", b"kept"))
    content = saved(las, path := tmp_path / f"a{suffix}").read_bytes()
    accented = [b"SCANNER\xe9", b"VENDOR\xe9", b"RELEV\xe9", b"h\xe9ight"]
    for word in accented:
        content = content.replace(word.replace(b"\xe9", b"X"), word)
    path.write_bytes(content)
    patch(path, 25, "B", 0)
    out = write_labels(path, LABELS + shift, tmp_path / "b")
    assert all(word in out.read_bytes() for word in [*accented, b"kept"])
    assert out.read_bytes()[24:26] == b"\1\0"
    data = read(out, features=["h?ight"])
    assert data.y.equal(LABELS + shift) and data.x[:, 0].tolist() == list(ROWS / 2)


@SUFFIXES
@pytest.mark.parametrize(("point_format", "version"), [(4, "1.3"), (9, "1.4")])
def test_waveforms_are_kept(tmp_path, suffix, point_format, version):
    las = tile(point_format, version, wavepacket_offset=60 + ROWS)
    size = saved(las, path := tmp_path / f"a{suffix}").stat().st_size
    waveforms = struct.pack("<2x16sHQ32x", b"LASF_Spec", 65535, 256) + bytes(range(256))
    path.write_bytes(path.read_bytes() + waveforms)
    patch(path, 227, "<Q", size)
    if version == "1.4":
        patch(path, 235, "<QI", size, 1)
    path.with_suffix(".wdp").write_bytes(b"more")
    copy = laspy.read(out := write_labels(path, LABELS + 300, tmp_path / "b"))
    assert out.read_bytes()[copy.header.start_of_waveform_data_packet_record :] == waveforms
    assert list(copy.wavepacket_offset) == list(60 + ROWS)
    assert out.with_suffix(".wdp").read_bytes() == b"more"


@SUFFIXES
def test_an_existing_label_dimension_is_kept_and_hides_nothing(tmp_path, suffix):
    path = saved(tile(label=ROWS + 1000), tmp_path / f"a{suffix}")
    copy = laspy.read(out := write_labels(path, LABELS, tmp_path / "b"))
    assert list(copy.label) == list(ROWS + 1000)
    assert list(copy.classification) == read(out).y.tolist() == LABELS.tolist()
    copy = laspy.read(out := write_labels(out, LABELS + 300, tmp_path / "c"))
    assert list(copy.original_label) == list(ROWS + 1000)
    assert list(copy.label) == read(out).y.tolist() == (LABELS + 300).tolist()


def test_bytes_that_no_record_describes_are_kept(tmp_path):
    content = saved(tile(secret=ROWS.astype("u2")), path := tmp_path / "a.las").read_bytes()
    path.write_bytes(content.replace(b"LASF_Spec", b"Somebody_"))
    copy = laspy.read(write_labels(path, LABELS + 300, tmp_path / "b"))
    assert copy.ExtraBytes[:, 0].tolist() == list(ROWS)
    assert list(copy.label) == (LABELS + 300).tolist()


@pytest.mark.parametrize(
    ("point_format", "values", "field"),
    [(3, [4, 5, 6], "classification"), (3, [4, 5, 6, 64], "label"),
     (6, [4, 5, 6, 64], "classification"), (6, [-2, 4, 5, 6], "label")],
)  # fmt: skip
def test_the_field_follows_from_the_model_and_the_format(tmp_path, point_format, values, field):
    path = saved(tile(point_format), tmp_path / "a.las")
    assert label_field(path, values) == label_field(tmp_path, values) == field
    copy = laspy.read(write_labels(path, LABELS.byte(), tmp_path / "b", label_values=values))
    assert list(copy[field]) == LABELS.tolist()
    assert field == "classification" or not np.any(copy.classification)
    with pytest.raises(ValueError, match="7 is not among label_values"):
        write_labels(path, LABELS + 1, tmp_path / "c", label_values=values)


def test_a_name_claims_no_format_that_the_copy_lacks(tmp_path):
    las = tile()
    las.vlrs.append(laspy.VLR("cXpc", 1, record_data=bytes(160)))
    las.evlrs = VLRList([laspy.VLR(user, 1000, record_data=b"x") for user in ("cXpc", "other")])
    content = saved(las, tmp_path / "plain.las").read_bytes()
    (path := tmp_path / "a.copc.laz").write_bytes(content.replace(b"cXpc", b"copc"))
    out = write_labels(path, LABELS, tmp_path / "out" / "a.copc")
    assert out.name == "a.laz" and b"copc" not in out.read_bytes()
    copy = laspy.read(out)
    assert copy.header.are_points_compressed and [r.user_id for r in copy.evlrs] == ["other"]


def test_real_surveys_keep_every_other_field(tmp_path, real_data):
    paths = [*real_data.glob("scans/*.la?"), real_data / "lidar_other" / "scrub.laz"]
    for path in paths:
        las, labels = laspy.read(path), read(path).y + 300
        copy = laspy.read(write_labels(path, labels, tmp_path / path.stem))
        np.testing.assert_array_equal(copy.label, labels)
        for name in las.point_format.dimension_names:
            np.testing.assert_array_equal(copy[name], las[name])
