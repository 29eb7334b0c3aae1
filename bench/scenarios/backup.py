"""A million keys: backing them up, and restoring them into each store."""

from rig.bench import Bench, Command
from rig.gateways import start_store, write_keys
from rig.table import Row

CASE = "A backup of a million keys"
KEYS = 1_000_000


def run(bench: Bench) -> list[Row]:
    store, file = start_store(bench), bench.scratch / "weir.backup"
    fleet = bench.scratch / "fleet.yaml"
    fleet.write_text(f"store: redis://127.0.0.1:{store.port}\n")
    bench.output([bench.weir, "key", "import", write_keys(bench.scratch, KEYS), "--data-dir", bench.scratch / "old"])
    steps: dict[str, Command] = {
        "backup s": ["backup", "--data-dir", bench.scratch / "old"],
        "restore s": ["restore", "--data-dir", bench.scratch / "new"],
        "restore into Redis s": ["restore", "-c", fleet, "--data-dir", bench.scratch / "fleet"],
        "backup of Redis s": ["backup", "-c", fleet, "--data-dir", bench.scratch / "fleet"],
    }
    return [Row(CASE, measure, {"weir": [bench.seconds_to_run([bench.weir, *words, file])]})
            for measure, words in steps.items()]
