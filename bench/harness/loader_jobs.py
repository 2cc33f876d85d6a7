"""Training scripts that know nothing of Feedline. Each rank prints its time and a checksum, as JSON.

The accelerator is simulated: each step sleeps. The time is from the first batch to the end of the last step.
"""

import argparse
import itertools
import json
import os
import time
import warnings
import zlib
from pathlib import Path

import torch
from torch.utils.data import DataLoader, IterableDataset

from harness.loader_datasets import DATASETS


class SimulatedSteps:
    def __init__(self, samples_per_second: float) -> None:
        self._samples_per_second = samples_per_second
        self._start = self._end = 0.0
        self._samples = self._checksum = 0

    def take(self, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Returns an input for the tiny model that makes the ranks wait for each other."""
        start = time.perf_counter()
        self._start = self._start or start
        self._samples += len(labels)
        self._checksum = zlib.crc32(labels.numpy(), zlib.crc32(inputs.contiguous().numpy(), self._checksum))
        time.sleep(max(0, start + len(labels) / self._samples_per_second - time.perf_counter()))
        self._end = time.perf_counter()
        return labels.float().unsqueeze(1)

    def report(self) -> None:
        result = {"seconds": self._end - self._start, "samples": self._samples, "checksum": self._checksum}
        os.write(1, json.dumps(result).encode() + b"\n")


def train_plainly(loader: DataLoader, batches: int, steps: SimulatedSteps) -> None:
    for batch in itertools.islice(loader, batches):
        steps.take(*batch)


def train_with_accelerate(loader: DataLoader, batches: int, steps: SimulatedSteps) -> None:
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), torch.nn.Linear(1, 1)
    model, loader = accelerator.prepare(model, loader)
    for batch in itertools.islice(loader, batches):
        accelerator.backward(model(steps.take(*batch)).mean())
    accelerator.end_training()


def train_with_lightning(loader: DataLoader, batches: int, steps: SimulatedSteps) -> None:
    import lightning

    class Model(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            return self.layer(steps.take(*batch)).mean()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters())

    devices = int(os.environ["WORLD_SIZE"])
    lightning.Trainer(
        accelerator="cpu", strategy="ddp", devices=devices, max_epochs=1, max_steps=batches, barebones=True
    ).fit(Model(), loader)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=DATASETS)
    parser.add_argument("root", type=Path)
    for name in ("batch", "batches", "workers", "rate"):
        parser.add_argument(f"--{name}", type=int, required=True)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(1)
    torch.set_num_threads(1)
    dataset = DATASETS[arguments.shape](arguments.root)
    shuffles = not isinstance(dataset, IterableDataset)
    loader = DataLoader(
        dataset, arguments.batch, shuffles, num_workers=arguments.workers, multiprocessing_context="fork"
    )
    steps = SimulatedSteps(arguments.rate)
    trainers = {"lightning": train_with_lightning, "accelerate": train_with_accelerate}
    trainers.get(arguments.shape, train_plainly)(loader, arguments.batches, steps)
    steps.report()


if __name__ == "__main__":
    main()
