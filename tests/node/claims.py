"""The manifests of claims and their classes."""

from harness.chart import DRIVER


def claim(name, mode, size="1Gi", **spec):
    spec |= {"accessModes": [mode], "resources": {"requests": {"storage": size}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def claimed(name, **more):
    return {"/data": {"persistentVolumeClaim": {"claimName": name} | more}}


def storage_class(tenant, name, source):
    secret = {"name": "keys", "namespace": "${pvc.namespace}"}
    parameters = {
        f"csi.storage.k8s.io/{use}-secret-{field}": value
        for use in ("provisioner", "node-publish")
        for field, value in secret.items()
    }
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": f"{tenant.name}-{name}"},
        "provisioner": DRIVER,
        "allowVolumeExpansion": True,
        "parameters": parameters | {"source": source, "ttl": "1s"},
    }


def add_claim(tenant, source, name="shared", size="1Gi"):
    """Makes a ReadWriteMany claim of a new class, and returns it as a Pod's volumes."""
    kind = storage_class(tenant, name, source)
    tenant.apply(kind, claim(name, "ReadWriteMany", size, storageClassName=kind["metadata"]["name"]))
    tenant.kubectl("wait", f"pvc/{name}", "--for=jsonpath={.status.phase}=Bound")
    return claimed(name)
