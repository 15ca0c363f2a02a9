"""What each process of `test_distributed.py` runs."""

import errno
import json
import os
import sys
from pathlib import Path

import pytest
from training import own, runs

from pyg_spectral.training import evaluate, run_folder

TASKS = "shapes", "pretraining", "limbs"


def main(root):
    scores, write = {}, os.fsync
    for task in TASKS:
        out, settings = root / task, ["data.validation=0.2", "runtime.checkpoint_minutes=0"]
        scores[task] = runs.run(task, out / "whole", *settings)["test"]
        assert evaluate(out / "whole") == scores[task]

        def fill_disk(file, out=out):
            state = out / "resumed" / run_folder.STATE
            if state.exists() and run_folder.read_tensors(state)[1]["step"] == 3:
                raise OSError(errno.ENOSPC, "No space")
            write(file)

        # Only the first process writes, and both must stop.
        with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", fill_disk)
            runs.run(task, out / "resumed", *settings)
        runs.run(task, out / "resumed", *settings)
    own.train(root / "own")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        runs.run("shapes", root / "none", data=root / "nowhere")
    with pytest.raises(ValueError, match="another recipe"):
        runs.run("shapes", root / "shapes" / "whole")
    (root / f"scores{os.environ['RANK']}.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
