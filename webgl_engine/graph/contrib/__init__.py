"""Operators outside the standard, which are rewritten at load as standard ones.

Most are onnxruntime's fusions, and the passes fuse them again. One family per file; importing the
package registers them.
"""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
