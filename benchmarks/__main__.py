import argparse
import os
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import torch

# Each group is imported when it runs, so that a GPU host needs no file or training libraries.
ON_DEVICE = {
    "operators": "operators:run",
    "kernels": "gpu:kernels",
    "models": "models:run",
    "fused": "fused:run",
    "precisions": "gpu:precisions",
    "recipes": "recipes:run",
    "scaling": "scaling:run",
    "spectra": "spectra:run",
    "spectra-growth": "spectra:growth",
    "survey": "survey:run",
}
ON_FILES = {
    "start-up": "commands:start_up",
    "reading": "read:run",
    "command-survey": "command_survey:run",
    "scenes": "commands:large_scenes",
}
CUDA_ONLY = ["kernels", "precisions"]
DEFAULTS = {
    "cpu": [name for name in ON_DEVICE | ON_FILES if name not in CUDA_ONLY],
    "cuda": [*CUDA_ONLY, "operators", "models", "scaling", "survey"],
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("--only", nargs="+", choices=[*ON_DEVICE, *ON_FILES])
    parser.add_argument("--device", default="cpu", choices=DEFAULTS)
    args = parser.parse_args()
    names, on_gpu = args.only or DEFAULTS[args.device], args.device == "cuda"
    if on_gpu and not torch.cuda.is_available():
        parser.error("no CUDA device is available")
    if not on_gpu and set(names) & set(CUDA_ONLY):
        parser.error(f"{' and '.join(CUDA_ONLY)} need --device cuda")
    os.environ.setdefault("KINETO_LOG_LEVEL", "5")
    hardware = torch.cuda.get_device_name() if on_gpu else "the CPU"
    print(f"torch {torch.__version__} on {hardware}, {torch.get_num_threads()} threads")
    for name in names:
        run = resolve_name(f"benchmarks.{(ON_DEVICE | ON_FILES)[name]}")
        torch.manual_seed(0)
        if name in ON_DEVICE:
            run(args.device)
        else:
            with TemporaryDirectory() as folder:
                run(Path(folder))


if __name__ == "__main__":
    main()
