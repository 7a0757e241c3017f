{{- $policy := .Values.policy }}
{{- if kindIs "invalid" $policy }}
{{- $policy = dig "data" "config.toml" "" (lookup "v1" "ConfigMap" .Release.Namespace "slackwater-policy") }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: slackwater-policy
  namespace: {{ quote .Release.Namespace }}
data:
  config.toml: {{ toJson $policy }}
