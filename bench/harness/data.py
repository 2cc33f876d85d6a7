"""Writes reproducible datasets from fixed seeds."""

import json
import random
import struct
import zlib
from pathlib import Path

MIB = 1 << 20


def write_samples(
    root: Path, folders: int, per_folder: int, sizes: tuple[int, int] = (20_000, 80_000)
) -> dict[str, int]:
    """Writes folders of files with random bytes, and returns the CRC of each by its relative path."""
    generator = random.Random(1)
    checksums = {}
    for folder in range(folders):
        (root / f"class-{folder:03}").mkdir(parents=True)
        for _ in range(per_folder):
            name = f"class-{folder:03}/{generator.getrandbits(48):012x}.jpg"
            data = generator.randbytes(generator.randint(*sizes))
            (root / name).write_bytes(data)
            checksums[name] = zlib.crc32(data)
    return checksums


def write_pictures(root: Path, folders: int, per_folder: int, side: int = 512) -> None:
    """Writes JPEGs of about 50 kB, as photographs are. Each folder has a tint, so a model can learn them."""
    from PIL import Image

    generator = random.Random(1)
    grain = side // 8
    for folder in range(folders):
        (root / f"class-{folder:03}").mkdir(parents=True)
        tint = Image.new("RGB", (grain, grain), tuple(generator.randbytes(3)))
        for number in range(per_folder):
            noise = Image.frombytes("RGB", (grain, grain), generator.randbytes(3 * grain * grain))
            picture = Image.blend(tint, noise, 0.5).resize((side, side), Image.Resampling.BILINEAR)
            picture.save(root / f"class-{folder:03}/{number:04}.jpg", quality=80)


def write_weights(path: Path, tensors: int, tensor_bytes: int) -> None:
    """Writes a safetensors file of random bytes."""
    generator = random.Random(path.name)
    header = {
        f"layer.{index}": {
            "dtype": "U8",
            "shape": [tensor_bytes],
            "data_offsets": [index * tensor_bytes, (index + 1) * tensor_bytes],
        }
        for index in range(tensors)
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _ in range(tensors):
            file.write(generator.randbytes(tensor_bytes))


def tensor_spans(path: Path) -> list[tuple[int, int]]:
    """Where each tensor of a safetensors file starts and ends."""
    with path.open("rb") as file:
        (size,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(size))
    return [(8 + size + start, 8 + size + end) for start, end in (t["data_offsets"] for t in header.values())]
