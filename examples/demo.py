"""Loads images and a model from a local bucket behind a cloud's delay, with and without Feedline."""

import argparse
import io
import os
import signal
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import boto3
import botocore.config
import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from harness.bucket import Bucket
from harness.daemon import Daemon
from harness.data import MIB
from results import check_equal, print_table, timed

CLASSES = 20
TENSOR_MIB = 8
# PyTorch warns about a loader that has more workers than there are processors.
LOADER_WORKERS = min(4, len(os.sched_getaffinity(0)))
TRANSFORM = transforms.Compose([transforms.Resize((64, 64)), transforms.PILToTensor()])


def write_data(root: Path, images: int, model_mib: int) -> None:
    generator = np.random.default_rng(0)
    for number in range(images):
        path = root / f"images/class-{number % CLASSES:02}/{number:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(0, 256, (48, 48, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((256, 256)).save(path, quality=90)
    torch.manual_seed(0)
    tensors = {
        f"layer.{number}": torch.rand(TENSOR_MIB * MIB // 4) for number in range(model_mib // TENSOR_MIB)
    }
    safetensors.torch.save_file(tensors, root / "model.safetensors")


def run_epoch(dataset: Any) -> int:  # noqa: ANN401
    """Returns the sum of all pixels and labels."""
    loader = DataLoader(dataset, batch_size=32, shuffle=True, num_workers=LOADER_WORKERS)
    return sum(int(pixels.sum() + labels.sum()) for pixels, labels in loader)


def sum_weights(tensors: dict[str, Any]) -> int:
    return sum(int(tensor.view(torch.int64).sum()) for tensor in tensors.values())


@cache
def s3_client(endpoint: str, worker: int) -> Any:  # noqa: ANN401
    """One client for each worker process, since processes can't share connections."""
    keys = {"aws_access_key_id": "local", "aws_secret_access_key": "local-secret"}
    config = botocore.config.Config(proxies={}, defaults_mode="legacy")
    return boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", config=config, **keys)


class BucketImages:
    """The usual way without a mount: a GET for each sample."""

    def __init__(self, endpoint: str) -> None:
        self.endpoint = endpoint
        pages = (
            s3_client(endpoint, -1).get_paginator("list_objects_v2").paginate(Bucket="demo", Prefix="images/")
        )
        self.keys = [entry["Key"] for page in pages for entry in page["Contents"]]
        self.classes = sorted({key.split("/")[1] for key in self.keys})

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        key = self.keys[index]
        client = s3_client(self.endpoint, torch.utils.data.get_worker_info().id)
        image = Image.open(io.BytesIO(client.get_object(Bucket="demo", Key=key)["Body"].read()))
        return TRANSFORM(image.convert("RGB")), self.classes.index(key.split("/")[1])


def download_model(endpoint: str, folder: Path) -> Path:
    s3_client(endpoint, -1).download_file("demo", "model.safetensors", str(folder / "downloaded"))
    return folder / "downloaded"


def compare(scratch: Path) -> list[list[str]]:
    mount = scratch / "mount"
    with Bucket(scratch / "buckets") as bucket, Daemon(scratch / "home", bucket.environment) as daemon:
        print("Loading straight from the bucket, which answers after 20 ms", flush=True)
        images_time, pixels = timed(lambda: run_epoch(BucketImages(bucket.endpoint)))
        model_time, weights = timed(
            lambda: sum_weights(safetensors.torch.load_file(download_model(bucket.endpoint, scratch)))
        )
        rows = [["Straight from the bucket", f"{images_time:.2f} s", f"{model_time:.2f} s"]]

        print(f"$ feedline mount s3://demo {mount}", flush=True)
        mount_time, _ = timed(lambda: daemon.run("mount", "s3://demo", mount))
        for state, extra in (("cold", mount_time), ("warm", 0.0)):
            images_time, found = timed(lambda: run_epoch(ImageFolder(mount / "images", TRANSFORM)))
            check_equal(found, pixels, "Feedline")
            model_time, found = timed(
                lambda: sum_weights(safetensors.torch.load_file(mount / "model.safetensors"))
            )
            check_equal(found, weights, "Feedline")
            rows.append([f"Feedline, {state}", f"{extra + images_time:.2f} s", f"{model_time:.2f} s"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--model-mib", type=int, default=512)
    parser.add_argument("--scratch", type=Path, help="where its temporary folder goes")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(prefix="feedline-demo-", dir=arguments.scratch) as scratch:
        print(f"Writing {arguments.images} JPEGs and a model of {arguments.model_mib} MiB", flush=True)
        write_data(Path(scratch, "buckets/demo"), arguments.images, arguments.model_mib)
        try:
            rows = compare(Path(scratch))
        except RuntimeError as error:
            raise SystemExit(str(error)) from error
    print_table([["", "An epoch of images", "Loading the model"], *rows])
    print("\nAll three gave the same pixels and the same weights.")


if __name__ == "__main__":
    main()
