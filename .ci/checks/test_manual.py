"""What the manual tells a user to run."""

import re
import subprocess
import sys
from pathlib import Path

from harness import Broker


def test_the_script_in_the_audit_page_verifies_a_log_and_catches_a_change(lab):
    script = re.search(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/audit.md").read_text(), re.S).group(1)
    for _ in range(2):
        Broker(lab).stop_and_verify()
    log = lab.folder / "state/audit/_broker"
    assert subprocess.check_output([sys.executable, "-c", script, log]).startswith(b"intact")
    segment = min(log.glob("*.jsonl"))
    segment.write_text(segment.read_text().replace("started", "stopped"))
    assert subprocess.run([sys.executable, "-c", script, log], capture_output=True, check=False).returncode == 1
