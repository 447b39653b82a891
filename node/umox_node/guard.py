"""Runs someone else's server, and kills it when UMoX is gone, however UMoX went.

`python -m umox_node.guard COMMAND...`, as the leader of its own process group.
"""

import os
import subprocess
import sys
import threading

from umox_node import platform


def die_with_parent() -> None:
    """Kill this process group once standard input closes, which even a killed parent does."""

    def wait() -> None:
        while os.read(0, 4096):
            pass
        platform.kill_family(os.getpid())
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def main() -> None:
    try:
        server = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=sys.stderr)
    except OSError as error:
        sys.exit(f"Cannot run {sys.argv[1]}: {error.strerror}.")
    die_with_parent()
    code = server.wait()
    os._exit(code if code >= 0 else 128 - code)  # as a shell reports a signal


if __name__ == "__main__":
    main()
