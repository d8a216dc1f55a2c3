"""conda-forge's validation layer needs conda-forge's libstdc++, and a process keeps the first one that it loads.

Vulkan's loader passes over a layer that does not load. So conftest.py imports this before anything that is C++.
"""

import ctypes
import os
from pathlib import Path

VULKAN_ENV = Path(os.environ.get("VULKAN_ENV", Path(__file__).resolve().parents[2] / ".cache/vulkan")).absolute()
LIBRARY = VULKAN_ENV / "lib/libstdc++.so.6"
# For the processes that a test starts.
ENVIRONMENT = {"LD_PRELOAD": str(LIBRARY)} if LIBRARY.exists() else {}

if ENVIRONMENT:
    ctypes.CDLL(str(LIBRARY))
