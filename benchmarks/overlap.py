"""`umox bench` where there is no NPU: each lane on a core of its own, as a stand-in. Linux only.

python -m benchmarks.overlap [options of umox bench]
"""

import os
import subprocess
import sys
import tempfile

from tests.support.processes import UMOX, Home, llama_lane


def main():
    chat_core, *other_cores = sorted(os.sched_getaffinity(0))
    # All else starts on the other cores, which stand in for the NPU and the control plane.
    os.sched_setaffinity(0, other_cores)
    with tempfile.TemporaryDirectory() as folder, Home(folder) as home:
        lanes = {role: llama_lane(threads=1, device="cpu") for role in ("primary", "utility")}
        for thread in home.configure(**lanes).serve().worker("primary").threads():
            os.sched_setaffinity(thread.id, [chat_core])
        print("STAND-IN: both lanes are CPU cores. This says nothing of a real NPU.\n", flush=True)
        subprocess.run([*UMOX, "bench", *sys.argv[1:]], env=home.env, check=True)


if __name__ == "__main__":
    main()
