{{- $mode := include "slackwater.mode" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: slackwater
  namespace: {{ quote .Release.Namespace }}
  annotations: {slackwater/mode: {{ quote $mode }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: slackwater}
  # No surge: two sidecars cannot share a node's journal.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: slackwater}
      annotations: {kubectl.kubernetes.io/default-container: slackwater}
    spec:
      serviceAccountName: slackwater
      {{- include "slackwater.pullSecrets" . | nindent 6 }}
      # The sidecar must be the last thing to go when the node is short of anything.
      priorityClassName: system-node-critical
      tolerations: {{ toJson .Values.tolerations }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") (.Values.nodeSelector | default dict) | toJson }}
      # Each of a target's processes is checked before it is limited, in the host's cgroup namespace.
      hostPID: true
      initContainers:
        # Cleans up after a sidecar that was killed. The kubelet stops it after the sidecar.
        - name: janitor
          {{- include "slackwater.image" . | nindent 10 }}
          restartPolicy: Always
          args: [janitor, {{ print "--fleet=" .Release.Namespace | quote }}]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: state, mountPath: /run/slackwater}
            - {name: systemd, mountPath: /run/systemd}
      containers:
        - name: slackwater
          {{- include "slackwater.image" . | nindent 10 }}
          args:
            - run
            - --kubernetes
            - --fleet={{ .Release.Namespace }}
            - --listen=[::]:{{ .Values.metrics.port }}
            {{- if ne $mode "observe" }}
            - --{{ $mode }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          # A start waits for the API server, and a node that has just booted is busy.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 60
          # It fails when the control loop has stopped. The next start undoes what the journal holds.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 6
            terminationGracePeriodSeconds: 5
          # It fails until a pod's cgroup has been found.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          # For the host's cgroup namespace, a writable cgroup tree and hardware counters.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: state, mountPath: /run/slackwater}
            - {name: systemd, mountPath: /run/systemd}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      # All are at the host's own paths, so `slackwater restore` also works from the host.
      volumes:
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: state, hostPath: {path: /run/slackwater, type: DirectoryOrCreate}}
        - {name: systemd, hostPath: {path: /run/systemd, type: DirectoryOrCreate}}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
# GKE admits a pod of this priority outside kube-system only where a quota covers it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: slackwater
  namespace: {{ quote .Release.Namespace }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
