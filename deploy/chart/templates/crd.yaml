{{- /* Not in crds/, which Helm never upgrades. Kept on uninstall, since deleting it deletes every run. */}}
{{- if .Values.installCrd }}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{ merge (.Files.Get "generated/crd.yaml" | fromYaml) $keep | toYaml }}
{{- end }}
