# The kubelet's probes come from the node, which no NetworkPolicy shuts out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: slackwater
  namespace: {{ quote .Release.Namespace }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: slackwater}
  policyTypes: [Ingress]
  {{- with .Values.metrics.from }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: {{ $.Values.metrics.port }}}]
  {{- end }}
{{- if .Values.podMonitor.enabled }}
{{- if not .Values.metrics.from }}
{{- fail "podMonitor.enabled needs metrics.from, or the NetworkPolicy shuts Prometheus out; docs/kubernetes.md has an example" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: slackwater
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: slackwater}
  # The alerts and the dashboard expect the job `slackwater`, and name a node by its instance.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: slackwater
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.alerts.labels }}
spec:
  {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: slackwater-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.dashboard.labels }}
data:
  slackwater.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
