{{- /* Only a new value replaces the live policy. `--reuse-values` repeats the old one, which would undo an edit. */}}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace "slackwater-policy" }}
{{- $policy := dig "data" "config.toml" "" $live }}
{{- $given := dig "metadata" "annotations" "slackwater/given" "" $live }}
{{- if and (kindIs "string" .Values.policy) (ne $given (toString .Values.policy | sha256sum)) }}
{{- $policy = .Values.policy }}
{{- $given = sha256sum $policy }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: slackwater-policy
  namespace: {{ quote .Release.Namespace }}
  annotations: {slackwater/given: {{ quote $given }}}
data:
  config.toml: {{ toJson $policy }}
