# A sentlab cluster on AWS, for `ray up cluster.yaml`. Fill in each REPLACE first: docs/clusters.md says how.
# It is checked against Ray's schema, but has not been launched on a real cloud.
cluster_name: sentlab
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # The launcher's security group admits SSH and the cluster's own nodes, and nothing else.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # It runs the driver and MLflow. With no CPU on offer it gets no trial, so a full trial can't take it down.
    resources: {CPU: 0}
    max_workers: 0
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image ami-REPLACE
      IamInstanceProfile: &profile {Name: REPLACE-profile}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    resources: {CPU: 4, GPU: 1}
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/sentlab: .
  # For a private or gated hub model, every node needs the token that `hf auth login` saved:
  # ~/.cache/huggingface/token: ~/.cache/huggingface/token
rsync_exclude: ["**/.git", "**/.git/**", "**/.venv"]
rsync_filter: [.gitignore]

# The launcher's own defaults would install a nightly Ray and open the dashboard to the network.
setup_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=600 update
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv
  - python3 -m venv ~/venv
  - ~/venv/bin/pip install --constraint ~/sentlab/constraints.txt ~/sentlab boto3
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    curl --silent --fail --output /dev/null http://127.0.0.1:5000/health ||
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid --fork
    mlflow server --host 127.0.0.1 --port 5000 --workers 1
    --backend-store-uri sqlite:///$HOME/mlflow.db --artifacts-destination s3://REPLACE-bucket/mlflow
    < /dev/null >> ~/mlflow.log 2>&1
  # A submitted job inherits these variables.
  - >-
    ulimit -n 65536;
    SENTLAB_STORAGE=s3://REPLACE-bucket/sentlab SENTLAB_DATA=$HOME/data MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
