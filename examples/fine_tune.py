"""Fine-tunes a small language model from an Iceberg table. A second run resumes, on any number of ranks.

torchrun --standalone --nproc-per-node 2 examples/fine_tune.py
"""

import argparse
import itertools
import json
import subprocess
from pathlib import Path

import pyarrow as pa
import torch
import transformers
from pyiceberg.catalog.sql import SqlCatalog
from torch import distributed

from feedline._program import program
from feedline.torch import TableDataset

TABLE = "sums"
BATCH_SIZE = 8
IGNORED_LABEL = -100


def write_table(folder: Path, tokenizer: transformers.PreTrainedTokenizerBase) -> None:
    """A stand-in for your lake: sentences of arithmetic, with their tokens."""
    texts = [f"Question: what is {a} plus {b}? Answer: {a + b}." for a in range(100) for b in range(100)]
    splits = ["test" if number % 10 == 0 else "train" for number in range(len(texts))]
    rows = pa.table({"text": texts, "split": splits, "tokens": tokenizer(texts)["input_ids"]})
    with SqlCatalog("lake", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri()) as catalog:
        catalog.create_namespace("lake")
        catalog.create_table(f"lake.{TABLE}", rows.schema).append(rows)


def load_table(folder: Path, tokenizer: transformers.PreTrainedTokenizerBase) -> None:
    source = folder / "lake" / TABLE
    if not source.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_table(folder, tokenizer)
    selection_flags = ["--columns", "tokens", "--filter", "split = 'train'"]
    subprocess.run([program(), "table", "load", TABLE, f"file://{source}", *selection_flags], check=True)


def load_model(name: str) -> tuple[transformers.PreTrainedTokenizerBase, torch.nn.Module]:
    if name != "tiny":
        return transformers.AutoTokenizer.from_pretrained(
            name
        ), transformers.AutoModelForCausalLM.from_pretrained(name)
    shape = transformers.GPT2Config(
        vocab_size=384, n_positions=64, n_embd=64, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=1
    )
    return transformers.ByT5Tokenizer(), transformers.GPT2LMHeadModel(shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="of the Hub, or `tiny` for an untrained one"
    )
    parser.add_argument(
        "--folder", type=Path, default=Path("build/fine-tune"), help="for the table and the checkpoint"
    )
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    checkpoint = folder / "checkpoint.pt"

    distributed.init_process_group("gloo")
    is_rank_zero = distributed.get_rank() == 0
    torch.manual_seed(0)
    tokenizer, model = load_model(arguments.model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3 if arguments.model == "tiny" else 5e-5)
    if is_rank_zero:
        load_table(folder, tokenizer)
    distributed.barrier()

    dataset = TableDataset(TABLE, BATCH_SIZE, seed=0)
    parts = {"model": model, "optimizer": optimizer, "dataset": dataset}
    for name, state in torch.load(checkpoint).items() if checkpoint.exists() else ():
        parts[name].load_state_dict(state)
    if len(dataset) == 0:
        dataset.set_epoch(dataset.epoch + 1)

    replica = torch.nn.parallel.DistributedDataParallel(model.train())
    for batch in itertools.islice(dataset, arguments.steps):
        tokens = batch["tokens"]
        loss = replica(
            tokens.padded(), attention_mask=tokens.mask(), labels=tokens.padded(IGNORED_LABEL)
        ).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if is_rank_zero:
            print(
                json.dumps({"rows": dataset.state_dict()["position"], "loss": round(loss.item(), 3)}),
                flush=True,
            )
    if is_rank_zero:
        torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
