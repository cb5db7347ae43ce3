"""Our packages have everyday names, which a user's own `deploy.py` or `protocol.py` may share."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

from mfl_base.errors import InputError

PACKAGES = ("mflctl", "deploy", "bs_server", "edge_client", "workloads", "protocol", "mfl_base")
ROOT = Path(__file__).parent.parent


def claim_names() -> None:
    """Import our packages from where we are installed, whatever comes first on `sys.path`."""
    for name in PACKAGES:
        if module := sys.modules.get(name):
            origin = Path(module.__file__ or name)
            if origin.resolve() != (ROOT / name / "__init__.py").resolve():
                raise InputError(
                    f"mflctl needs the module name '{name}', which already means {origin}. "
                    "Rename yours."
                )
        elif (spec := PathFinder.find_spec(name, [str(ROOT)])) and spec.loader:
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
