import runpy
from pathlib import Path

import torch

from pyg_spectral.io import read
from pyg_spectral.transforms import AddFourierBasis

EXAMPLE = Path(__file__).parents[2] / "examples" / "recognise_figures.py"


def test_bent_tubes_are_recognised():
    assert runpy.run_path(str(EXAMPLE))["main"](frequencies=12, points=3000) == (9, 9)


def test_each_tosca_mesh_is_nearest_to_its_own_figure(real_data):
    files, decompose = sorted(real_data.glob("tosca/*/*.ply")), AddFourierBasis(16, graph="surface")
    spectra = torch.cat([decompose(read(path)).eigenvalues for path in files])
    recognised = runpy.run_path(str(EXAMPLE))["recognised"]
    assert recognised(spectra, [path.parent.name for path in files]) == 45
