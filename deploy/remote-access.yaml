# All that another cluster's operator needs here. Apply it in the namespace that receives its runs:
#   kubectl -n NAMESPACE apply -f deploy/remote-access.yaml
apiVersion: v1
kind: ServiceAccount
metadata: {name: trainingrun-remote}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: trainingrun-remote}
rules:
  - apiGroups: [trainingrun.dev]
    resources: [trainingruns]
    verbs: [get, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: trainingrun-remote}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: trainingrun-remote}
subjects: [{kind: ServiceAccount, name: trainingrun-remote}]
---
# Kubernetes fills in `token` and `ca.crt`. The token lasts until this Secret is deleted.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: trainingrun-remote
  annotations: {kubernetes.io/service-account.name: trainingrun-remote}
