"""Debian machines that boot systemd, in containers with no network but their own loopback."""

import os
import shlex
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.processes import program, wait_for

PACKAGES = "systemd,systemd-sysv,dbus,mosquitto,g++,python3-venv"
# The release runs on Debian's own Python. The 3.11 here only collects its wheels, from outside.
PYTHONS = ("3.11", "3.14")
PATH = "/usr/sbin:/usr/bin:/opt/python3.14/bin"
# Where systemd keeps track of its processes. No resource is limited there.
HIERARCHIES = [Path("/sys/fs/cgroup", name) for name in ("", "systemd", "unified")]


def make_image(root):
    def run(*command):
        subprocess.run(command, check=True)

    run(program("mmdebstrap"), "--variant=minbase", f"--include={PACKAGES}", "bookworm", root)
    for version in PYTHONS:
        wanted = "-c", "conda-forge", f"python={version}", "pip"
        run(program("micromamba"), "create", "-qy", "-p", root / f"opt/python{version}", *wanted)
    run("systemctl", f"--root={root}", "disable", "mosquitto")
    (root / "etc/hosts").write_text("127.0.0.1 localhost broker.example.org\n")


class Machine:
    def __init__(self, root, init):
        self.root, self.init = root, init

    def run(self, script, folder="/", *, check=True, **options):
        """As root, in a login's environment. pip finds its wheels as on a clinic's stick."""
        variables = f"PATH={PATH} HOME=/root PIP_NO_INDEX=1"
        shell = f"env -i {variables} PIP_FIND_LINKS={folder}/wheels bash -c"
        # `set -e` would pass over a failure on the left of `&&`.
        lines = " &&\n".join([f"cd {folder}", *(f"{{ {it}\n}}" for it in script.splitlines())])
        command = "nsenter", f"--target={self.init}", "--all", *shlex.split(shell), lines
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def path(self, path):
        return self.root / path.lstrip("/")


@contextmanager
def booted(image, root, *, beside=None):
    """A machine that is beside another shares its loopback."""
    subprocess.run(["cp", "-a", image, root], check=True)
    network = "--private-network"
    if beside:
        network = f"--network-namespace-path=/proc/{beside.init}/ns/net"
    options = "--boot --quiet --register=no --keep-unit --console=passive --resolv-conf=off"
    name = f"cxrelay-{os.getpid()}-{root.name}"
    command = program("systemd-nspawn"), *options.split(), network, "-M", name, "-D", root
    with ExitStack() as stack:
        groups = [
            stack.enter_context(_control_group(each / name))
            for each in HIERARCHIES
            if (each / "cgroup.procs").exists()
        ]
        joining = "".join(f"echo $$ > {group}/cgroup.procs; " for group in groups)
        nspawn = stack.enter_context(
            psutil.Popen(
                ["sh", "-c", f'{joining}exec "$@"', "", *command], stdout=subprocess.DEVNULL
            )
        )
        stack.callback(nspawn.send_signal, signal.SIGTERM)
        (init,) = wait_for(lambda: [it for it in nspawn.children() if it.name() == "systemd"])
        machine = Machine(root, init.pid)
        state = "systemctl is-system-running"
        wait_for(lambda: machine.run(state, check=False).strip() in ("running", "degraded"))
        stack.callback(lambda: print(machine.run("journalctl -u 'cxrelay*'", check=False)))
        yield machine


@contextmanager
def _control_group(folder):
    folder.mkdir()
    try:
        yield folder
    finally:
        for each, _, _ in folder.walk(top_down=False):
            each.rmdir()
