{{- if and .Values.webhook.enabled .Values.webhook.certManager.enabled }}
{{- $name := printf "%s-webhook" (include "rallypoint.fullname" .) }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" $name }}
# A CA of its own, so that renewing the certificate does not change what the API server must trust.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-root
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  privateKey: {rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
spec:
  ca: {secretName: {{ $name }}-ca}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rallypoint.labels" . | nindent 4 }}
spec:
  secretName: {{ $name }}-cert
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef: {{- toYaml $issuer | nindent 4 }}
{{- end }}
