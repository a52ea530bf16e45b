# A sentlab experiment as a KubeRay RayJob. Fill in each REPLACE first: clusters.md says how.
# It needs KubeRay 1.5.1 or newer, for authOptions. It has not been run on a real Kubernetes cluster.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sentlab-launch
data:
  # KubeRay retries a job that fails, whatever its exit status, and each try has the whole budget. It does not retry a
  # job that is stopped. So when sentlab itself ends the run, this stops the job. A killed driver fails it.
  launch.sh: |
    "$@"
    status=$?
    case $status in 1|2|3) ;; *) exit $status ;; esac
    echo "sentlab ended with exit status $status, so this job is stopped and not tried again." >&2
    stop() { ray job stop --address http://127.0.0.1:8265 sentlab; }
    for pause in 2 5 10 20; do
      stop && exit 0
      sleep $pause
    done
    if [ $status = 1 ]; then
      echo "The job can't be stopped, so it fails, and KubeRay may try it again." >&2
      exit 1
    fi
    # To fail would spend the budget again, and to exit with 0 would show SUCCEEDED.
    until stop; do
      echo "sentlab ended with exit status $status, but the job can't be stopped. Delete the RayJob." >&2
      sleep 60
    done
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sentlab
spec:
  jobId: sentlab  # launch.sh stops the job by this name
  # sentlab can't read KubeRay's node types, so the job says what a trial takes.
  entrypoint: sh /etc/sentlab/launch.sh sentlab run quickstart resources.cpu=3 resources.gpu=1
  runtimeEnvYAML: |
    env_vars:
      SENTLAB_STORAGE: s3://REPLACE-bucket/sentlab
      # Start that server with --allowed-hosts 'REPLACE-mlflow:5000,localhost:*', or it refuses the name.
      MLFLOW_TRACKING_URI: http://REPLACE-mlflow:5000
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # after a lost head or a killed driver, a new one resumes from the storage
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          restartPolicy: Never
          volumes:
            - {name: launch, configMap: {name: sentlab-launch}}
          containers:
            - name: head
              image: REPLACE-image
              volumeMounts:
                - {name: launch, mountPath: /etc/sentlab}
              # KubeRay's own probes run wget, which an image may lack. These ask Ray's agent from outside.
              readinessProbe: &readiness
                httpGet: &health {path: /api/healthz, port: 52365}
                initialDelaySeconds: 10
                periodSeconds: 5
                timeoutSeconds: 5
                failureThreshold: 10
              livenessProbe: &liveness
                httpGet: *health
                initialDelaySeconds: 30
                periodSeconds: 5
                timeoutSeconds: 5
                failureThreshold: 120
              envFrom: &secrets
                - secretRef: {name: REPLACE-bucket-credentials}
                - secretRef: {name: hub-token, optional: true}  # HF_TOKEN, for a private or gated model
              resources:
                requests: {cpu: 2, memory: 8Gi}
                limits: {cpu: 2, memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: REPLACE-image
                envFrom: *secrets
                readinessProbe: *readiness
                livenessProbe: *liveness
                resources:
                  requests: {cpu: 3, memory: 12Gi, nvidia.com/gpu: 1}
                  limits: {cpu: 3, memory: 12Gi, nvidia.com/gpu: 1}
