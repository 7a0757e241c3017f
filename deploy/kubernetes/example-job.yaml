# Revocable work, which is scheduled only where half a CPU and 64 MiB of slack are on offer.
apiVersion: batch/v1
kind: Job
metadata:
  name: filler
  namespace: default
spec:
  # An eviction is no failure of the job's.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
  template:
    metadata:
      labels: {slackwater/revocable: "true"}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 5
      containers:
        - name: work
          image: busybox
          command: [sh, -c, "timeout 600 md5sum /dev/zero; true"]
          resources:
            limits: {slackwater/millicpus: 500, slackwater/mebibytes: 64}
