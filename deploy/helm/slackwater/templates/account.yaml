{{- /* A label can make any node enforce, so the rights do not depend on the mode. admission.yaml narrows them. */ -}}
{{- $cluster := `
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
` }}
{{- $local := `
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch, delete]}
` }}
{{- include "slackwater.account" (dict "name" "slackwater" "namespace" .Release.Namespace "cluster" $cluster "local" $local) }}
