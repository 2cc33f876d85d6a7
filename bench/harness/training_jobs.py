"""Training jobs. Each runs in a new process, prints a line after its imports, and then reads its arguments.

It prints its result as JSON. The time starts when the arguments arrive, so the caller adds the time for
mounting.
"""

import io
import json
import time
import warnings
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.models import VisionTransformer

from harness.readers import PROCESSES
from harness.torch_jobs import BATCH, Samples, files_of

EPOCHS = 2
SIDE = 64
CLASSES = 101
FILES_PER_SECOND = 2000

LOADER_OPTIONS = {"shuffle": True, "num_workers": PROCESSES, "multiprocessing_context": "fork"}
TO_TENSOR = transforms.Compose([transforms.Resize((SIDE, SIDE)), transforms.ToTensor()])


class Pictures:
    def __init__(self, location: str) -> None:
        self.names, self.read = files_of(location)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        name = self.names[index]
        picture = Image.open(io.BytesIO(self.read(name))).convert("RGB")
        return TO_TENSOR(picture), int(name.partition("/")[0].removeprefix("class-"))


def vit(location: str) -> dict[str, Any]:
    model = VisionTransformer(
        SIDE, patch_size=16, num_layers=2, num_heads=3, hidden_dim=96, mlp_dim=384, num_classes=CLASSES
    )
    optimizer = torch.optim.AdamW(model.parameters())
    loader = DataLoader(Pictures(location), BATCH, **LOADER_OPTIONS)
    losses = []
    for _ in range(EPOCHS):
        for pictures, labels in loader:
            loss = torch.nn.functional.cross_entropy(model(pictures), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return {"losses": losses}


def accelerator(location: str, batch_size: str) -> dict[str, Any]:
    """As in MLPerf Storage, a step is a sleep, and each epoch's wait for its first batch is left out."""
    samples = Samples(*files_of(location))
    loader = DataLoader(samples, int(batch_size), collate_fn=dict, persistent_workers=True, **LOADER_OPTIONS)
    epochs = []
    checksums: dict[str, int] = {}
    for _ in range(EPOCHS):
        first_step_start, computing = 0.0, 0.0
        for batch in loader:
            start = time.perf_counter()
            first_step_start = first_step_start or start
            time.sleep(len(batch) / FILES_PER_SECOND)
            computing += time.perf_counter() - start
            checksums |= batch
        epochs.append([computing, time.perf_counter() - first_step_start])
    return {"epochs": epochs, "checksums": checksums}


if __name__ == "__main__":
    torch.manual_seed(1)
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "This DataLoader will create")
    # The optimizer imports many modules on its first use, which should not be timed.
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)]).step()
    print(flush=True)
    job, *arguments = json.loads(input())
    job_start = time.perf_counter()
    result = vit(*arguments) if job == "vit" else accelerator(*arguments)
    print(json.dumps(result | {"seconds": time.perf_counter() - job_start}))
