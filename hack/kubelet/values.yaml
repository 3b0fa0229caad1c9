# The chart's values on the test cluster. The timings are those of tests/harness/cluster.py.
mlflowOrigins: ["http://mlflow.services.svc:5000"]
timings: {backoff: 1s, pollInterval: 1s, growAfter: 3s, finishGrace: 40s, silentEngineAfter: 45s}
priorityClassName: system-cluster-critical
# As on OpenShift: a user that the image does not know.
podSecurityContext: {runAsUser: 1000680000, runAsGroup: 0}
