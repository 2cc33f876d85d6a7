# For the administrator: each claim gets a prefix of this bucket, which it reads with its own namespace's keys.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: feedline
provisioner: csi.feedline.io
allowVolumeExpansion: true
parameters:
  source: s3://claims
  csi.storage.k8s.io/provisioner-secret-name: keys
  csi.storage.k8s.io/provisioner-secret-namespace: ${pvc.namespace}
  csi.storage.k8s.io/node-publish-secret-name: keys
  csi.storage.k8s.io/node-publish-secret-namespace: ${pvc.namespace}
# Deleting a namespace also deletes its Secret, which the driver would need to delete the data.
reclaimPolicy: Retain
