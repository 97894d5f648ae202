{{- if .Values.webhook.enabled }}
{{- $name := printf "%s-webhook" (include "rallypoint.fullname" .) }}
{{- $namespace := .Release.Namespace }}
{{- $component := dict "app.kubernetes.io/component" "webhook" }}
{{- $selector := include "rallypoint.selectorLabels" . | fromYaml | merge (deepCopy $component) }}
{{- $labels := include "rallypoint.labels" . | fromYaml | merge (deepCopy $component) }}
{{- $annotations := deepCopy .Values.webhook.podAnnotations }}
{{- if .Values.monitoring.scrapeAnnotations }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080") }}
{{- end }}
{{- $managed := .Values.webhook.certManager.enabled }}
{{- $secret := printf "%s-%s" $name (ternary "cert" "tls" $managed) }}
{{- $tls := dict }}
{{- if not $managed }}
{{- /* The certificate that the cluster already has, so that an upgrade changes nothing. */}}
{{- $tls = (lookup "v1" "Secret" $namespace $secret).data }}
{{- if not $tls }}
{{- $ca := genCA $name 3650 }}
{{- $cert := genSignedCert $name nil (list (printf "%s.%s.svc" $name $namespace)) 3650 $ca }}
{{- $tls = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
{{- end }}
{{- /* A new CA replaces the pods. The kubelet would take a minute to bring them its certificate. */}}
{{- $_ := set $annotations "checksum/ca" (sha256sum (get $tls "ca.crt")) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ quote $namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
type: kubernetes.io/tls
data: {{- toYaml $tls | nindent 2 }}
{{- end }}
{{- /*
Webhooks run in the order of these names. The first comes before Istio's, which must find the ports that ours excludes.
The second takes the pods that a webhook in between has labelled.
*/}}
{{- range $prefix := list "a-" "" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $prefix }}{{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
  {{- if $managed }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: inject.rallypoint.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # Half a job on each store would hang. The API server sends no other pod here, so none is held up.
    failurePolicy: Fail
    objectSelector:
      matchLabels: {rallypoint.dev/inject: "true"}
      {{- if not $prefix }}
      matchExpressions: [{key: rallypoint.dev/gang, operator: DoesNotExist}]
      {{- end }}
    {{- with $.Values.watchNamespace }}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
    {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    timeoutSeconds: 10
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ quote $namespace }}, path: /mutate, port: 443}
      {{- if not $managed }}
      caBundle: {{ get $tls "ca.crt" }}
      {{- end }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
  {{- if $managed }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: advise.rallypoint.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # It only warns, so no job needs it.
    failurePolicy: Ignore
    {{- with .Values.watchNamespace }}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
    {{- end }}
    rules:
      - {apiGroups: [rallypoint.dev], apiVersions: [v1alpha1], resources: [distributedjobs], operations: [CREATE]}
    timeoutSeconds: 2
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ quote $namespace }}, path: /advise, port: 443}
      {{- if not $managed }}
      caBundle: {{ get $tls "ca.crt" }}
      {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (deepCopy $selector) .Values.webhook.podLabels | toYaml | nindent 8 }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      # The API server fills in this old alias. Unless Helm owns it, a rollback leaves it naming a deleted account.
      serviceAccount: {{ $name }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values.webhook $field }}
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
        - name: webhook
          {{- include "rallypoint.container" . | nindent 10 }}
          args:
            - webhook
            - --listen=[::]:{{ include "rallypoint.webhookPort" . }}
            - --read-limits
            - --cert-file=/tls/tls.crt
            - --key-file=/tls/tls.key
            - --metrics-port=8080
            {{- include "rallypoint.imageFlags" . | nindent 12 }}
          ports:
            - {name: https, containerPort: {{ include "rallypoint.webhookPort" . }}}
            - {name: metrics, containerPort: 8080}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
          lifecycle:
            # The API server sends requests here until it has seen the endpoint go.
            preStop:
              exec: {command: [sleep, "5"]}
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
          resources: {{- toYaml .Values.webhook.resources | nindent 12 }}
      volumes:
        - name: tls
          secret: {secretName: {{ $secret }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
