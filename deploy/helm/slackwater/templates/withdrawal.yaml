{{- $local := `
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, delete]}
` }}
{{- $cluster := `
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
` }}
{{- include "slackwater.account" (dict "name" "slackwater-lapse" "namespace" .Release.Namespace "cluster" $cluster "local" $local) }}
---
# Takes back the offer of a node whose sidecar and janitor have both gone.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: slackwater-lapse
  namespace: {{ quote .Release.Namespace }}
spec:
  schedule: {{ quote .Values.lapse.schedule }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 0
  jobTemplate:
    spec:
      {{- include "slackwater.withdrawal" (dict "top" . "name" "slackwater-lapse" "args" list) | nindent 6 }}
---
{{- /* Helm removes the sidecars' rights along with their pods, so they cannot clean up for themselves. */}}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $local = print $local `- {apiGroups: [""], resources: [configmaps], resourceNames: [slackwater-pause], verbs: [delete]}` }}
{{- $cluster = print $cluster `- {apiGroups: [""], resources: [nodes], verbs: [list]}` }}
{{ include "slackwater.account" (dict "name" "slackwater-uninstall" "namespace" .Release.Namespace "cluster" $cluster "local" $local "annotations" $hook) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: slackwater-uninstall
  namespace: {{ quote .Release.Namespace }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  {{- include "slackwater.withdrawal" (dict "top" . "name" "slackwater-uninstall" "args" (list "--all")) | nindent 2 }}
