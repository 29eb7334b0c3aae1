"""A program that runs beside a test."""

import os
import signal
import subprocess

from .client import Client
from .ports import is_listening
from .waiting import PATIENCE_S, wait_until


class Process(Client):
    """Runs `command` in `folder`, with both output streams in a file. It is also a Client of its `port`."""

    def __init__(self, folder, command, port=None, env=None):
        super().__init__(port)
        self.folder = folder
        self.command = [str(word) for word in command]
        self.env = env or {}
        self._output = folder / "output.log"
        self._output.touch()
        self._child = None

    @property
    def pid(self):
        return self._child.pid

    def launch(self):
        """As start(), but waits for nothing."""
        assert self._child is None, "it is running already"
        with self._output.open("ab") as output:
            self._child = subprocess.Popen(self.command, cwd=self.folder, env=os.environ | self.env,
                                           stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        return self

    def start(self):
        self.launch()
        if self.port:
            self.wait_for_port(self.port)
        return self

    def is_running(self):
        return self._child is not None and self._child.poll() is None

    def wait_for_port(self, port):
        wait_until(lambda: not self.is_running() or is_listening(port), f"{self.command[0]} to listen on {port}")
        assert self.is_running(), f"{self.command[0]} ended with status {self.wait()}:\n{self.log()}"

    def log(self):
        """All that it has printed, over every start."""
        return self._output.read_text(errors="replace")

    def wait_for_log(self, text, count=1):
        wait_until(lambda: self.log().count(text) >= count, f"{text!r} in the log")

    def signal(self, number):
        self._child.send_signal(number)
        if number == signal.SIGSTOP:  # its other threads run on until one has been scheduled to take the signal
            wait_until(lambda: os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT), "it to stop")

    def wait(self):
        """Waits for it to end, and returns its status."""
        child, self._child = self._child, None
        try:
            return child.wait(PATIENCE_S)
        finally:
            child.kill()
            child.wait()

    def stop(self):
        self.signal(signal.SIGCONT)  # first, or it may cancel the SIGSTOP of the leak check at exit, which then hangs
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()

    def restart(self):
        self.stop()
        return self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._child:
            self.stop()
