apiVersion: v1
kind: Pod
metadata:
  name: {{ include "rallypoint.fullname" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rallypoint.labels" . | nindent 4 }}
    sidecar.istio.io/inject: "false"
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- with .Values.imagePullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    # The operator is ready only while it can list DistributedJobs, so this covers the image, the CRD and RBAC.
    - name: test
      {{- include "rallypoint.container" . | nindent 6 }}
      command: [busybox, wget, -q, -T, "20", -O, "-", "http://{{ include "rallypoint.fullname" . }}-operator:8080/readyz"]
      resources:
        requests: {cpu: 10m, memory: 16Mi}
        limits: {memory: 32Mi}
