"""The whole Hub as a Pod's volume, and as a pool's source."""

import hashlib

from harness.chart import inline_volume
from harness.hub import TOKEN, Hub, Repository
from support import MIB, random_bytes

FILES = {
    "config.json": b"{}",
    "model.safetensors": random_bytes(3 * MIB),
    "unused.onnx": random_bytes(MIB, 1),
}
LOAD = (
    "cd $HF_HUB_CACHE/models--local--model; cd snapshots/$(cat refs/main); touch $HF_HUB_CACHE/a.lock;"
    "cat config.json model.safetensors | md5sum"
)
LOADED = hashlib.md5(FILES["config.json"] + FILES["model.safetensors"]).hexdigest()


def test_a_pool_warms_the_model_that_an_earlier_pod_has_loaded(chart, add_tenant):
    tenant = add_tenant()
    with Hub(chart.address) as hub:
        hub.repositories["local/model"] = Repository({"main": FILES}, gated=True)
        tenant.add_secret("allowed", {"HF_ENDPOINT": hub.endpoint, "HF_TOKEN": TOKEN})
        tenant.add_secret("nobody", {"HF_ENDPOINT": hub.endpoint})
        volumes = {"/hub": inline_volume("hf://", "allowed"), "/other": inline_volume("hf://", "nobody")}
        pod = tenant.start(
            f"HF_HUB_CACHE=/hub; {LOAD}; test -e /other/models--local--model || echo no", volumes
        )
        assert pod.output().split() == [LOADED, "-", "no"]
        pod.delete()
        assert " MiB" in chart.daemon(hub.environment).run("evict", "hf://")

        hub.sent_bytes = 0
        tenant.pool("create", "models", "--min=1", "--max=1", "--source=hf://", "--secret=allowed")
        tenant.await_pool("models", warm=1)
        assert hub.sent_bytes == 3 * MIB + 2
        tenant.pool("submit", "models", "--image", tenant.busybox, "--", "sh", "-ec", LOAD)
        assert tenant.pool("logs", "models", "--follow").split() == [LOADED, "-"]
        assert hub.sent_bytes == 3 * MIB + 2
