"""auditwheel, made to bundle zlib too. Its policy takes zlib for granted, and milrun's wheels take only libc and
libstdc++. It has no option for that, so pyproject.toml pins the version whose policy file this replaces."""

import json
import sys
import tempfile
from pathlib import Path

from auditwheel import policy
from auditwheel.libc import Libc
from auditwheel.main import main as auditwheel


def main() -> int | None:
    policies = json.loads(policy._POLICY_JSON_MAP[Libc.GLIBC].read_text())
    for entry in policies:
        entry["lib_whitelist"] = [name for name in entry["lib_whitelist"] if name != "libz.so.1"]
    with tempfile.TemporaryDirectory() as folder:
        file = policy._POLICY_JSON_MAP[Libc.GLIBC] = Path(folder) / "policy.json"
        file.write_text(json.dumps(policies))
        status: int | None = auditwheel()
    return status


if __name__ == "__main__":
    sys.exit(main())
