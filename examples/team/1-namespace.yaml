# A team called vision. docs/how-to/teams.md explains each file of this folder.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
  labels:
    pod-security.kubernetes.io/enforce: baseline
