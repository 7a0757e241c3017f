{{/* Names are fixed: a node has room for one sidecar, so a cluster has room for one release. */}}

{{/* Helm forgets every value that an upgrade does not repeat, so the live mode is looked up. */}}
{{- define "slackwater.mode" -}}
{{- $live := lookup "apps/v1" "DaemonSet" .Release.Namespace "slackwater" -}}
{{- .Values.mode | default (dig "metadata" "annotations" "slackwater/mode" "observe" $live) -}}
{{- end }}

{{- define "slackwater.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "slackwater.pullSecrets" -}}
imagePullSecrets: [{{ range .Values.image.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
{{- end }}

{{/* An account, with its rules for the cluster and for the release's namespace. */}}
{{- define "slackwater.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .name }}
  namespace: {{ quote .namespace }}
  annotations: {{ toJson (.annotations | default dict) }}
{{- range $kind, $rules := dict "ClusterRole" .cluster "Role" .local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $.name }}
  {{- if eq $kind "Role" }}
  namespace: {{ quote $.namespace }}
  {{- end }}
  annotations: {{ toJson ($.annotations | default dict) }}
rules:
{{- $rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $.name }}
  {{- if eq $kind "Role" }}
  namespace: {{ quote $.namespace }}
  {{- end }}
  annotations: {{ toJson ($.annotations | default dict) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.name }}, namespace: {{ quote $.namespace }}}
{{- end }}
{{- end }}

{{/* A Job that runs `slackwater withdraw`. It needs nothing of the node that it lands on. */}}
{{- define "slackwater.withdrawal" -}}
backoffLimit: 2
activeDeadlineSeconds: 900
template:
  metadata:
    labels: {app.kubernetes.io/name: {{ .name }}}
  spec:
    serviceAccountName: {{ .name }}
    restartPolicy: Never
    {{- include "slackwater.pullSecrets" .top | nindent 4 }}
    nodeSelector: {kubernetes.io/os: linux}
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: CriticalAddonsOnly, operator: Exists}
      # The taint is meant for BestEffort pods, and stays for minutes after a shortage.
      - {key: node.kubernetes.io/memory-pressure, operator: Exists}
    containers:
      - name: withdraw
        {{- include "slackwater.image" .top | nindent 8 }}
        args: {{ concat (list "withdraw" (print "--fleet=" .top.Release.Namespace)) .args | toJson }}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65534
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        resources:
          requests: {cpu: 10m, memory: 32Mi}
          limits: {memory: 256Mi}
{{- end }}

{{/* Ends a ValidatingAdmissionPolicy with its binding. */}}
{{- define "slackwater.binding" -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
