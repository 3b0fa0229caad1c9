# A ceiling that also holds for pods that skip the queue. Keep its GPUs above the ClusterQueue's.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: ceiling
  namespace: vision
spec:
  hard:
    requests.nvidia.com/gpu: 8
    requests.storage: 1Ti
