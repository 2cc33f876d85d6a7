"""Loads by name with real clients, and prints what they have loaded. It takes the revisions to load."""

import json
import sys

import datasets
import sentence_transformers
import transformers

loaded = {}
for revision, rows_revision in (argument.split(",") for argument in sys.argv[1:]):
    model = transformers.AutoModel.from_pretrained("local/encoder", revision=revision)
    encoder = sentence_transformers.SentenceTransformer("local/encoder", revision=revision, device="cpu")
    rows = datasets.load_dataset("local/rows", revision=rows_revision, split="train")
    loaded[revision] = {
        "weights": sum(weights.sum().item() for weights in model.parameters()),
        "embedding": encoder.encode("one two").tolist(),
        "rows": list(rows["text"]),
    }
print(json.dumps(loaded))
