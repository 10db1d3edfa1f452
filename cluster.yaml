# An autoscaling GPU cluster on AWS: a small on-demand head, and spot GPU workers from zero.
# It has been checked against Ray's schema and source, but never launched. See docs/clusters.md.
#
# Fill in ImageId below. Then, from the root of the checkout:
#   ray up cluster.yaml --disable-usage-stats

cluster_name: sweep
auth_mode: token
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

# Ray makes a security group that admits SSH from anywhere, and all else only from the cluster.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # so that `ray down` leaves no disk to pay for

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it holds the workspace and decodes the images, but trains nothing
    node_config:
      InstanceType: m6i.xlarge
      # Ray's default image is too old for this PyTorch. This prints a current one for a region:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text --name \
      #     /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: &image ami-FILL-THIS-IN
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disks
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}  # Ray looks them up from the instance type
    node_config:
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      MetadataOptions: *metadata
      BlockDeviceMappings: *disks

# Only what the package is built from, so no workspace, data or .env leaves this machine.
file_mounts:
  ~/sweep-source/pyproject.toml: pyproject.toml
  ~/sweep-source/README.md: README.md
  ~/sweep-source/orchestrator: orchestrator
  ~/sweep-source/trainables: trainables
  ~/sweep-source/search_spaces: search_spaces
rsync_exclude: ["**/__pycache__"]

setup_commands:
  # A new instance may still be updating itself, with apt's locks held.
  - for try in $(seq 60); do sudo apt-get update -q && sudo apt-get install -qy python3-venv && break; sleep 10; done
  - test -x ~/sweep-venv/bin/pip || /usr/bin/python3 -m venv ~/sweep-venv
  - ~/sweep-venv/bin/pip install ~/sweep-source
  - grep -qs sweep-venv ~/.bashrc || echo 'export PATH="$HOME/sweep-venv/bin:$PATH"' >> ~/.bashrc
head_setup_commands:
  - ~/sweep-venv/bin/pip install boto3

# The dashboard stays on the head's loopback; `ray dashboard cluster.yaml` tunnels to it.
head_start_ray_commands:
  - ~/sweep-venv/bin/ray stop
  - >-
    ulimit -n 65536; . ~/sweep-venv/bin/activate &&
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/sweep-venv/bin/ray stop
  - >-
    ulimit -n 65536; . ~/sweep-venv/bin/activate &&
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
