"""Run the named benchmarks, or all, one after the other: `python -m benchmarks [NAME...]`."""

import subprocess
import sys
import time
from pathlib import Path

HELPERS = ("chart", "pyg_loaders_run", "sampling_pyg_lib")
NAMES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[a-z]*.py")
    if '__name__ == "__main__"' in path.read_text() and path.stem not in HELPERS
)

if unknown := sorted(set(sys.argv[1:]) - set(NAMES)):
    sys.exit(f"There is no benchmark {unknown[0]!r}. There are: {', '.join(NAMES)}.")
failed = []
for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}", flush=True)
    start = time.perf_counter()
    if code := subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
    outcome = f"failed with status {code} after" if code else "took"
    print(f"\n{name} {outcome} {time.perf_counter() - start:,.0f} s", flush=True)
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
