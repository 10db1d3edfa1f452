"""Making a host fit for `ray up`: an SSH server, and packages without a package index."""

import importlib.util
import site
import subprocess
import sys
import zipfile

import pytest

from tests.cluster.hosts import HOME, QUIET, require, until

LOGIN = QUIET | {
    "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}',
    "SWEEP_HANG_SECONDS": "3600",  # the tests hold trials up on purpose
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": f"{HOME}/wheels",
    "PIP_NO_BUILD_ISOLATION": "0",  # which, to pip, means no isolation
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}


def require_ray_up(*programs):
    require("sshd", "ssh", "ssh-keygen", "rsync", *programs)
    for module in ("pip", "hatchling"):
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed for {sys.executable}")


def lend_dependencies(host, python=sys.executable, **login):
    """There is no package index here, so the host's environment starts with all but the package.

    It also has `canary`, an empty package: version 1 on the head, and a newer one on a worker.
    """
    folder, inside = host.home / "sweep-venv", HOME / "sweep-venv"
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    activate = folder / "bin" / "activate"
    activate.write_text(activate.read_text().replace(str(folder), str(inside)))
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "lent.pth").write_text("\n".join(site.getsitepackages()))
    for name, module in (("ray", "ray.scripts.scripts"), ("pip", "pip._internal.cli.main")):
        script = folder / "bin" / name
        script.write_text(f"#!{inside}/bin/python\nfrom {module} import main\nexit(main())\n")
        script.chmod(0o755)
    exports = "".join(f"export {name}='{value}'\n" for name, value in (LOGIN | login).items())
    (host.home / ".bashrc").write_text(exports)
    older, newer = (_write_canary(host.home / "wheels", version) for version in (1, 2))
    with zipfile.ZipFile(older if host.name == "head" else newer) as wheel:
        wheel.extractall(packages)


def canary_of(host):
    """The version of `canary` that is installed."""
    (folder,) = host.home.glob("sweep-venv/lib/*/site-packages/canary-*.dist-info")
    return folder.stem.removeprefix("canary-")


def switch_on(host, laptop, key):
    """Start an SSH server that admits this private key of the laptop."""
    host.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "host_key")
    (host.home / "admitted").write_text(laptop.run("ssh-keygen", "-y", "-f", key).stdout)
    settings = [f"AuthorizedKeysFile={HOME}/admitted", "StrictModes=no", "PermitRootLogin=yes"]
    options = ["-D", "-e", "-f", "/dev/null", "-h", HOME / "host_key"]
    server = host.start("/usr/sbin/sshd", *options, *(f"-o{each}" for each in settings))
    until(lambda: "listening" in server.output, "sshd listens", server)


def _write_canary(folder, version):
    folder.mkdir(exist_ok=True)
    file, info = folder / f"canary-{version}-py3-none-any.whl", f"canary-{version}.dist-info"
    contents = {
        "METADATA": f"Metadata-Version: 2.1\nName: canary\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "".join(f"{info}/{name},,\n" for name in ("METADATA", "WHEEL", "RECORD")),
    }
    with zipfile.ZipFile(file, "w") as wheel:
        for name, content in contents.items():
            wheel.writestr(f"{info}/{name}", content)
    return file
