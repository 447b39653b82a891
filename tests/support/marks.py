import platform
import sys

import pytest

_HAS_EMULATOR = sys.platform == "linux" and platform.machine() == "x86_64"
emulated = pytest.mark.skipif(not _HAS_EMULATOR, reason="QNN's emulator is for x86-64")
