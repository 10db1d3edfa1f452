# An autoscaling GPU cluster on AWS: a small on-demand head, and spot GPU workers from zero.
# It has been launched against a mock of AWS, never against AWS itself. See docs/clusters.md.
#
# From the root of the checkout:
#   pip install -e '.[aws]'
#   ray up cluster.yaml --disable-usage-stats

cluster_name: sweep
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
      # EC2 resolves this to the region's newest Ubuntu with NVIDIA's driver. Ray's default image,
      # Ubuntu 18.04, is too old for this PyTorch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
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
      ImageId: *image  # `aws_image`, below, replaces it with the id of the head's own image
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
# The head's package versions and token, for the workers. The paths are relative to each node's home.
cluster_synced_files: [sweep-source/versions.txt, .ray/auth_token]

setup_commands:
  # A new instance may still be updating itself, with apt's locks held.
  - >-
    test -x ~/sweep-venv/bin/pip || for try in $(seq 60); do
    sudo apt-get update -q && sudo apt-get install -qy python3-venv && break; sleep 10; done
  - test -x ~/sweep-venv/bin/pip || /usr/bin/python3 -m venv ~/sweep-venv
  - grep -qs sweep-venv ~/.bashrc || echo 'export PATH="$HOME/sweep-venv/bin:$PATH"' >> ~/.bashrc
head_setup_commands:
  - ~/sweep-venv/bin/pip install ~/'sweep-source[aws]'
  - ~/sweep-venv/bin/pip freeze --all --exclude metenet-sweep > ~/sweep-source/versions.txt
  - &pin_image >-
    ~/sweep-venv/bin/python -m orchestrator.execution.aws_image
    ~/ray_bootstrap_config.yaml ~/sweep-autoscaler.yaml
worker_setup_commands:
  - ~/sweep-venv/bin/pip install -r ~/sweep-source/versions.txt ~/sweep-source

# The dashboard stays on the head's loopback; `ray dashboard cluster.yaml` tunnels to it.
head_start_ray_commands:
  # From Ray 2.61, `ray up` has brought your token. Otherwise the head makes one.
  - umask 077 && ~/sweep-venv/bin/ray get-auth-token --generate > /dev/null
  - *pin_image  # again, because `ray up --restart-only` skips the setup
  - ~/sweep-venv/bin/ray stop
  - >-
    ulimit -n 65536; cd ~ && . ~/sweep-venv/bin/activate &&
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/sweep-autoscaler.yaml
worker_start_ray_commands:
  - ~/sweep-venv/bin/ray stop
  - >-
    ulimit -n 65536; . ~/sweep-venv/bin/activate &&
    RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
