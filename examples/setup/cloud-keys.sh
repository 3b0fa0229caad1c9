#!/bin/sh
# Prints the Secret `cloud-keys` for the account in cloud.yaml: cloud-keys.sh KUBECONFIG_OF_THE_CLOUD [NAMESPACE]
set -eu
export KUBECONFIG="${1:?give the kubeconfig of the cluster that lends its GPUs}"
namespace="${2:-default}"

cluster() { kubectl config view --minify --flatten --output "jsonpath={.clusters[0].cluster.$1}"; }
url="$(cluster server)/api/v1/namespaces/$namespace/resourcequotas/elastic"
authority=$(cluster certificate-authority-data)
token=$(kubectl create token elastic --namespace "$namespace" --duration 720h)

cat <<END
apiVersion: v1
kind: Secret
metadata: {name: cloud-keys}
data: {CLOUD_CA: "$authority"}
stringData: {CLOUD_QUOTA_URL: "$url", CLOUD_TOKEN: "$token"}
END
