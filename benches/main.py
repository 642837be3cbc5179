"""Runs the workloads that are named, or all of them, and prints a line for each figure."""

import sys
import tempfile
from pathlib import Path

import beside_peers
import interfaces
import scale
from harness import Lab

WORKLOADS = {work.__name__: work for work in beside_peers.WORKLOADS + interfaces.WORKLOADS + scale.WORKLOADS}

if unknown := set(sys.argv[1:]) - set(WORKLOADS):
    sys.exit(f"There is no workload {min(unknown)}. There are: {', '.join(WORKLOADS)}.")
for name in sys.argv[1:] or WORKLOADS:
    print(f"{name}: {WORKLOADS[name].__doc__}", flush=True)
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        for line in WORKLOADS[name](lab):
            print(f"  {line}", flush=True)
