# kubectl apply -f cronjob.yaml, with the image of the Dockerfile beside it, and a claim named "data".
apiVersion: batch/v1
kind: CronJob
metadata:
  name: shardwright-events
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3 # A retry redoes only the unfinished shards.
      podFailurePolicy:
        rules:
          # An eviction uses up no retry.
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          # A retry does not mend a bad flag or recipe.
          - action: FailJob
            onExitCodes: {operator: In, values: [2]}
      template:
        spec:
          restartPolicy: Never
          securityContext: {fsGroup: 65534} # The image's user may then write to the volume.
          terminationGracePeriodSeconds: 60
          containers:
            - name: convert
              image: shardwright:latest
              imagePullPolicy: IfNotPresent
              # Exit 75: another run holds the output, or a killed pod's lease has yet to end. So wait and
              # try again. The shell is process 1, and has to pass SIGTERM on.
              command:
                - sh
                - -c
                - |
                  trap 'kill $child; wait $child; exit 143' TERM
                  while true; do
                    shardwright "$@" & child=$!
                    wait $child; code=$?
                    [ $code = 75 ] || exit $code
                    sleep 60 & child=$!
                    wait $child
                  done
                - sh
              args: [convert, /data/incoming, -o, /data/events, --label=y, --settle=10m, --skip-bad=5, --json]
              resources:
                requests: {cpu: "4", memory: 4Gi}
                limits: {cpu: "4", memory: 4Gi} # The CPU limit sets the number of workers.
              volumeMounts:
                - {name: data, mountPath: /data}
          volumes:
            - name: data
              persistentVolumeClaim: {claimName: data}
