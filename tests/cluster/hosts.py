"""Hosts made of namespaces: each has its own address, processes, home and /tmp.

Their network has no route to anywhere else, and nothing on a host can see this machine's processes.
"""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

CHECKOUT = Path(__file__).parents[2]
HOME = Path("/run/disk/home")  # as a host sees it
PATIENCE = int(os.environ.get("SWEEP_TEST_PATIENCE", "600"))  # seconds, for anything
ADDRESSES = {
    name: f"10.213.0.{number}" for number, name in enumerate(("laptop", "head", "ant", "bee"), 1)
}
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "HF_HUB_OFFLINE": "1",
}

# $1 is the disk and $2 the name. The others are folders in /tmp that the host must still see.
_BOOT = """
set -e
mount -t tmpfs none /run && mkdir /run/disk /run/sshd && mount --bind "$1" /run/disk
mount -t tmpfs none /dev/shm
mount --bind /run/disk/passwd /etc/passwd && mount --bind /run/disk/hosts /etc/hosts
echo "$2" > /proc/sys/kernel/hostname
for kept in "${@:3}"; do mkdir -p "/run/disk$kept" && mount --bind "$kept" "/run/disk$kept"; done
mount --rbind /run/disk/tmp /tmp
ip link set lo up
echo up
read -r _  # until the tests end, however they do
"""


def require(*programs):
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip("hosts made of namespaces need root on Linux")
    for program in ("unshare", "nsenter", "ip", *programs):
        if shutil.which(program, path=SYSTEM_PATH) is None:
            pytest.skip(f"{program} is not installed")
    trial = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"]
    if subprocess.run(trial, env={"PATH": SYSTEM_PATH}, capture_output=True).returncode:
        pytest.skip("this machine does not allow new namespaces")


def until(condition, what, watching=None):
    """The condition's first true value. `watching` is a Started that must not end before."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert watching is None or watching.running, f"ended before {what}:\n{watching.output}"
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.5)
    return value


class Started:
    """A command that runs in the background."""

    def __init__(self, words, environment, log):
        self.log = log
        with log.open("wb") as stream:
            self.process = subprocess.Popen(
                words, env=environment, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
            )

    @property
    def running(self):
        return self.process.poll() is None

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def signal(self, number):
        (command,) = psutil.Process(self.process.pid).children()  # nsenter is its parent
        command.send_signal(number)

    def wait(self, status=0):
        assert self.process.wait(PATIENCE) == status, self.output
        return self.output


class Host:
    def __init__(self, name, disk):
        self.name, self.address, self.disk, self.home = name, ADDRESSES[name], disk, disk / "home"
        self.environment = QUIET | {
            "HOME": str(HOME),
            "PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}",
            "LANG": "C.UTF-8",
        }
        self.started = []
        self._format()
        needed = (CHECKOUT, Path(sys.prefix), Path(sys.base_prefix))
        kept = [folder for folder in needed if folder.is_relative_to("/tmp")]
        spaces = ["--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]
        self.boot = subprocess.Popen(
            ["unshare", *spaces, "bash", "-c", _BOOT, "boot", disk, name, *kept],
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert (said := self.boot.stdout.readline()) == b"up\n", said
        (self.init,) = psutil.Process(self.boot.pid).children()

    def run(self, *words, status=0, folder=HOME, **environment):
        """`status=None` accepts any."""
        done = subprocess.run(
            self._entering(words, folder),
            env=self.environment | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert status in (None, done.returncode), f"{words}\n{done.stdout}\n{done.stderr}"
        return done

    def start(self, *words, **environment):
        log = self.disk / f"started-{len(self.started)}.log"
        started = Started(self._entering(words, HOME), self.environment | environment, log)
        self.started.append(started)
        return started

    def processes(self, title):
        """Those whose command line starts with this."""
        found = []
        for process in self.init.children(recursive=True):
            try:
                if " ".join(process.cmdline()).startswith(title):
                    found.append(process)
            except psutil.Error:
                continue
        return found

    def pull_the_plug(self):
        if self.boot.poll() is None:
            self.init.kill()  # and the kernel kills all else in its namespace
            self.boot.communicate()
        for each in self.started:
            each.process.wait()

    def _entering(self, words, folder):
        spaces = ["--net", "--mount", "--uts", "--pid"]
        target = ["--target", str(self.init.pid)]
        return ["nsenter", *target, *spaces, "env", "-C", str(folder), *map(str, words)]

    def _format(self):
        self.home.mkdir(parents=True)
        (self.disk / "tmp").mkdir()
        (self.disk / "tmp").chmod(0o1777)
        others = [u for u in Path("/etc/passwd").read_text().splitlines() if u[:5] != "root:"]
        (self.disk / "passwd").write_text("\n".join([f"root:*:0:0::{HOME}:/bin/bash", *others, ""]))
        names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        (self.disk / "hosts").write_text(f"127.0.0.1 localhost database\n{names}")
        # Without this file, Ray asks the clouds' metadata addresses who hosts it.
        (self.home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")


class Network:
    """Hosts on one bridge, which the first of them holds."""

    def __init__(self, folder):
        self.folder, self.hosts = folder, []

    def __enter__(self):
        return self

    def __exit__(self, *details):
        for host in self.hosts:
            host.pull_the_plug()

    def add(self, name):
        host = Host(name, self.folder / name)
        self.hosts.append(host)
        if len(self.hosts) == 1:
            host.run("ip", "link", "add", "eth0", "type", "bridge")
        else:
            self._plug_in(host)
        host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
        host.run("ip", "link", "set", "eth0", "up")
        return host

    def _plug_in(self, host):
        first, port = self.hosts[0], f"to-{host.name}"
        cable = f"ip link add {port} type veth peer name eth0 netns {host.init.pid}"
        entering = ["nsenter", "--net", "--target", str(first.init.pid)]
        subprocess.run([*entering, *shlex.split(cable)], env=first.environment, check=True)
        first.run("ip", "link", "set", port, "master", "eth0", "up")
