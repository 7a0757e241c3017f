# The further rights that `--enforce` needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slackwater-enforce
rules:
  # A pod's label is read again just before it is evicted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Repeats are counted in the first Event.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # The slack is watched on the node, since a kubelet can reset it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slackwater-enforce
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slackwater-enforce}
subjects:
  - {kind: ServiceAccount, name: slackwater, namespace: slackwater}
---
# RBAC cannot confine an account to one node, but a pod's token names the node that it runs on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slackwater-own-node
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes/status]
  matchConditions:
    - name: is-slackwater
      expression: request.userInfo.username == 'system:serviceaccount:slackwater:slackwater'
  validations:
    - expression: >-
        request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
        == [object.metadata.name]
      message: slackwater may change only the node that its pod runs on
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: slackwater-own-node
spec:
  policyName: slackwater-own-node
  validationActions: [Deny]
