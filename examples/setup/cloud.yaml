# For elastic-compute, on the other cluster: a quota of no GPUs, an account that may change that quota and
# nothing else, and a pod that ends each grant on time.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: elastic
spec:
  hard: {requests.nvidia.com/gpu: "0"}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: elastic
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: elastic
rules:
  - {apiGroups: [""], resources: [resourcequotas], resourceNames: [elastic], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: elastic
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: elastic}
subjects: [{kind: ServiceAccount, name: elastic}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: expire-grants
spec:
  selector:
    matchLabels: {app: expire-grants}
  template:
    metadata:
      labels: {app: expire-grants}
    spec:
      containers:
        - name: expire
          image: trainingrun/trainer
          imagePullPolicy: IfNotPresent
          command: [python, -m, elastic.capacity, expire]
          envFrom: [{secretRef: {name: cloud-keys}}]
