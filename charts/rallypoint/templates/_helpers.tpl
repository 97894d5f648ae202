{{- define "rallypoint.fullname" -}}
{{- ternary .Release.Name (printf "%s-rallypoint" .Release.Name) (contains "rallypoint" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "rallypoint.selectorLabels" -}}
app.kubernetes.io/name: rallypoint
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rallypoint.labels" -}}
{{ include "rallypoint.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "rallypoint.image" -}}
{{- $hint := printf "Set image.repository. No image is published: run `docker build -t REGISTRY/rallypoint:%s .` in the repository, push it, and pass --set image.repository=REGISTRY/rallypoint" .Chart.AppVersion -}}
{{- required $hint .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion -}}
{{- end }}

{{/* Not empty on OpenShift. */}}
{{- define "rallypoint.openshift" -}}
{{- $found := .Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
{{- if ternary .Values.openshift $found (kindIs "bool" .Values.openshift) }}true{{ end -}}
{{- end }}

{{/* The control plane of a private GKE cluster reaches only 443 and 10250. On Fargate, 10250 is the kubelet's. */}}
{{- define "rallypoint.webhookPort" -}}
{{- .Values.webhook.port | default (ternary 10250 9443 (contains "-gke" .Capabilities.KubeVersion.Version)) | int -}}
{{- end }}

{{/* The image and the security context of each container that the chart runs. */}}
{{- define "rallypoint.container" -}}
image: {{ include "rallypoint.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  {{- if not (include "rallypoint.openshift" .) }}
  seccompProfile: {type: RuntimeDefault}
  {{- end }}
{{- end }}

{{/* The flags that say what sidecars and shards get. */}}
{{- define "rallypoint.imageFlags" -}}
- --image={{ include "rallypoint.image" . }}
- --image-pull-policy={{ .Values.image.pullPolicy }}
{{- range .Values.imagePullSecrets }}
- --image-pull-secret={{ .name }}
{{- end }}
{{- if include "rallypoint.openshift" . }}
- --openshift
{{- end }}
{{- with .Values.defaults }}
- {{ printf "--defaults=%s" (toJson .) | quote }}
{{- end }}
{{- end }}
