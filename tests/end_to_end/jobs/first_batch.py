"""Takes one batch of a folder's files, prints its scout's ID and whether it has our package, and waits."""

import os
import sys
import zlib
from pathlib import Path

import torch

paths = sorted(Path(sys.argv[1]).glob("*/*"))


class Files(torch.utils.data.Dataset):
    def __len__(self):
        return len(paths)

    def __getitem__(self, index):
        return zlib.crc32(paths[index].read_bytes())


next(batches := iter(torch.utils.data.DataLoader(Files(), shuffle=True)))
print(Path(f"/proc/self/task/{os.getpid()}/children").read_text(), "feedline" in sys.modules, flush=True)
sys.stdin.read()
