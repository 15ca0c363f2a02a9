import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import commands, models, operators, read, scaling, survey

ON_DEVICE = {
    "operators": operators.run,
    "models": models.run,
    "scaling": scaling.run,
    "survey": survey.run,
}
ON_FILES = {"start-up": commands.start_up, "reading": read.run, "scenes": commands.large_scenes}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("--only", nargs="+", choices=[*ON_DEVICE, *ON_FILES])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "5")
    print(f"torch {torch.__version__} on {args.device}, {torch.get_num_threads()} threads")
    for name in args.only or [*ON_DEVICE, *ON_FILES]:
        torch.manual_seed(0)
        if name in ON_DEVICE:
            ON_DEVICE[name](args.device)
        else:
            with TemporaryDirectory() as folder:
                ON_FILES[name](Path(folder))


if __name__ == "__main__":
    main()
