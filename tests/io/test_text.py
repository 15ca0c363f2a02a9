import numpy as np
import pytest
import torch

from pyg_spectral.io import read
from pyg_spectral.io import text as text_reader
from pyg_spectral.io.text_kernel import parse_table

POINTS = [[1.5, -2.25, 3.0], [4.0, 5.5, -6.125]]


@pytest.fixture(params=["small", "large"])
def read_text(tmp_path, monkeypatch, request):
    if request.param == "large":
        monkeypatch.setattr(text_reader, "_KERNEL_FROM", 0)

    def save_and_read(text, name="cloud.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return read(tmp_path / name)

    return save_and_read


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2.25 3\n4 5.5 -6.125",
        "  1.5   -2.25 3  \n\n   \n4\t5.5 \t-6.125\n",
        "\ufeffx,y,z\r\n1.5,-2.25,3\r\n\r\n4,5.5,-6.125\r\n",
        "1.5, -2.25, 3\r4, 5.5, -6.125\r",
        "1.5 , -2.25 , 3\n4 , 5.5 , -6.125\n",
        "1.5,-2.25,3,\n4,5.5,-6.125,\n",
        "X;Y;Z\n1,5;-2,25;3\n4;5,5;-6,125\n",
        "1,5\t-2,25\t3\n4\t5,5\t-6,125\n",
        "1,5 -2,25 3\n4 5,5 -6,125\n",
        '"x","y","z"\n"1,5","-2,25","3"\n"4","5,5","-6,125"\n',
        "2\n1.5 -2.25 3\n4 5.5 -6.125\n",
        "Scan 3 of the north wall\n\n1.5 -2.25 3\n4 5.5 -6.125\n",
        "Wall,,\n,,\n1.5,-2.25,3\n4,5.5,-6.125\n",
        "# x y z are in metres\n1.5 -2.25 3 # first\n// second\n4 5.5 -6.125\n",
        "# columns: z y x\n3 -2.25 1.5\n-6.125 5.5 4\n",
        "//Z,Y,X\n2\n3,-2.25,1.5\n-6.125,5.5,4\n",
        'name,Z (m),X (m),Y (m)\n"a, #1",3,1.5,-2.25\nc,-6.125,4,5.5\n',
        ",x,y,z,label\n0,1.5,-2.25,3,\n1,4,5.5,-6.125,\n",
        "x,y,z,time\n1.5,-2.25,3,2020-01-01\n4,5.5,-6.125,2020-01-02\n",
        'x,y,z,note\n1.5,-2.25,3,"kerb 12 cm high, 30 cm wide, pole no 4"\n4,5.5,-6.125,\n',
        'x;y;z;note\n1,5;-2,25;3;"see 4.2;\n1;2;3;"\n4;5,5;-6,125;12" pipe\0\n',
        'x y z note\n1.5 -2.25 3 "north wall"\n4 5.5 -6.125 roof\n',
        "Origin,10,20,30\nx,y,z\nm,m,m\n1.5,-2.25,3\nx,y,z\n4,5.5,-6.125\n",
        "Scan 3 of 12 on 5 May\n1.5 -2.25 3\n4 5.5 -6.125\n",
        "id,x,y,z\n#1,1.5,-2.25,3\n# 2,9,9,9\n#3,4,5.5,-6.125\n",
        "```csv\nsep=;\nx;y;z\n1.5;-2.25;3\n4;5.5;-6.125\n```\n",
        "x,y,z,time\n1.5,-2.25,3,12:00:01\n4,5.5,-6.125,12:00:02\n",
        "1.5e0 \N{MINUS SIGN}2.25 +3\n4. 55E-1 -6.125\n",
    ],
)
def test_spellings(read_text, text):
    data = read_text(text, "CLOUD.CSV")
    assert data.pos.tolist() == POINTS
    assert data.valid.tolist() == [True, True]
    assert set(data.keys()) == {"pos", "origin", "valid"}


@pytest.mark.parametrize(
    "hole", ["nan,1,1", "1,inf,1", ",1,1", ",,", "#N/A,1,1", "1,1,NA", "1.#QNAN,1,1"]
)
@pytest.mark.parametrize("header", ["x,y,z\n", "1.5,-2.25,3\n"])
def test_holes_keep_their_rows(read_text, hole, header):
    data = read_text(f"{header}{hole}\n4,5.5,-6.125\n")
    assert data.valid.tolist()[-2:] == [False, True]
    assert data.pos[-1].tolist() == POINTS[1]


def test_named_columns(read_text):
    data = read_text(
        "Label,B,G,R,Intensity,Nz,Ny,Nx,z,y,x,Frame\n"
        "-7,0,51,255,0.5,1,0,0,3,-2.25,1.5,11\n"
        "4000000000,255,0,0,9,0,1,0,-6.125,5.5,4,10\n"
    )
    assert data.pos.tolist() == POINTS
    assert data.y.tolist() == [-7, 4_000_000_000]
    assert data.x.tolist() == [[0.5], [9]]
    assert data.time.tolist() == [1, 0]
    assert data.normal.tolist() == [[0, 0, 1], [0, 1, 0]]
    torch.testing.assert_close(data.rgb, torch.tensor([[1, 0.2, 0], [0, 0, 1]]))


