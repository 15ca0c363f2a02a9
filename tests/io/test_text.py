import numpy as np
import pytest
import torch

from pyg_spectral.io import read

POINTS = [[1.5, -2.25, 3.0], [4.0, 5.5, -6.125]]


@pytest.fixture
def read_text(tmp_path):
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
        "1.5e0 \N{MINUS SIGN}2.25 +3\n4. 55E-1 -6.125\n",
    ],
)
def test_spellings(read_text, text):
    data = read_text(text, "CLOUD.CSV")
    assert data.pos.tolist() == POINTS
    assert data.valid.tolist() == [True, True]
    assert set(data.keys()) == {"pos", "origin", "valid"}


@pytest.mark.parametrize("hole", ["nan,1,1", "1,inf,1", ",1,1", ",,", "#N/A,1,1", "1,1,NA"])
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
        ("x,y,z\n", "no rows"),
        ("nan nan nan\n", "holes"),
    ],
)
def test_ambiguity_and_damage_are_named(read_text, text, cause):
    with pytest.raises(ValueError, match=rf"cloud\.txt: .*({cause})"):
        read_text(text)
