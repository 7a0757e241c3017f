# A service and its antagonist, for a node that can be spared. docs/kubernetes.md walks through them.
apiVersion: v1
kind: Pod
metadata:
  name: web
  labels: {app: slackwater-example}
spec:
  nodeSelector: {slackwater/mode: measure}
  terminationGracePeriodSeconds: 1
  containers:
    # Keeps half of the CPUs busy.
    - name: work
      image: busybox
      imagePullPolicy: IfNotPresent
      command: [sh, -c, "for cpu in $(seq 1 2 $(nproc)); do md5sum /dev/zero & done; wait"]
      resources:
        requests: {cpu: 100m}
---
apiVersion: v1
kind: Pod
metadata:
  name: antagonist
  labels: {slackwater/revocable: "true"}
spec:
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {labelSelector: {matchLabels: {app: slackwater-example}}, topologyKey: kubernetes.io/hostname}
  terminationGracePeriodSeconds: 1
  restartPolicy: Never
  containers:
    # Wants each CPU twice over. Once /grow exists, it also takes 1% of the memory each second.
    - name: work
      image: busybox
      imagePullPolicy: IfNotPresent
      command:
        - sh
        - -c
        - |
          for cpu in $(seq $(nproc)) $(seq $(nproc)); do md5sum /dev/zero & done
          until [ -e /grow ]; do sleep 1; done
          step=$(awk '/MemTotal/ {print int($2 / 100)}' /proc/meminfo)
          while sleep 1; do dd if=/dev/zero bs=${step}k count=1 | sleep 9999 & done
      # A request gives it a weight, and so the power to do harm.
      resources:
        requests: {cpu: 300m}
