"""Runs recipes of docs/training.md in turn, as one rank. Notes each one's weights and scouts."""

import json
import os
import runpy
import sys
import zlib
from pathlib import Path

import torch

root, *recipes = sys.argv[1:]
forks = []
os.register_at_fork(before=lambda: forks.append(Path(sys._getframe(1).f_code.co_filename).name))
results = {}
for recipe in recipes:
    sys.argv = [recipe, root]
    forks.clear()
    torch.manual_seed(0)
    weights = torch.nn.utils.parameters_to_vector(runpy.run_path(recipe)["model"].parameters())
    results[recipe] = {"crc": zlib.crc32(weights.detach().numpy()), "scouts": forks.count("scout_process.py")}
Path(f"rank-{os.environ['RANK']}").write_text(json.dumps(results))
