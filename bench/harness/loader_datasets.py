"""Datasets over the files of `loader_data`, as their authors would write them. None knows of Feedline."""

import functools
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy
import torch
from PIL import Image
from torch.utils.data import Dataset

SIDE = 64
WINDOW_TOKENS = 2048
CLIP_FRAMES = 8
CLIPS_PER_VIDEO = 20
SECONDS_BETWEEN_CLIPS = 3

Sample = tuple[torch.Tensor, int]


def load_picture(file: Path | str | IO[bytes]) -> torch.Tensor:
    with Image.open(file) as picture:
        return torch.from_numpy(
            numpy.array(picture.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR))
        )


class LabelledImages(Dataset):  # type: ignore[misc]
    def __init__(self, root: Path) -> None:
        self.root = root
        self.rows = [json.loads(line) for line in (root / "manifest.jsonl").read_text().splitlines()]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Sample:
        picture = load_picture(self.root / self.rows[index]["image"])
        return picture, json.loads((self.root / self.rows[index]["label"]).read_text())["class"]


class Speech(Dataset):  # type: ignore[misc]
    def __init__(self, root: Path) -> None:
        import soundfile

        self.root, self.read = root, soundfile.read
        self.numbers = numpy.loadtxt(root / "transcript.txt", int)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> Sample:
        speaker, chapter, utterance = self.numbers[index]
        path = f"{self.root}/train/{speaker}/{chapter}/{speaker}-{chapter}-{utterance:04}.flac"
        wave = torch.from_numpy(self.read(path, dtype="float32")[0])
        spectrum = torch.stft(wave, 400, 160, window=torch.hann_window(400), return_complex=True)
        return spectrum.abs()[:80, :200], int(speaker)


class TokenWindows(Dataset):  # type: ignore[misc]
    def __init__(self, root: Path) -> None:
        self.files = [numpy.memmap(path, numpy.uint16, "r") for path in sorted(root.glob("*.tokens"))]
        self.per_file = (len(self.files[0]) - 1) // WINDOW_TOKENS

    def __len__(self) -> int:
        return len(self.files) * self.per_file

    def __getitem__(self, index: int) -> Sample:
        file, window = divmod(index, self.per_file)
        tokens = self.files[file][window * WINDOW_TOKENS : (window + 1) * WINDOW_TOKENS + 1]
        return torch.from_numpy(tokens.astype(numpy.int64)), file


class LmdbImages(Dataset):  # type: ignore[misc]
    def __init__(self, root: Path) -> None:
        import lmdb

        self.store: Any = lmdb.open(str(root), readonly=True, lock=False, readahead=False)

    def __len__(self) -> int:
        return int(self.store.stat()["entries"])

    def __getitem__(self, index: int) -> Sample:
        with self.store.begin() as records:
            return load_picture(io.BytesIO(records.get(b"%08d" % index))), index


class Hdf5Images(Dataset):  # type: ignore[misc]
    """Each worker opens the file at its first sample."""

    def __init__(self, root: Path) -> None:
        import h5py

        self.open = functools.partial(h5py.File, root / "train.h5")
        self.file: Any = None
        with self.open() as file:
            self.length = len(file["labels"])

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Sample:
        self.file = self.file or self.open()
        return torch.from_numpy(self.file["images"][index]), int(self.file["labels"][index])


class VideoClips(Dataset):  # type: ignore[misc]
    def __init__(self, root: Path) -> None:
        import av

        self.open = av.open
        self.videos = sorted(root.glob("*.mp4"))

    def __len__(self) -> int:
        return len(self.videos) * CLIPS_PER_VIDEO

    def __getitem__(self, index: int) -> Sample:
        video, clip = divmod(index, CLIPS_PER_VIDEO)
        with self.open(str(self.videos[video])) as container:
            stream = container.streams.video[0]
            container.seek(int(clip * SECONDS_BETWEEN_CLIPS / stream.time_base), stream=stream)
            decoded = container.decode(stream)
            frames = [next(decoded).to_ndarray(format="rgb24") for _ in range(CLIP_FRAMES)]
        return torch.from_numpy(numpy.stack(frames)), video


def image_folder(root: Path) -> Dataset:
    from torchvision.datasets import ImageFolder

    return ImageFolder(root, loader=load_picture)


def shards(root: Path, shuffles: bool = False) -> Dataset:
    import webdataset

    urls = sorted(map(str, root.glob("*.tar")))
    samples = webdataset.WebDataset(urls, shardshuffle=100 if shuffles else False, detshuffle=True, seed=1)
    return samples.map(lambda sample: (load_picture(io.BytesIO(sample["jpg"])), int(sample["cls"])))


DATASETS: dict[str, Callable[[Path], Dataset]] = {
    "manifest": LabelledImages,
    "audio": Speech,
    "tokens": TokenWindows,
    "lmdb": LmdbImages,
    "hdf5": Hdf5Images,
    "video": VideoClips,
    "shards": shards,
    "shuffled-shards": lambda root: shards(root, shuffles=True),
    "lightning": image_folder,
    "accelerate": image_folder,
}
