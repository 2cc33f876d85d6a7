"""Writes datasets in the shapes that training jobs read, with the libraries that their authors would use."""

import io
import json
import random
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy

from harness.data import write_pictures

WORDS = [
    "amber",
    "birch",
    "cedar",
    "delta",
    "ember",
    "fjord",
    "grove",
    "heath",
    "iris",
    "juniper",
    "kelp",
    "lotus",
    "maple",
    "nettle",
    "olive",
    "pine",
]

SAMPLE_RATE = 16_000
FRAME_RATE = 25
VIDEO_SECONDS = 60
KEYFRAME_INTERVAL = 25


def _name(generator: random.Random, number: int) -> str:
    return f"{generator.choice(WORDS)}-{generator.choice(WORDS)}-{number}"


def _photographs(root: Path, count: int) -> list[bytes]:
    """Encoding is slow, so there are a few hundred pictures, which differ in the bytes after their ends."""
    write_pictures(root / "originals", 10, min(30, count))
    pictures = [path.read_bytes() for path in sorted((root / "originals").glob("*/*"))]
    shutil.rmtree(root / "originals")
    return [pictures[number % len(pictures)] + b"%d" % number for number in range(count)]


def write_image_folder(root: Path, count: int) -> None:
    generator = random.Random(1)
    for number, picture in enumerate(_photographs(root, count)):
        (folder := root / generator.choice(WORDS)).mkdir(exist_ok=True)
        (folder / f"{_name(generator, number)}.jpg").write_bytes(picture)


def write_labelled_images(root: Path, count: int) -> None:
    """Each image has a label file in another tree, and a line in a manifest."""
    generator = random.Random(1)
    lines = []
    for number, picture in enumerate(_photographs(root, count)):
        name = f"{generator.choice(WORDS)}/{_name(generator, number)}"
        files = {"image": f"images/{name}.jpg", "label": f"labels/{name}.json"}
        label = json.dumps({"class": number % 10, "box": [generator.random() for _ in range(4)]})
        for path, content in zip(files.values(), (picture, label.encode()), strict=True):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
        lines.append(json.dumps(files) + "\n")
    (root / "manifest.jsonl").write_text("".join(lines))


def write_speech(root: Path, count: int) -> None:
    """FLAC files of 2 to 5 s, ten to a folder, three folders deep. The transcript has only their numbers."""
    import soundfile

    generator = numpy.random.default_rng(1)
    lines = []
    for number in range(count):
        speaker, chapter, utterance = number // 30, number // 10 % 3, number % 10
        (folder := root / "train" / str(speaker) / str(chapter)).mkdir(parents=True, exist_ok=True)
        noise = generator.normal(0, 0.02, generator.integers(2 * SAMPLE_RATE, 5 * SAMPLE_RATE))
        soundfile.write(folder / f"{speaker}-{chapter}-{utterance:04}.flac", noise, SAMPLE_RATE)
        lines.append(f"{speaker} {chapter} {utterance}\n")
    (root / "transcript.txt").write_text("".join(lines))


def write_tokens(root: Path, count: int) -> None:
    """1.6 MB for each sample that a job reads, or the kernel's readahead would soon have fetched them all.

    The 128 files are links to four, so they take little disk.
    """
    generator = numpy.random.default_rng(1)
    for word in WORDS[:4]:
        generator.integers(0, 50_000, count * 6250, numpy.uint16).tofile(root / f"{word}-0.tokens")
        for number in range(1, 32):
            (root / f"{word}-{number}.tokens").hardlink_to(root / f"{word}-0.tokens")


def write_lmdb(root: Path, count: int) -> None:
    import lmdb

    with lmdb.open(str(root), map_size=1 << 40, lock=False) as store, store.begin(write=True) as change:
        for number, picture in enumerate(_photographs(root, count)):
            change.put(b"%08d" % number, picture)


def write_hdf5(root: Path, count: int) -> None:
    """An array of images, with one compressed chunk for each, and an array of labels."""
    import h5py

    generator = numpy.random.default_rng(1)
    with h5py.File(root / "train.h5", "w") as file:
        shape = (160, 160, 3)
        images = file.create_dataset(
            "images", (count, *shape), "u1", chunks=(1, *shape), compression="gzip", compression_opts=1
        )
        for number in range(count):
            images[number] = generator.integers(0, 32, shape, numpy.uint8)
        file["labels"] = generator.integers(0, 10, count)


def write_videos(root: Path, count: int, seconds: int = VIDEO_SECONDS) -> None:
    """H.264 at 1 Mbit/s, with 20 clips to a video. Encoding is slow, so they are copies of two."""
    import av

    generator, names = numpy.random.default_rng(1), random.Random(1)
    originals = []
    for _ in range(2):
        encoded = io.BytesIO()
        scene = generator.integers(0, 256, (144, 176 + 2 * FRAME_RATE * seconds, 3), numpy.uint8)
        with av.open(encoded, "w", "mp4") as video:
            stream = video.add_stream(
                "libx264", FRAME_RATE, {"preset": "ultrafast", "g": str(KEYFRAME_INTERVAL)}
            )
            stream.width, stream.height, stream.bit_rate = 176, 144, 1_000_000
            for number in range(FRAME_RATE * seconds):
                grain = generator.integers(0, 32, (144, 176, 3), numpy.uint8)
                picture = scene[:, 2 * number : 2 * number + 176] // 2 + grain
                video.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            video.mux(stream.encode())
        originals.append(encoded.getvalue())
    for number in range(max(2, count // 20)):
        (root / f"{_name(names, number)}.mp4").write_bytes(originals[number % 2])


def write_shards(root: Path, count: int) -> None:
    """Forty tar files of images and their classes."""
    import webdataset

    with webdataset.ShardWriter(f"{root}/train-%06d.tar", maxcount=-(-count // 40), verbose=0) as shards:
        for number, picture in enumerate(_photographs(root, count)):
            shards.write({"__key__": f"{number:08}", "jpg": picture, "cls": number % 10})


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "manifest": write_labelled_images,
    "audio": write_speech,
    "tokens": write_tokens,
    "lmdb": write_lmdb,
    "hdf5": write_hdf5,
    "video": write_videos,
    "shards": write_shards,
    "shuffled-shards": write_shards,
    "lightning": write_image_folder,
    "accelerate": write_image_folder,
}
