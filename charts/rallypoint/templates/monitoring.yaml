{{- $name := include "rallypoint.fullname" . }}
{{- $monitors := .Values.monitoring.podMonitors }}
{{- if $monitors.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) $monitors.labels (include "rallypoint.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "rallypoint.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: operator
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitors.interval }}
      # Its series carry each job's namespace, which must not give way to the operator's own.
      honorLabels: true
{{- $ports := dict "shard" "metrics" }}
{{- if $monitors.sidecars }}
{{- $_ := set $ports "worker" "rp-metrics" }}
{{- end }}
{{- range $component, $port := $ports }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-{{ $component }}s
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (dict) $monitors.labels (include "rallypoint.labels" $ | fromYaml) | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    {{- if $.Values.watchNamespace }}
    matchNames: [{{ $.Values.watchNamespace | quote }}]
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      rallypoint.dev/component: {{ $component }}
  podTargetLabels: [rallypoint.dev/job]
  podMetricsEndpoints:
    - port: {{ $port }}
      interval: {{ $monitors.interval }}
{{- end }}
{{- end }}

{{- if .Values.monitoring.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) .Values.monitoring.rules.labels (include "rallypoint.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "alerts/rules.yaml" | nindent 2 }}
{{- end }}

{{- $dashboards := .Values.monitoring.dashboards }}
{{- if $dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard-{{ base $path | trimPrefix "rallypoint-" | trimSuffix ".json" }}
  namespace: {{ $dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- merge (dict) $dashboards.labels (include "rallypoint.labels" $ | fromYaml) | toYaml | nindent 4 }}
  {{- with $dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ base $path }}: |
    {{- $.Files.Get $path | nindent 4 }}
{{- end }}
{{- end }}
