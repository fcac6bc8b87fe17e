"""The Jinja environment in which the files of shaders/ are templates."""

import contextlib
import os

import jinja2
import platformdirs

from webgl_engine.codegen.linker import read_shader
from webgl_engine.codegen.namespaces import prefixed


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """They save each start a tenth of a second. Jinja checks the file's version and source."""

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        # A model must run where nothing can be written, too.
        with contextlib.suppress(OSError):
            os.makedirs(self.directory, exist_ok=True)
            super().dump_bytecode(bucket)

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        # Whatever is wrong with a file, the template is compiled again.
        with contextlib.suppress(Exception):
            super().load_bytecode(bucket)


environment = jinja2.Environment(
    loader=jinja2.FunctionLoader(read_shader),
    bytecode_cache=_CompiledTemplates(
        str(platformdirs.user_cache_path("webgl-engine") / "templates")
    ),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    # Folding a template's constants takes longer than all its renderings.
    optimized=False,
)
environment.filters["prefixed"] = prefixed
