"""Says what to install, before an import fails with a traceback or a benchmark ends without its report."""

import argparse
import sys
from importlib.util import find_spec


def require(parser: argparse.ArgumentParser, *extra: str) -> None:
    """Refuse to go on without the report's packages and the extra ones."""
    if missing := [name for name in ("scipy", "matplotlib", "tensorboard", "gymnasium", *extra) if not find_spec(name)]:
        parser.error(f"{sys.executable} lacks packages. Activate your environment, or: pip install {' '.join(missing)}")
