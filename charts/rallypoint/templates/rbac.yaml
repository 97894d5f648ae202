{{- $name := printf "%s-operator" (include "rallypoint.fullname" .) }}
{{- $role := ternary "ClusterRole" "Role" (empty .Values.watchNamespace) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}
metadata:
  name: {{ $name }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
rules:
  # Delete is for ttlSecondsAfterFinished.
  - {apiGroups: [rallypoint.dev], resources: [distributedjobs], verbs: [get, list, watch, delete]}
  - {apiGroups: [rallypoint.dev], resources: [distributedjobs/status], verbs: [update]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, delete]}
  # Create is for a dry run of a shard. Patch lifts Kueue's gate from a shard, and ends a failed job's workers without
  # deleting their logs.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch]}
  # A pod that is given our pull secrets would lose those of its ServiceAccount, so the operator copies their names.
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
  # Shards and sidecars get the limits that a namespace demands.
  - {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list]}
  # The operator writes each job's password once, and can read no Secret.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  # Only Events say why a Job or a StatefulSet cannot create its pods.
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ $name }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-lease}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.crd.install }}
{{- range $level, $verbs := dict "view" (list "get" "list" "watch") "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
---
# Whoever has Kubernetes' {{ $level }} role for a namespace has it for its DistributedJobs too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "rallypoint.fullname" $ }}-{{ $level }}
  labels:
    {{- include "rallypoint.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $level }}: "true"
rules:
  - {apiGroups: [rallypoint.dev], resources: [distributedjobs], verbs: {{ toJson $verbs }}}
{{- end }}
{{- end }}
