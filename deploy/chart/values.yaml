# The operator's image, built from deploy/Dockerfile. Training pods run the agent from it too.
image:
  repository: trainingrun/operator
  tag: ""  # the chart's appVersion if empty
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A fragment of a TrainingRun's spec that lies under every run, and under each namespace's own defaults.
# A secretName is looked up in the run's namespace.
#   tracking: {uri: "http://mlflow.mlflow.svc:5000"}
#   storage: {uri: "s3://models/runs", secretName: s3-keys}
defaults: {}

# The MLflow servers that runs may name, besides the one in `defaults`. The operator calls no others.
#   - https://dagshub.com
mlflowOrigins: []

# GPU classes to add to the built-in ones, and the class of a run that names none.
gpuClasses: {}
defaultGpuClass: ""

# The namespaces to watch, which must exist. If empty, all of them, with cluster-wide permissions.
namespaces: []

# The clusters that a run may name in `clusterName`. docs/how-to/install.md says how to make the Secret.
#   cloud:
#     secretName: cloud-kubeconfig  # in the operator's namespace, with the key `kubeconfig`
#     namespaces: [vision]          # the namespaces here that may use it; ["*"] for all
#     namespace: guests             # the namespace there; default: the same name as here
remoteClusters: {}

# Where runs may send notifications, by name. See docs/how-to/notifications.md.
#   ml-team:
#     secretName: slack-ml-team  # in the operator's namespace, with the key `url`; or give `url` here
#     format: Slack              # default: JSON
#     namespaces: [vision]       # the namespaces that may use it; default: all
receivers: {}

# Durations such as 90s or 1h30m. An empty one keeps the operator's default, given beside it.
timings:
  pollInterval: ""       # 5s: how often MLflow is read
  backoff: ""            # 10s: the delay before the first retry
  growAfter: ""          # 2m: how long room must last before a run with minNodes grows
  finishGrace: ""        # 5m: how long workers and evaluators may outlast the leader
  silentEngineAfter: ""  # 5m: when a job that nothing answers is reported
  forceDeleteAfter: ""   # never: when a pod that is stuck terminating is deleted by force
  remoteGiveUpAfter: ""  # 5m: how long a deletion waits for another cluster that does not answer
  watchTimeout: ""       # 30s: how often each watch is renewed, which proves that it is alive
  leaseDuration: ""      # 15s: how long after the leader's death another replica takes over

logFormat: json

# See docs/how-to/monitoring.md. `monitor` and `alerts` need the Prometheus operator's CRDs.
monitoring:
  monitor: ""       # ServiceMonitor or PodMonitor
  alerts: false     # a PrometheusRule
  dashboard: false  # a ConfigMap for Grafana's sidecar
  labels: {}        # added to those three

# Turn off if the CRD is installed by other means, or by another release of this chart.
installCrd: true

# One replica works at a time; the others wait for its Lease.
replicas: 2
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}
extraEnv: []
podAnnotations: {}
# Added to the pods' own, which is `restricted` and names no user. Any user but root works.
podSecurityContext: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
runtimeClassName: ""
# Replaces the default, which prefers a different node for each replica.
affinity: {}
