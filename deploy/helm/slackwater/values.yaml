image:
  repository: slackwater
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

# observe, measure or enforce, for nodes without the label slackwater/mode.
# Unset, an upgrade keeps the mode in force, and a new install observes.
mode: null

# The config, as TOML: --set-file policy=FILE. Empty means the preset `default`.
# Unset or unchanged, an upgrade keeps what the ConfigMap slackwater-policy holds.
policy: null

# Further flags of `slackwater run`, and mounts for the files that a policy names.
extraArgs: []
extraVolumes: []
extraVolumeMounts: []

nodeSelector: {}
tolerations:
  - operator: Exists
# No CPU limit: a throttled sidecar would be late just when the node is busy.
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 256Mi}

metrics:
  port: 9747
  # Who may reach the port, as a NetworkPolicy's peers. It shows every pod's name and signals.
  from: []

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}

# A ConfigMap, for a Grafana that loads dashboards by label.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

lapse:
  # When to look for offers whose Lease has run out.
  schedule: "*/2 * * * *"
