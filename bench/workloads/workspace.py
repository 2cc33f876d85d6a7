"""The ways in which checkpointing and data tools use a writable mount."""

import os
import random
import string
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compared_tools import ComparedTool, Feedline, S5cmd
from harness.data import MIB
from harness.programs import wait_until
from results import check_equal, timed
from workloads.context import LOCAL, MAX_MEMORY_MIB, WorkloadContext, sync_and_pause
from workloads.writes import PIECE_BYTES, SOURCE, wait_for_uploads, writable_tool

MIXED = "Files with mixed names, until they are in the bucket (files/s)"
FIRST_PART = "A checkpoint's first part reaches the bucket, {} (s)"
LARGE = "Checkpoint, {}, {} (s)"
LARGE_MEMORY = "Checkpoint of four times the cache, peak memory (MiB)"
SAVE = "A save of eight shards, {} (s)"
READ = "A cached file on a writable mount, {} (GB/s)"

READ_ROUNDS = 5
FILES = 5000
FILES_PER_FOLDER = 50
PIECE = random.Random(1).randbytes(PIECE_BYTES)


def mixed_files(context: WorkloadContext) -> None:
    results = context.results
    files = _mixed_tree(context.scaled(FILES))

    def save_and_sync(tool: ComparedTool) -> None:
        _write_tree(tool.folder, files)
        wait_for_uploads(tool, {name: len(data) for name, data in files.items()})

    def time_first_part(tool: ComparedTool) -> float:
        with ThreadPoolExecutor(1) as pool:
            saving = pool.submit(_save, tool.folder / "checkpoint.pt", 16)
            seconds, _ = timed(lambda: wait_until(lambda: tool.bucket.counts().open_uploads > 0, "a part"))
            saving.result()
        tool.sync()
        return seconds

    for tool_class in context.turns(Feedline, S5cmd):
        with writable_tool(context, tool_class, write_back=True) as tool:
            seconds, _ = timed(lambda: save_and_sync(tool))
            for name in list(files)[::50]:
                check_equal(tool.bucket.get(f"{SOURCE}/{name}"), files[name], tool_class.name)
            results.add(MIXED, tool_class.name, len(files) / seconds)
    for tool_class in context.turns(Feedline):
        for case, before in (("after the files", files), ("alone", {})):
            with writable_tool(context, tool_class, write_back=True) as tool:
                _write_tree(tool.folder, before)
                results.add(FIRST_PART.format(case), tool_class.name, time_first_part(tool))
    results.add_target(
        "Mixed names, against a local write and s5cmd", results.ratio_to(MIXED, "s5cmd"), at_least=1
    )
    results.add_target(
        FIRST_PART.format("after the files"), results.median(FIRST_PART.format("after the files")), at_most=1
    )


