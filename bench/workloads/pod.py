"""The time to a Pod's first output, on the Kubernetes node on which this runs."""

import gzip
import io
import random
import shutil
import tarfile
import time
import uuid
from pathlib import Path

from harness.node import NODE_REQUIREMENTS, Node, Pod, is_node
from harness.registry import Layer, digest_of, tar_entry
from results import check_equal, timed
from workloads.context import MAX_MEMORY_MIB, WorkloadContext, sync_and_pause

FIRST_OUTPUT = "Pod, first output (s)"
PRELOAD = "Pod, preload of its image (s)"
MEMORY = "Pod, peak memory of the preload (MiB)"
PULL, BUSYBOX = "a pull", "busybox"

LAYERS = 4
FILES = 100_000
GZIP_BYTES = 2_000_000_000
LARGE_FILES = 40


def _compressible(generator: random.Random, size: int) -> bytes:
    return b"".join(generator.randbytes(256) + bytes(256) for _ in range(size // 512))


def write_layers(folder: Path) -> list[Layer]:
    """Layers like those of a framework's image: a few large libraries hold half of the bytes.

    gzip compresses all files to half their size.
    """
    generator = random.Random(4)
    layers = []
    for number in range(LAYERS):
        tar, blob = folder / "layer.tar", folder / f"{number}.tar.gz"
        with tarfile.TarFile(tar, "w") as out:
            for index in range(FILES // LAYERS):
                is_large = index < LARGE_FILES // LAYERS
                size = GZIP_BYTES // LARGE_FILES if is_large else generator.randrange(2 * GZIP_BYTES // FILES)
                info, data = tar_entry(
                    f"opt/{number}/package-{index // 50}/{index}", _compressible(generator, size)
                )
                out.addfile(info, io.BytesIO(data))
        with tar.open("rb") as plain, gzip.open(blob, "wb", 1) as packed:
            shutil.copyfileobj(plain, packed, 1 << 20)
        layers.append(Layer(blob, digest_of(tar)))
        tar.unlink()
    return layers


def push_large_image(node: Node, scratch: Path) -> str:
    name = f"large-{uuid.uuid4().hex[:8]}:1"
    node.registry.push(name, [*node.registry.layers_of("busybox:1"), *write_layers(scratch)])
    return name


def pod(context: WorkloadContext) -> None:
    if not is_node():
        print(f"  left out: it needs {NODE_REQUIREMENTS}")
        return
    node, results = Node(), context.results
    name = push_large_image(node, context.scratch)
    outputs = set()

    def measure(label: str, image: str) -> None:
        sync_and_pause()
        start = time.time()
        started = Pod(node.reference(image), "echo up; cat /opt/*/package-7/377 2>/dev/null | md5sum")
        results.add(FIRST_OUTPUT, label, started.first_output_time() - start)
        outputs.add((image, started.output()))
        started.delete()

    Pod(node.reference("busybox:1"), "echo pulled").output()
    for _ in range(context.runs):
        measure(PULL, name)
        node.remove_image(name)
        node.daemon.run("restart")
        results.add(
            PRELOAD, "Feedline", timed(lambda: node.daemon.run("image", "preload", node.reference(name)))[0]
        )
        results.add(MEMORY, "Feedline", node.daemon.peak_memory_mib())
        # Measure several times, since a start takes under a second and its steps wait for timers.
        for _ in range(3):
            measure("Feedline", name)
            node.remove_image(name)
            measure(BUSYBOX, "busybox:1")
        node.daemon.run("image", "remove", node.reference(name))
    check_equal(len(outputs), 2, "Feedline")
    results.add_target(
        "Pod, against a pull", results.ratio((FIRST_OUTPUT, PULL), (FIRST_OUTPUT, "Feedline")), at_least=29
    )
    results.add_target("Pod, time against busybox", results.ratio_to(FIRST_OUTPUT, BUSYBOX), at_most=1.3)
    results.add_target(MEMORY, results.maximum(MEMORY), at_most=MAX_MEMORY_MIB)
