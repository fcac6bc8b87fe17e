"""Stored pickles name classes by their modules, so those that have moved keep their old names."""

import sys
import types

from webgl_engine.api import options, session
from webgl_engine.runtime.spec import SessionSpec


def keep_old_modules() -> None:
    recipe = types.ModuleType("webgl_engine.runtime.recipe")
    vars(recipe).update(Recipe=SessionSpec)
    sys.modules[recipe.__name__] = recipe
    sys.modules["webgl_engine.runtime.options"] = options
    sys.modules["webgl_engine.runtime.session"] = session
