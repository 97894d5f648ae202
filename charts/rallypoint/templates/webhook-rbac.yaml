{{- if .Values.webhook.enabled }}
{{- $fullname := include "rallypoint.fullname" . }}
{{- $role := ternary "ClusterRole" "Role" (empty .Values.watchNamespace) }}
# What the operator needs for injected workloads.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  name: {{ $fullname }}-injection
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
rules:
  # Each gang's status is kept in a ConfigMap.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  # An owner says how many pods to expect, and when it has finished.
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [get]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ $fullname }}-injection
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $fullname }}-injection}
subjects:
  - {kind: ServiceAccount, name: {{ $fullname }}-operator, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $fullname }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
---
# All that the webhook itself may do: a sidecar that breaks a namespace's limits would get its pod refused.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  name: {{ $fullname }}-webhook
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ $fullname }}-webhook
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $fullname }}-webhook}
subjects:
  - {kind: ServiceAccount, name: {{ $fullname }}-webhook, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
