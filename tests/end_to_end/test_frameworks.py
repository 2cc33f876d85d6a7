"""Unchanged PyTorch and Hugging Face code."""

import subprocess
import sys

from harness.programs import REPOSITORY
from support import tight_counts, total_size


@tight_counts
def test_from_pretrained_loads_a_sharded_model_and_fetches_it_once(
    objects, start_bucket, start_daemon, folder
):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    saved = GPT2LMHeadModel(GPT2Config(vocab_size=5000, n_embd=256, n_layer=8, n_head=4)).eval()
    saved.save_pretrained(objects, max_shard_size="12MB")
    assert len(list(objects.glob("*.safetensors"))) > 1
    bucket = start_bucket()
    start_daemon(bucket).run("mount", "s3://data", folder)
    tokens = torch.arange(16).unsqueeze(0)
    assert torch.equal(GPT2LMHeadModel.from_pretrained(folder)(tokens).logits, saved(tokens).logits)
    assert bucket.counts().bytes <= total_size(objects)


def test_the_demo_reads_the_same_with_image_folder_and_safetensors_and_cleans_up(start_daemon, tmp_path):
    command = [
        sys.executable,
        REPOSITORY / "examples/demo.py",
        "--images",
        "120",
        "--model-mib",
        "32",
        "--scratch",
        tmp_path,
    ]
    environment = {
        "PYTHONPATH": str(REPOSITORY / "bench"),
        "PATH": "/usr/bin:/bin",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(row in done.stdout for row in ("Straight from the bucket", "Feedline, cold", "Feedline, warm"))
    assert list(tmp_path.iterdir()) == []
