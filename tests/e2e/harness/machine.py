"""A minimal Debian with systemd running, in a container that has no network but its own loopback. It needs root."""

import subprocess
from pathlib import Path

from .process import Process
from .waiting import PATIENCE_S, wait_until

HOSTNAME = "localhost"  # sudo looks it up


class Machine(Process):
    def __init__(self, folder, packages):
        self.root = folder / "root"
        subprocess.run(["debootstrap", "--variant=minbase", f"--include={','.join(['systemd', 'sudo', *packages])}",
                        "bookworm", self.root], check=True)
        (self.root / "etc/hostname").write_text(HOSTNAME)
        (self.root / "etc/hosts").write_text(f"127.0.0.1 {HOSTNAME}\n")
        super().__init__(folder, ["systemd-nspawn", "--boot", "--private-network", "--register=no", "--keep-unit",
                                  "--console=read-only", "--directory", self.root])

    def start(self):
        super().start()
        wait_until(lambda: "login:" in self.log() or not self.is_running(), "the machine to boot")
        assert self.is_running(), self.log()
        [self._init] = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        return self

    def on_its_network(self, *command):
        """A command line for a program of the host's, whose loopback is then the container's."""
        return ["nsenter", "--net", "--target", self._init, *command]

    def run(self, script, fails=False):
        """Runs shell commands as root, up to the first that fails. Returns both output streams."""
        done = subprocess.run(["nsenter", "--all", "--target", self._init, "bash", "-ec", script], text=True,
                              env={"PATH": "/usr/sbin:/usr/bin"}, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              stderr=subprocess.STDOUT, timeout=2 * PATIENCE_S)
        assert (done.returncode != 0) == fails, f"{script}\nexited with {done.returncode}:\n{done.stdout}"
        return done.stdout.strip()
