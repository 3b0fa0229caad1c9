# What a run gets for the fields that it omits.
apiVersion: v1
kind: ConfigMap
metadata:
  name: trainingrun-defaults
  namespace: vision
data:
  spec: |
    engine: Job
    placement: {queueName: training}
    resources:
      requests: {cpu: 1, memory: 2Gi}
    storage: {uri: "pvc://runs"}
    timeout: 3d
