# Observes only, until `--measure` or `--enforce` is added to the sidecar's arguments.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: slackwater
  namespace: slackwater
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: slackwater}
  # No surge: two sidecars cannot share a node's journal.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: slackwater}
    spec:
      serviceAccountName: slackwater
      # The sidecar must be the last thing to go when the node is short of anything.
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      nodeSelector: {kubernetes.io/os: linux}
      # Each of a target's processes is checked before it is limited.
      hostPID: true
      initContainers:
        # Undoes the limits of a sidecar that was killed and is not back yet, or never will be. It is
        # stopped after the sidecar, and `restore` does nothing while a sidecar holds the journal.
        - name: janitor
          image: slackwater:0.1.0
          restartPolicy: Always
          command:
            - sh
            - -c
            - |
              exec 3>&1
              undo() {
                [ -e "$0/journal.json" ] || return 0
                said=$(slackwater restore --state-dir "$0" 2>&1 >&3) && return 0
                case $said in *"another sidecar is running"*) ;; *) echo "$said" >&2 ;; esac
                return 1
              }
              trap 'until undo; do sleep 0.2; done; exit 0' TERM
              while :; do undo; sleep 5 & wait; done
            - /run/slackwater
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: state, mountPath: /run/slackwater}
      containers:
        - name: slackwater
          image: slackwater:0.1.0
          args:
            - run
            - --kubernetes
            # In a cluster whose pods have IPv6 addresses first, make this "--listen=[::]:9747".
            - --listen=0.0.0.0:9747
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: 9747}
          # It fails when the control loop has stopped. The next start undoes what the journal holds.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
            terminationGracePeriodSeconds: 5
          # It fails until a pod's cgroup has been found.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          # For the host's cgroup namespace, a writable cgroup tree and hardware counters.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          # No CPU limit: a throttled sidecar would be late just when the node is busy.
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: state, mountPath: /run/slackwater}
      # Both are at the host's own paths, so `slackwater restore` also works from the host.
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: /run/slackwater, type: DirectoryOrCreate}
