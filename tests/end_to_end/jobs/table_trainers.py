"""Trains on the table `t` for two epochs with each trainer in turn, and notes the ids of this rank."""

import json
import os
import sys
from collections import defaultdict

import accelerate
import lightning
import torch
import transformers
from torch.utils.data import DataLoader

from feedline.torch import Ragged, TableDataset

seen = defaultdict(list)


def with_lightning(name, loader):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            seen[name] += batch["id"].tolist()
            loss = self.layer(batch["id"].to(self.layer.weight.dtype)[:, None]).mean()
            self.log("loss", loss, on_epoch=True, batch_size=len(batch["id"]))
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    settings = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", precision="bf16-true", max_epochs=2, **settings
    ).fit(Model(), loader)


def with_accelerate(name, loader):
    loader = accelerate.Accelerator(cpu=True).prepare(loader)
    for _ in range(2):
        for batch in loader:
            assert isinstance(batch["tokens"], Ragged)
            seen[name] += batch["id"].tolist()


def with_trainer(name, dataset):
    class Model(torch.nn.Linear):
        def forward(self, id, labels):  # noqa: A002
            seen[name] += id.tolist()
            return {"loss": torch.nn.functional.cross_entropy(super().forward(id.float()[:, None]), labels)}

    settings = {"use_cpu": True, "report_to": [], "save_strategy": "no", "disable_tqdm": True}
    arguments = transformers.TrainingArguments(
        sys.argv[1], per_device_train_batch_size=5, num_train_epochs=2, **settings
    )
    transformers.Trainer(Model(1, 3), arguments, train_dataset=dataset).train()


with_accelerate("accelerate", DataLoader(TableDataset("t", 8), batch_size=None))
with_trainer("Trainer", TableDataset("t", 8))
with_lightning("Lightning", TableDataset("t", 8))
with_lightning(
    "Lightning with rows", DataLoader(TableDataset("t", 8, columns=["id"]).rows(), 5, shuffle=True)
)
with open(os.path.join(sys.argv[1], f"seen-{os.environ['RANK']}"), "w") as file:
    json.dump(seen, file)
