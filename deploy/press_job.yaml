# Eight pods that press a service together. Give them an image that holds press, and time to start:
# one that misses START refuses to run.
#
#   START=$(($(date +%s) + 120)) IMAGE=your/image envsubst <deploy/press_job.yaml | kubectl apply -f -
#   kubectl wait --for=condition=complete --timeout=5m job/press
#   for pod in $(kubectl get pods -l job-name=press -o name); do
#     kubectl logs $pod >${pod#pod/}.json
#   done
#   press merge press-*.json
apiVersion: batch/v1
kind: Job
metadata: {name: press}
spec:
  parallelism: 8
  completions: 8
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: press
          image: $IMAGE
          resources: {requests: {cpu: 2}, limits: {cpu: 2}}
          command: [sh, -c]
          args:
            - press --server_addr=flare://echo:5567 --rate=100000 --arrivals=poisson --duration_s=60
              --start_at=$START --json=/tmp/r.json >/tmp/log 2>&1; cat /tmp/r.json || cat /tmp/log
