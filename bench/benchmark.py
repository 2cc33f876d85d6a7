"""Compares Feedline with other tools, and prints medians and ratios. docs/benchmarks.md has the method."""

import argparse
import tempfile
from pathlib import Path

import compared_tools
import workloads
from harness.programs import REPOSITORY
from results import Results

WORKLOADS = {
    "vit": workloads.vit,
    "accelerator": workloads.accelerator,
    "images": workloads.images,
    "weights": workloads.weights,
    "scale": workloads.scale,
    "crash": workloads.crash,
    "checkpoint": workloads.checkpoint,
    "small-files": workloads.small_files,
    "dataset": workloads.dataset,
    "prefetch": workloads.prefetch,
    "tensors": workloads.tensors,
    "endpoint": workloads.endpoint,
    "clouds": workloads.clouds,
    "cluster": workloads.cluster,
    "simulation": workloads.simulation,
    "table": workloads.table,
    "do-get": workloads.do_get,
    "large-table": workloads.large_table,
    "volume": workloads.volume,
    "pod": workloads.pod,
    "pool": workloads.pool,
}
COMPARED_TOOLS: list[type[compared_tools.ComparedTool]] = [
    compared_tools.Feedline,
    compared_tools.S5cmd,
    compared_tools.Rclone,
    compared_tools.S3fs,
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS, help="default: all")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peers", default="s5cmd,rclone,s3fs", help="default: %(default)s")
    parser.add_argument(
        "--scratch", type=Path, default=REPOSITORY / "build", help="a folder on the disk to use"
    )
    arguments = parser.parse_args()
    wanted = ["feedline", *(name.strip() for name in arguments.peers.lower().split(",") if name.strip())]
    chosen = [tool_class for tool_class in COMPARED_TOOLS if tool_class.name.lower() in wanted]
    if len(chosen) < len(set(wanted)) or arguments.runs < 1:
        parser.error("--peers takes s5cmd, rclone and s3fs, and --runs a number from 1")

    results = Results()
    for name in arguments.workloads or WORKLOADS:
        print(name, flush=True)
        with tempfile.TemporaryDirectory(dir=arguments.scratch, prefix="bench-") as scratch:
            WORKLOADS[name](workloads.WorkloadContext(Path(scratch), chosen * arguments.runs, results))
    results.print()


if __name__ == "__main__":
    main()
