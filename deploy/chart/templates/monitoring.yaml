{{- $name := include "trainingrun.name" . }}
{{- $own := include "trainingrun.labels" . | fromYaml }}
{{- $found := merge (dict) .Values.monitoring.labels $own -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name | trunc 55 | trimSuffix "-" }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trainingrun.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A replica whose watches are dead is not ready, and is the one most worth scraping.
  publishNotReadyAddresses: true
  selector: {{- include "trainingrun.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- with .Values.monitoring.monitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ . }}
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $found | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "trainingrun.selector" $ | nindent 6 }}
  {{ eq . "PodMonitor" | ternary "podMetricsEndpoints" "endpoints" }}:
    # Keeps the `namespace` of trainingrun_runs, which is the runs' and not the operator's.
    - {port: http, path: /metrics, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $found | nindent 4 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) $found (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  trainingrun.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
