{{- define "trainingrun.name" -}}
{{ if contains "trainingrun" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-trainingrun{{ end }}
{{- end }}

{{- define "trainingrun.selector" -}}
app.kubernetes.io/name: trainingrun
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "trainingrun.labels" -}}
{{ include "trainingrun.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* A role and its binding to the operator. With no namespace they are cluster-wide. */}}
{{- define "trainingrun.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $name := printf "%s-%s" (include "trainingrun.name" .root) .suffix }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "trainingrun.labels" .root | nindent 4 }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "trainingrun.labels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "trainingrun.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
