import gzip
import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_replay_reads_a_gzipped_table_and_prints_its_speedups(tmp_path):
    rows = [
        {"params": {"x": x, "y": x % 3}, "epoch_seconds": 1, "error": [1 - x / 30] * 9}
        for x in range(24)
    ]
    table = tmp_path / "table.jsonl.gz"
    table.write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    command = [sys.executable, "-m", "benchmarks.replay", "--json", "--seeds", "2", table]
    speedups = json.loads(subprocess.check_output(command, cwd=ROOT))["speedup"]
    assert list(speedups) == ["5", "10", "20"] and min(speedups.values()) > 0
