"""Only a pool's own Pods get its priority classes, with which they could evict other teams' Pods."""

import copy
import json

import pytest

from harness.programs import wait_until

MEMBER = "--as=member"


def test_a_tenants_user_gets_priority_only_through_the_pools_queue(add_tenant):
    tenant = add_tenant()
    tenant.kubectl("create", "rolebinding", "member", "--clusterrole=edit", "--user=member")

    def create(manifest, *flags):
        return tenant.kubectl("create", MEMBER, "--filename=-", *flags, text=json.dumps(manifest))

    def refuse(cause, *arguments, manifest=None):
        with pytest.raises(RuntimeError, match=cause):
            tenant.kubectl(*arguments, MEMBER, "--dry-run=server", text=manifest and json.dumps(manifest))

    def pod_with(selector):
        wait_until(lambda: tenant.get("pods", f"--selector={selector}")["items"], selector, interval=0.3)
        return tenant.get("pods", f"--selector={selector}")["items"][0]

    tenant.pool("create", "p", "--min=2", "--max=2", "--cpu=10m")
    job = json.loads(
        tenant.pool(
            "submit", "p", "--name=real", "--image", tenant.busybox, "--dry-run", "--", "sleep", "600"
        )
    )
    create(job)
    pods = [pod_with("job-name=real"), pod_with("feedline.io/shape")]

    for pod in pods:
        metadata = {field: pod["metadata"][field] for field in ("labels", "ownerReferences")} | {
            "name": "copy"
        }
        refuse("pool's own Pods", "create", "--filename=-", manifest=pod | {"metadata": metadata})
        name = f"pod/{pod['metadata']['name']}"
        refuse("keeps its owner", "label", name, "feedline.io/pool-")
        refuse(
            "keeps its owner",
            "patch",
            name,
            "--type=merge",
            '--patch={"metadata": {"ownerReferences": null}}',
        )
        tenant.kubectl("label", name, "colour=red", MEMBER)
    refuse(
        "keeps its owner",
        "label",
        f"pod/{pods[0]['metadata']['name']}",
        "batch.kubernetes.io/controller-uid-",
    )

    refuse("can't grow", "patch", "job/real", '--patch={"spec": {"parallelism": 9, "completions": 9}}')
    refuse("can't grow", "label", "job/real", "feedline.io/pool=other", "--overwrite")
    other = copy.deepcopy(job)
    other["metadata"] = {"name": "other", "labels": {"feedline.io/pool": "absent"}}
    started = other | {"spec": other["spec"] | {"suspend": False}}
    refuse("only its warm pool", "create", "--filename=-", manifest=started)
    create(other)
    refuse("only its warm pool", "patch", "job/other", '--patch={"spec": {"suspend": false}}')
    refuse("only its warm pool", "annotate", "job/other", "feedline.io/released=1")
    refuse("can't grow", "label", "job/real", "kueue.x-k8s.io/queue-name=default")

    template = job["spec"]["template"] | {"metadata": {"labels": {"app": "a"}}}
    template["spec"] = template["spec"] | {"restartPolicy": "Always"}
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": template}
    create({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "replicas"}, "spec": spec})
    assert "pool's own Pods" in tenant.await_warning("replicas")
