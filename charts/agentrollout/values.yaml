image:
  # Required. Build it from the project's Dockerfile.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # sha256:... It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Each makes a connection named `default`, open to every namespace and subject.
nats:
  # Required, unless connections.nats is given.
  url: ""
prometheus:
  url: ""

# The connections file of docs/configuration.md. It goes into a ConfigMap, so it takes credentials
# only as files. A path /secrets/NAME/KEY mounts the Secret NAME of the release's namespace.
# A judge for spec.checks:
#   judges:
#     default:
#       url: https://api.openai.com/v1
#       apiKeyFile: /secrets/judge/key
#       models: [judge-large]
#       namespaces: ["*"]
connections: {}

# The namespaces to serve, with a Role in each. Empty: all, with a ClusterRole.
namespaces: []

# How many rollouts may try a candidate at once. 0: no limit.
maxConcurrent: 5
# How long a canary keeps its share once the operator is gone.
lease: 30s
logFormat: json

crd:
  # It is upgraded with the chart, and kept on uninstall.
  install: true

uninstall:
  # How long `helm uninstall` waits for every agent to be back on its own consumer.
  # Helm's own --timeout, 5m by default, must be longer.
  timeout: 4m

operator:
  # One leads, and any others stand by.
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  # For workload identity, such as iam.gke.io/gcp-service-account.
  serviceAccountAnnotations: {}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  env: []
  volumes: []
  volumeMounts: []

router:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  serviceAccountAnnotations: {}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  env: []
  volumes: []
  volumeMounts: []

# A CronJob that runs the chaos drills of docs/chaos.md.
drills:
  enabled: false
  schedule: "0 3 1 * *"
  timeZone: Etc/UTC
  # Each as NAMESPACE/NAME. They run side by side. Empty: all that have spec.drills, in turn.
  rollouts: []
  # By name or number. Empty: all.
  scenarios: []
  failFast: false
  # For one rollout's drills.
  timeout: 120m
  # With no `rollouts`: how many the Job's deadline has time for.
  expectedRollouts: 10
  # Drills on real objects, which must also have the annotation agentrollout.dev/allow-chaos.
  # pod-kill kills a stable pod of each of `rollouts`.
  onProduction: false
  # NAMESPACE/NAME. nats-node-loss deletes one of its pods. It takes exactly one of `rollouts`.
  natsStatefulSet: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  serviceAccountAnnotations: {}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  env: []
  volumes: []
  volumeMounts: []

# The first three need the Prometheus Operator. `labels` are what your Prometheus selects them by.
serviceMonitor:
  # Scrapes the operator and the routers.
  enabled: false
  interval: 30s
  labels: {}
podMonitor:
  # Scrapes agents, on the container port of this name.
  enabled: false
  port: metrics
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# Where you publish docs/runbook.md. Each alert links to a section of it.
runbookUrl: docs/runbook.md

# ConfigMaps for the sidecar of Grafana's chart, which finds them by these labels.
grafana:
  # The Prometheus data source that the alerts query.
  datasourceUid: prometheus
  dashboards:
    enabled: false
    labels: {grafana_dashboard: "1"}
    annotations: {}
  alerts:
    enabled: false
    labels: {grafana_alert: "1"}
    annotations: {}
