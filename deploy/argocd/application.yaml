# Trains whatever TrainingRuns a Git folder holds. Set repoURL, path and the namespace.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: training
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/ml/training.git
    targetRevision: main
    path: runs
  destination:
    server: https://kubernetes.default.svc
    namespace: training
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      - CreateNamespace=true
      # The CRD comes with the operator, which another Application may still be installing.
      - SkipDryRunOnMissingResource=true
