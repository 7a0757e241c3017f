# The sidecar's account, with all that it needs to observe.
apiVersion: v1
kind: Namespace
metadata:
  name: slackwater
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slackwater
  namespace: slackwater
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slackwater-observe
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slackwater-observe
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slackwater-observe}
subjects:
  - {kind: ServiceAccount, name: slackwater, namespace: slackwater}
