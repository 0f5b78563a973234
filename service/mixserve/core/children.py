"""Starting one of this package's modules in another process."""

import os
import sys
from typing import Any


def child_python(module: str, *arguments: str) -> dict[str, Any]:
    """Arguments for `subprocess`. The child finds the same packages, whatever its working folder holds."""
    return {
        "args": [sys.executable, "-P", "-m", module, *arguments],
        "env": {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
    }
