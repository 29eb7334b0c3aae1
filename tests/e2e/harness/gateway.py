"""`weir serve`, with a configuration file and a data folder of its own."""

import json
import re
import textwrap

import yaml

from .client import Client
from .ports import free_port
from .program import WeirProcess, run_weir
from .redis import PATIENT_TIMEOUT
from .waiting import wait_until

READY = " is running with "


class Key(str):
    """An issued key's secret, which also knows its `id`."""

    id = None

    @classmethod
    def of(cls, made):
        key = cls(made["key"])
        key.id = made["id"]
        return key


class Gateway(WeirProcess):
    """The configuration is a dict or YAML text. Where it is silent, `listen`, `admin`, `upstream`,
    `data_dir`, `workers` and a dict's `store.timeout` are filled in; None in a dict leaves a setting out.
    One that sets `listen` also passes the `port` to send requests to.
    """

    def __init__(self, folder, upstream_url, config=None, flags=(), port=None, env=None, store=None):
        self.config_path = folder / "weir.yaml"
        self.data_dir = folder / "data"
        self.admin_port = free_port()
        super().__init__(folder, ["serve", "-c", self.config_path, *flags], port or free_port(), env)
        self._defaults = {"listen": self.address, "admin": f"127.0.0.1:{self.admin_port}",
                          "upstream": upstream_url, "data_dir": str(self.data_dir), "workers": 2}
        if store:
            self._defaults["store"] = {"url": store.url, "prefix": folder.name, "timeout": PATIENT_TIMEOUT}
        self.configure(config or {})

    def configure(self, config):
        """Replaces the configuration file."""
        if isinstance(config, dict):
            settings = {name: value for name, value in (self._defaults | config).items() if value is not None}
            if store := settings.get("store"):
                settings["store"] = {"timeout": PATIENT_TIMEOUT} | ({"url": store} if isinstance(store, str) else store)
            # Through JSON, so that an object used twice does not become a YAML alias.
            text = yaml.safe_dump(json.loads(json.dumps(settings, default=str)), sort_keys=False)
        else:
            text = textwrap.dedent(config) + "\n"
            text += "".join(f"{name}: {value}\n" for name, value in self._defaults.items()
                            if not re.search(f"^{name}:", text, re.MULTILINE))
        self.config_path.write_text(text)

    def start(self):
        """Waits until every listener is open, without a connection that a test might count."""
        starts = self.log().count(READY)
        self.launch()
        wait_until(lambda: not self.is_running() or self.log().count(READY) > starts, "the gateway to start")
        assert self.is_running(), f"the gateway ended with status {self.wait()}:\n{self.log()}"
        return self

    def reload(self, config=None, status=0):
        """Runs `weir reload`, after writing `config` if there is one."""
        if config is not None:
            self.configure(config)
        return self.cli("reload", status=status)

    def cli(self, *args, env=None, **options):
        """Runs a command with this gateway's -c FILE: see run_weir()."""
        return run_weir(*args, "-c", self.config_path, env=self.env | (env or {}), cwd=self.folder, **options)

    def cli_json(self, *args):
        return json.loads(self.cli(*args, "--json").stdout)

    def create_key(self, **flags):
        """create_key(tier="production", name="ci") returns a Key."""
        return Key.of(self.cli_json("key", "create", *(f"--{name}={value}" for name, value in flags.items())))

    def issue_key(self, **fields):
        """As create_key(), through the admin API: the running gateway knows the key at once."""
        return Key.of(self.admin.post("/v1/keys", json=fields).json())

    @property
    def admin(self):
        """A Client of the admin address, signed in with the token made at first start."""
        token = (self.data_dir / "admin.token").read_text().strip()
        return Client(self.admin_port, {"Authorization": f"Bearer {token}"})

    def records(self, **wanted):
        """The log's JSON lines that have these fields, such as level="warning"."""
        whole_lines = self.log().split("\n")[:-1]
        records = (json.loads(line) for line in whole_lines if line.startswith("{"))
        return [record for record in records if wanted.items() <= record.items()]
