# A sentlab experiment as a KubeRay RayJob. Fill in each REPLACE first: clusters.md says how.
# It needs KubeRay 1.5.1 or newer, for authOptions. It has not been run on a real Kubernetes cluster.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sentlab
spec:
  # sentlab can't read KubeRay's node types, so the job says what a trial takes.
  entrypoint: python -m jobs run quickstart resources.cpu=3 resources.gpu=1
  runtimeEnvYAML: |
    env_vars:
      SENTLAB_STORAGE: s3://REPLACE-bucket/sentlab
      # Start that server with --allowed-hosts 'REPLACE-mlflow:5000,localhost:*', or it refuses the name.
      MLFLOW_TRACKING_URI: http://REPLACE-mlflow:5000
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # a new driver resumes from the storage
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
          containers:
            - name: head
              image: REPLACE-image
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
                resources:
                  requests: {cpu: 3, memory: 12Gi, nvidia.com/gpu: 1}
                  limits: {cpu: 3, memory: 12Gi, nvidia.com/gpu: 1}
