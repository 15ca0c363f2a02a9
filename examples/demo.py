"""Trains both models on generated data, uses a bundled model, and draws a cloud's bands."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pyg_spectral
from pyg_spectral.analysis import save_spectrum
from pyg_spectral.datasets import ProceduralShapes
from pyg_spectral.training import load_recipe, train


def main(out: Path = Path("runs"), overrides: tuple[str, ...] = ()) -> dict[str, float]:
    accuracies = {}
    for name in "sm3d-demo", "sts-mixer-demo":
        print(f"Training {name}...", flush=True)
        with TemporaryDirectory() as run:
            accuracies[name] = train(load_recipe(name, overrides), run)["test"]["accuracy"]
            chance = 1 / len(pyg_spectral.load(run).classes)
        print(f"  held-out accuracy {accuracies[name]:.0%} (chance {chance:.0%})")

    shapes = ProceduralShapes("test", num_points=4000)
    chair = next(shape for shape in shapes if shapes.classes[shape.y] == "chair")
    bundled = pyg_spectral.load("sm3d-modelnet40")
    probability, index = bundled(chair).max(dim=0)
    name = bundled.classes[index]
    print(f"The bundled ModelNet40 model calls a generated chair: {name} ({probability:.0%})")
    print(f"Its three bands are in {save_spectrum(chair, out / 'bands.png', up='y')}")
    return accuracies


if __name__ == "__main__":
    main()
