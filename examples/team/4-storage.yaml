# Code, checkpoints, logs and models. Add a storageClassName if the default class cannot be mounted on several nodes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: runs
  namespace: vision
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 500Gi
