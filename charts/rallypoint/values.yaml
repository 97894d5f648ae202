# No image is published. Build one from the Dockerfile and push it where your nodes can pull it:
#   docker build -t REGISTRY/rallypoint:VERSION . && docker push REGISTRY/rallypoint:VERSION
image:
  repository: ""  # required, such as registry.example.com/rallypoint
  tag: ""  # defaults to the chart's version
  pullPolicy: IfNotPresent
# Used by the operator, and added to shard and worker pods. A Secret of that name must exist in each job's namespace.
imagePullSecrets: []  # - name: registry-credentials

# The one namespace to serve, with a Role there in place of a ClusterRole. Empty serves all namespaces.
watchNamespace: ""

# Leaves fsGroup and seccomp profiles for OpenShift to assign. By default, true where the cluster has OpenShift's API.
openshift: null

crd:
  # Turn this off for every release but one, if several serve different namespaces. Uninstalling never deletes the CRD.
  install: true

# What shards and sidecars get where a job does not say. Each field is replaced as a whole by the job's own.
defaults: {}
#  store:
#    resources: {requests: {cpu: 500m, memory: 512Mi}}
#    nodeSelector: {pool: system}
#    tolerations: [{key: pool, operator: Exists}]
#    affinity: {}
#    priorityClassName: training  # where the workers have none
#    disruptionBudget: true
#  sidecar:
#    resources: {requests: {cpu: 50m, memory: 64Mi}}

operator:
  replicas: 2  # one acts, and the other stands by
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podLabels: {}
  podAnnotations: {}

# Injects pods that have the label rallypoint.dev/inject: "true". See docs/injection.md.
webhook:
  enabled: true
  replicas: 2
  port: null  # of its pods; by default 10250 on GKE, and 9443 elsewhere
  certManager:
    # Otherwise the chart makes a certificate once and looks it up on upgrades, which `helm template` cannot.
    enabled: false
    issuerRef: {}  # such as {kind: ClusterIssuer, name: internal-ca}; by default, a CA of its own
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 256Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podLabels: {}
  podAnnotations: {}

monitoring:
  # Adds prometheus.io/scrape and prometheus.io/port to the operator's and the shards' pods.
  scrapeAnnotations: false
  # The pods that a store's NetworkPolicy lets reach the shards' metrics port, beside the operator.
  prometheus:
    namespaceSelector: {}
    podSelector:
      matchLabels: {app.kubernetes.io/name: prometheus}
  podMonitors:
    enabled: false
    labels: {}
    interval: 30s
    sidecars: false  # also scrape every worker pod's sidecar
  rules:
    enabled: false
    labels: {}
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}
    namespace: ""
