{{- $sidecar := printf "request.userInfo.username == 'system:serviceaccount:%s:slackwater'" .Release.Namespace }}
{{- $lapse := printf "request.userInfo.username == 'system:serviceaccount:%s:slackwater-lapse'" .Release.Namespace }}
{{- /* RBAC cannot confine an account to one node, but a pod's token names the node that it runs on. */}}
{{- $ownNode := "request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])" -}}
# A pod that took slack and was not revocable would never give it back.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slackwater-slack-is-revocable
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
  matchConditions:
    # One that was admitted before the chart came must still be able to finish.
    - name: is-new-or-was-labelled
      expression: oldObject == null || oldObject.metadata.?labels[?'slackwater/revocable'].orValue('') == 'true'
    # An extended resource always has a limit.
    - name: takes-slack
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          dyn(container).?resources.?limits.orValue({}).exists(name,
            name.startsWith('slackwater/') && dyn(container).resources.limits[name] != '0'))
  validations:
    - expression: object.metadata.?labels[?'slackwater/revocable'].orValue('') == 'true'
      message: a pod that asks for slack needs the label slackwater/revocable=true
      reason: Forbidden
    - expression: >-
        oldObject != null
        || (request.namespace != 'kube-system' && !object.spec.?priorityClassName.orValue('').startsWith('system-'))
      message: a pod in kube-system or with a system priority is never revocable, so it cannot ask for slack
      reason: Forbidden
{{ include "slackwater.binding" "slackwater-slack-is-revocable" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slackwater-offers-only
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: is-slackwater
      expression: {{ $sidecar }} || {{ $lapse }}
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
  validations:
    - expression: {{ $lapse }} || {{ $ownNode }} == [object.metadata.name]
      message: slackwater may change only the node that its pod runs on
      reason: Forbidden
    # The right to patch a node's status extends to its labels, and so to its mode.
    - expression: >-
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(key,
          variables.new.metadata[?key] == variables.old.metadata[?key])
        && [variables.new, variables.old].all(node, node.status.all(key,
          key in ['capacity', 'allocatable']
            ? node.status[key].all(name, name.startsWith('slackwater/')
                || variables.new.status[?key][?name] == variables.old.status[?key][?name])
            : variables.new.status[?key] == variables.old.status[?key]))
      message: slackwater may change nothing of a node but its offer
      reason: Forbidden
{{ include "slackwater.binding" "slackwater-offers-only" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slackwater-own-writes
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [leases]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [events, pods/eviction]}
  matchConditions:
    - name: is-slackwater
      expression: {{ $sidecar }}
  variables:
    - {name: versions, expression: "[dyn(object), dyn(oldObject)].filter(it, it != null)"}
  validations:
    - expression: request.kind.kind != 'Lease' || variables.versions.all(it, {{ $ownNode }} == [it.metadata.name])
      message: slackwater may change only the Lease of the node that its pod runs on
      reason: Forbidden
    - expression: >-
        request.kind.kind != 'Event' || variables.versions.all(it,
          it.?source.?component.orValue('') == 'slackwater' && {{ $ownNode }} == [it.source.?host.orValue('')])
      message: slackwater may write only its own Events
      reason: Forbidden
    - expression: >-
        request.kind.kind != 'Eviction'
        || variables.versions.all(it, it.metadata.?labels[?'slackwater/revocable'].hasValue())
      message: slackwater must label its evictions slackwater/revocable, so that their pods are checked
      reason: Forbidden
{{ include "slackwater.binding" "slackwater-own-writes" }}
---
# Admission is shown the Eviction and not the pod, so each pod of the namespace is a parameter.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slackwater-evicts-revocable
spec:
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    # That takes a pass over the namespace, which the label spares a drain and all other evictions.
    objectSelector:
      matchExpressions:
        - {key: slackwater/revocable, operator: Exists}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - name: is-slackwater
      expression: {{ $sidecar }}
    - name: is-its-pod
      expression: params.metadata.name == request.name
  validations:
    - expression: >-
        params.metadata.?labels[?'slackwater/revocable'].orValue('') == 'true'
        && request.namespace != 'kube-system' && !params.spec.?priorityClassName.orValue('').startsWith('system-')
      message: slackwater may evict only revocable pods
      reason: Forbidden
    - expression: {{ $ownNode }} == [params.spec.?nodeName.orValue('')]
      message: slackwater may evict only from the node that its pod runs on
      reason: Forbidden
{{ include "slackwater.binding" "slackwater-evicts-revocable" }}
  paramRef: {selector: {}, parameterNotFoundAction: Deny}