@pytest.mark.parametrize(
    ("name", "rest", "expected"),
    [
        ("a.xyz", "0.25", {"x": [0.25]}),
        ("a.xyz", "255 0 51", {"rgb": [1, 0, 0.2]}),
        ("a.xyz", "0.6 0 -0.8 12", {"normal": [0.6, 0, -0.8], "y": 12}),
        ("a.xyz", "255 0 51 0.6 0 0.8", {"rgb": [1, 0, 0.2], "normal": [0.6, 0, 0.8]}),
        ("a.pts", "70 255 0 51", {"x": [70], "rgb": [1, 0, 0.2]}),
        ("a.pts", "70", {"x": [70]}),
    ],
)
def test_unnamed_columns(read_text, name, rest, expected):
    data = read_text(f"1 2 3 {rest}\n", name)
    assert set(data.keys()) == {"pos", "origin", "valid", *expected}
    for key, value in expected.items():
        np.testing.assert_allclose(data[key][0], value, atol=1e-6)


def test_a_whole_fourth_column_is_not_guessed(read_text):
    with pytest.warns(UserWarning, match=r"cloud\.txt.*ambiguous"):
        assert set(read_text("1 2 3 4\n").keys()) == {"pos", "origin", "valid"}


def test_pts_with_several_scans(read_text):
    assert read_text("1\n1.5 -2.25 3\n1\n4 5.5 -6.125\n", "a.pts").pos.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("3\n1 2 3\n4 5 6\n", "truncated"),
        ("1 2 3\n\n4 5\n", "line 3 has 2 values"),
        ("1 2\n3 4 5\n", "columns|values"),
        ("1 2 3\n4 5.\x100 6\n", "line 2 has"),
        ("\x10.5 2 3\n4 5 6\n", "line 1 has"),
        ("x,y,z\n1,5,2,5,3,5\n", "6 values for 3 columns"),
        ("1,234\t5,678\t9,012\n", "decimals or thousands"),
        ("1.234,5;2,5;3\n1,5;2;3\n", "mix points and commas"),
        ("lat,lon,alt\n1,2,3\n", "no columns x, y and z"),
        ("x,y,z,X\n1,2,3,4\n", "two columns"),
        ("x y z label\n1 2 3 0.5\n", "whole numbers"),
        ("x y z label\n1 2 3 wall\n", "'wall' for label"),
        (",0,1,2\n0,1.5,2.5,3.5\n", "header or a point"),
        ("".join(f"{i} 1.5 2.5 3.5\n" for i in range(9)), "row number"),
        ('x,y,z\n"1,234",5,6\n', "line 2 has '1,234'.*decimals or thousands"),
        ("x;y;z\n1.234;567;8\n", "'1.234' may mark decimals or thousands"),
        ("x;y;z\n1,5;2;3\n4.5;5;6\n", "mix points and commas.*line 2.*line 3"),
        ("(1.5),2,3\n4,5,6\n", r"line 1 has '\(1.5\)'"),
        ('x,y,z,note\n1,2,3,"open\n4,5,6,\n', "line 2 has a misplaced quotation mark"),
        ("lat lon alt\n1 2 3\n", "degrees to metres"),
        ("x,y,z,frame\n1,2,3,1\n1,2,3,\n", "frame number is missing"),
        ("x\0,\0y\0", "UTF-16"),
        ("".join(f"{1001 + i + i // 5},1.5,2.5,3.5\n" for i in range(9)), "row number"),
        ("P1,1,2,3\n", "'P1' for column 1.*columns="),
        ("x,y,z\n", "no rows"),
        ("nan nan nan\n", "holes"),
    ],
)
def test_ambiguity_and_damage_are_named(read_text, text, cause):
    with pytest.raises(ValueError, match=rf"cloud\.txt: .*({cause})"):
        read_text(text)


@pytest.mark.parametrize("style", ["%.6f", "%.15g", "%+.3E", "%.0f", "%.18e", "%.25f"])
def test_the_kernel_parses_as_python_does(style):
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(size=900) * 10.0 ** rng.integers(-5, 8, 900), np.arange(300) * 7]
    cells = [style % value for value in values]
    text = "\r\n".join(" , ".join(cells[i : i + 3]) for i in range(0, len(cells), 3))
    found, expected = parse_table(text.encode(), 0, ",", 3).T.ravel(), list(map(float, cells))
    np.testing.assert_allclose(found, expected, 1e-15 if style in ("%.18e", "%.25f") else 0)
    np.testing.assert_array_equal(found[900:], expected[900:])


def test_the_kernel_accepts_nothing_that_loadtxt_reads_otherwise():
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(10_000):
        text = "".join(rng.choice([*"1111100-+.e ,,\t\n\rx"], rng.integers(3, 9)))
        for delimiter in (None, ","):
            if (table := parse_table(text.encode(), 0, delimiter, 2)) is not None:
                lines = filter(str.strip, text.splitlines())
                np.testing.assert_allclose(table.T, np.loadtxt(lines, delimiter=delimiter, ndmin=2))
                accepted += 1
    assert accepted > 150
