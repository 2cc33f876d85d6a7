"""One rank, which saves checkpoints together with the others and loads each right after a barrier."""

import sys
from pathlib import Path

import torch
import torch.distributed as distributed
import torch.distributed.checkpoint as checkpoint

distributed.init_process_group("gloo")
rank, ranks = distributed.get_rank(), distributed.get_world_size()
for step in range(int(sys.argv[2])):
    folder = Path(sys.argv[1]) / f"step-{step}"
    # The last rank has the most to send.
    tensors = {f"of-{owner}": torch.full((1 + owner * 500_000,), step + owner) for owner in range(ranks)}
    checkpoint.save({f"of-{rank}": tensors[f"of-{rank}"]}, checkpoint_id=folder)
    distributed.barrier()
    loaded = {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}
    checkpoint.load(loaded, checkpoint_id=folder)
    assert all(loaded[name].equal(tensor) for name, tensor in tensors.items())
distributed.destroy_process_group()
