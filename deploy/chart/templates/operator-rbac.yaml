{{- $rules := .Files.Get "generated/permissions.yaml" | fromYaml -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "trainingrun.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trainingrun.labels" . | nindent 4 }}
{{- include "trainingrun.grant" (dict "root" $ "suffix" "cluster" "rules" $rules.cluster) }}
{{- include "trainingrun.grant" (dict "root" $ "suffix" "lease" "rules" $rules.lease "namespace" .Release.Namespace) }}
{{- range .Values.namespaces | default (list "") }}
{{- include "trainingrun.grant" (dict "root" $ "suffix" "runs" "rules" $rules.namespaced "namespace" .) }}
{{- end }}
