# A cluster of your own machines. Each needs SSH, rsync and python3 with venv, in the same minor
# version (3.11 or later); they need no shared disk. See docs/clusters.md.
#
# Fill in `provider` and `auth`. Then, from the root of the checkout:
#   ray up cluster-ssh.yaml --disable-usage-stats

cluster_name: sweep-ssh

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_ADDRESS, ANOTHER_WORKER_ADDRESS]

auth:
  ssh_user: YOUR_LOGIN
  # Ray copies this key to the head, which starts the workers with it. Make one for the purpose.
  ssh_private_key: ~/.ssh/sweep_cluster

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
  - test -x ~/sweep-venv/bin/pip || python3 -m venv ~/sweep-venv
  # `ray down` and `ray exec` look on the PATH. At its end, the folder hides none of your programs.
  - grep -qs sweep-venv ~/.bashrc || echo 'export PATH="$PATH:$HOME/sweep-venv/bin"' >> ~/.bashrc
head_setup_commands:
  - ~/sweep-venv/bin/pip install ~/sweep-source
  - ~/sweep-venv/bin/pip freeze --all --exclude metenet-sweep > ~/sweep-source/versions.txt
worker_setup_commands:
  - ~/sweep-venv/bin/pip install -r ~/sweep-source/versions.txt ~/sweep-source

# `ray stop` ends every Ray process of this login on the machine, a local `sweep run` included.
head_start_ray_commands:
  # From Ray 2.61, `ray up` has brought your token. Otherwise the head makes one.
  - umask 077 && ~/sweep-venv/bin/ray get-auth-token --generate > /dev/null
  - ~/sweep-venv/bin/ray stop
  # Ray's newer autoscaler never starts the workers of a `local` provider.
  - >-
    cd ~ && . ~/sweep-venv/bin/activate && RAY_enable_autoscaler_v2=0
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/sweep-venv/bin/ray stop
  # By default, Ray refuses a worker with Python 3.11.2 when the head has 3.11.7.
  - >-
    . ~/sweep-venv/bin/activate && RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
    RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
