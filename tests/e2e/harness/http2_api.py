"""Node's HTTP/2 server: see node/http2_api.mjs."""

import json
import subprocess
from pathlib import Path

from .certificates import Certificate
from .ports import free_port
from .process import Process


class Http2Api(Process):
    def __init__(self, folder):
        self.own, port = Certificate(folder), free_port()
        script = Path(__file__).parent.parent / "node/http2_api.mjs"
        super().__init__(folder, ["node", script, port, self.own.cert, self.own.key], port)
        self.setting = {"url": f"https://{self.address}", "ca": self.own.cert}

    def ask(self, path="/counts"):
        """On a connection of its own, which is among those counted."""
        command = ["curl", "-sS", "--noproxy", "*", "--cacert", self.own.cert, self.setting["url"] + path]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
