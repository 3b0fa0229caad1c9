# For train-here-serve-there: room for two trials of two pods each.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: team
spec:
  hard: {requests.cpu: "5", limits.memory: 10Gi}
