{{- $selector := include "rallypoint.selectorLabels" . | fromYaml | merge (dict "app.kubernetes.io/component" "operator") }}
{{- $ownNamespace := dict "matchLabels" (dict "kubernetes.io/metadata.name" .Release.Namespace) }}
{{- $operatorPeer := dict "namespaceSelector" $ownNamespace "podSelector" (dict "matchLabels" $selector) }}
{{- $annotations := dict "traffic.sidecar.istio.io/excludeOutboundPorts" "29411" }}
{{- if .Values.monitoring.scrapeAnnotations }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080") }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "rallypoint.fullname" . }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rallypoint.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  replicas: {{ .Values.operator.replicas | default 2 }}
  # Release 0.1.0 knows no Lease, so it must be gone first. Running jobs do not need the operator meanwhile.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (deepCopy $selector) .Values.operator.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (deepCopy .Values.operator.podAnnotations) $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "rallypoint.fullname" . }}-operator
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values.operator $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $selector | nindent 14 }}
      containers:
        - name: operator
          {{- include "rallypoint.container" . | nindent 10 }}
          args:
            - operator
            - "--metrics-host=::"
            - --metrics-port=8080
            - --lease={{ .Release.Namespace }}/{{ include "rallypoint.fullname" . }}-operator
            {{- include "rallypoint.imageFlags" . | nindent 12 }}
            - {{ printf "--metrics-peer=%s" (toJson $operatorPeer) | quote }}
            {{- with .Values.monitoring.prometheus }}
            - {{ printf "--metrics-peer=%s" (toJson .) | quote }}
            {{- end }}
            {{- with .Values.watchNamespace }}
            - --namespace={{ . }}
            {{- end }}
            {{- if .Values.monitoring.scrapeAnnotations }}
            - --scrape-annotations
            {{- end }}
            {{- if .Values.webhook.enabled }}
            - --injection
            {{- end }}
          env:
            # Without it, kopf looks up the user's name, which fails under an assigned UID.
            - name: POD_ID
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{- toYaml .Values.operator.resources | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rallypoint.fullname" . }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rallypoint.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
