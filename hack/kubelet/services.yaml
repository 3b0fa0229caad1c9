# MLflow and S3 for the test cluster. The addresses are fixed because nodes.sh relays them to the host.
apiVersion: v1
kind: Namespace
metadata: {name: services}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: services}
---
apiVersion: v1
kind: Service
metadata: {name: mlflow, namespace: services}
spec: {clusterIP: 10.96.0.50, selector: {app: mlflow}, ports: [{port: 5000}]}
---
apiVersion: v1
kind: Service
metadata: {name: s3, namespace: services}
spec: {clusterIP: 10.96.0.51, selector: {app: s3}, ports: [{port: 8333}]}
---
apiVersion: v1
kind: Pod
metadata: {name: mlflow, namespace: services, labels: {app: mlflow}}
spec:
  # The Service would otherwise set MLFLOW_PORT to a URL, which the server dies on.
  enableServiceLinks: false
  priorityClassName: system-cluster-critical
  containers:
    - name: mlflow
      image: trainingrun/trainer
      command:
        - mlflow
        - server
        - --host=0.0.0.0
        - --workers=1
        - --allowed-hosts=mlflow.services.svc:5000,127.0.0.1:*
        - --backend-store-uri=sqlite:////data/mlflow.db
        - --artifacts-destination=/data/artifacts
      env: [{name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}]
      # A request is also a share of the CPU: busy trainers must not starve what they all wait for.
      resources: {requests: {cpu: 200m}}
      volumeMounts: [{name: data, mountPath: /data}]
      startupProbe: {httpGet: {path: /health, port: 5000}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 300}
  volumes: [{name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Pod
metadata: {name: s3, namespace: services, labels: {app: s3}}
spec:
  enableServiceLinks: false
  priorityClassName: system-cluster-critical
  containers:
    - name: seaweedfs
      image: trainingrun/trainer
      command:
        - /opt/tools/bin/weed
        - server
        - -dir=/data
        - -ip=127.0.0.1
        - -s3
        - -s3.ip.bind=0.0.0.0
        - -master.telemetry=false
        - -master.volumeSizeLimitMB=64
        - -volume.max=50
      envFrom: [{secretRef: {name: trainingrun-s3}}]
      resources: {requests: {cpu: 100m}}
      volumeMounts: [{name: data, mountPath: /data}]
      startupProbe: {tcpSocket: {port: 8333}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 300}
  volumes: [{name: data, emptyDir: {}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: trainingrun-defaults, namespace: default}
data:
  spec: |
    tracking: {uri: "http://mlflow.services.svc:5000"}
    storage: {uri: "s3://trainingrun/runs", endpoint: "http://s3.services.svc:8333", secretName: trainingrun-s3}
