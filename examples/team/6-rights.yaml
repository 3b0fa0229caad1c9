# For the team's scripts and pipelines.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ci
  namespace: vision
---
# The chart adds TrainingRuns and TrainingSchedules to the built-in role `edit`.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: members
  namespace: vision
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: vision}
  - {kind: ServiceAccount, name: ci, namespace: vision}
---
# Members may see their queue and what waits in it, but not change either.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: queue-reader
  namespace: vision
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, workloads]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: queue-readers
  namespace: vision
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: queue-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: vision}
  - {kind: ServiceAccount, name: ci, namespace: vision}