def large_checkpoint(context: WorkloadContext) -> None:
    results = context.results
    pieces = context.scaled(128)
    cases = {"four times the cache": {"cache_size": str(pieces * PIECE_BYTES // 4)}, "in the cache": {}}

    def save_and_sync(tool: ComparedTool) -> None:
        _save(tool.folder / "checkpoint.pt", pieces)
        tool.sync()

    for mode in ("--read-write", "--write-back"):
        for turn, tool_class in enumerate(context.turns(Feedline)):
            # Each case goes first in every other turn, since fresh pages are slow in a virtual machine.
            for case, settings in sorted(cases.items(), reverse=turn % 2 == 1):
                with writable_tool(
                    context, tool_class, write_back=mode == "--write-back", **settings
                ) as tool:
                    results.add(
                        LARGE.format(mode, case), tool_class.name, timed(lambda: save_and_sync(tool))[0]
                    )
                    _check_saved(tool, "checkpoint.pt", pieces)
                    if settings and isinstance(tool, Feedline):
                        results.add(LARGE_MEMORY, tool_class.name, tool.daemon.peak_memory_mib())
        fitting, large = ((LARGE.format(mode, case), "Feedline") for case in reversed(cases))
        results.add_target(
            f"Four times the cache, {mode}, speed against one that fits",
            results.ratio(fitting, large),
            at_least=0.9,
        )
    results.add_target(LARGE_MEMORY, results.maximum(LARGE_MEMORY), at_most=MAX_MEMORY_MIB)


def renamed_checkpoint(context: WorkloadContext) -> None:
    results = context.results
    pieces = context.scaled(8)
    cases = {
        "with no rename": "step-1",
        "renamed from step-1.tmp": "step-1.tmp",
        "renamed from staging": "staging",
    }

    def save_and_sync(tool: ComparedTool, name: str) -> None:
        (tool.folder / name).mkdir()
        for shard in range(8):
            _save(tool.folder / name / f"shard-{shard}", pieces)
        (tool.folder / name / "_METADATA").write_text("{}")
        (tool.folder / name).rename(tool.folder / "step-1")
        tool.sync()

    for tool_class in context.turns(Feedline):
        for case, name in cases.items():
            with writable_tool(context, tool_class, write_back=True) as tool:
                results.add(SAVE.format(case), tool_class.name, timed(lambda: save_and_sync(tool, name))[0])  # noqa: B023
                _check_saved(tool, "step-1/shard-7", pieces)
    plain, *renamed = cases
    for case in renamed:
        ratio = results.ratio((SAVE.format(case), "Feedline"), (SAVE.format(plain), "Feedline"))
        results.add_target(f"A save {case}, time against none", ratio, at_most=1.2)


def writable_reads(context: WorkloadContext) -> None:
    results = context.results
    pieces = context.scaled(64)
    local = context.scratch / "weights"
    _save(local, pieces)
    buffer = bytearray(MIB)

    def read(path: Path) -> None:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    def drop_pages(paths: list[Path]) -> None:
        for path in paths:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    for tool_class in context.turns(Feedline):
        with writable_tool(context, tool_class, write_back=True) as tool:
            _save(tool.folder / "weights", pieces)
            tool.sync()
            check_equal(
                zlib.crc32((tool.folder / "weights").read_bytes()), zlib.crc32(local.read_bytes()), tool.name
            )
            sync_and_pause()
            cached = [path for path in tool.scratch.glob("home/cache/data*/*/*") if path.is_file()]
            paths = {tool_class.name: tool.folder / "weights", LOCAL: local}
            # The two take turns, and each fills the pages that the other has just freed.
            for label, path in list(paths.items()) * READ_ROUNDS:
                drop_pages([*paths.values(), *cached])
                for case in ("from the disk", "from memory"):
                    seconds, _ = timed(lambda: read(path))  # noqa: B023
                    results.add(READ.format(case), label, pieces * PIECE_BYTES / 1e9 / seconds)
    for case in ("from the disk", "from memory"):
        results.add_target(
            f"A writable mount's reads {case}, against local",
            results.ratio_to(READ.format(case), LOCAL),
            at_least=0.9,
        )


def _mixed_tree(count: int) -> dict[str, bytes]:
    """Samples with labels beside them, under names that have nothing in common."""
    generator = random.Random(1)

    def word() -> str:
        return "".join(generator.choices(string.ascii_lowercase, k=generator.randint(5, 12)))

    files: dict[str, bytes] = {}
    while len(files) < count:
        folder = word()
        for _ in range(FILES_PER_FOLDER // 2):
            stem = f"{folder}/{word()}"
            files[f"{stem}.jpg"] = generator.randbytes(generator.randint(20_000, 80_000))
            files[f"{stem}.json"] = generator.randbytes(generator.randint(100, 2000))
    return files


def _write_tree(root: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        if not (root / name).parent.exists():
            (root / name).parent.mkdir()
        (root / name).write_bytes(data)


def _save(path: Path, pieces: int) -> None:
    with path.open("wb") as file:
        for _ in range(pieces):
            file.write(PIECE)


def _check_saved(tool: ComparedTool, name: str, pieces: int) -> None:
    tool.bucket.set_network("0ms", "100GB")
    with tool.bucket.stream(f"{SOURCE}/{name}") as body:
        check_equal(
            [body.read(PIECE_BYTES) == PIECE for _ in range(pieces + 1)], [True] * pieces + [False], tool.name
        )
