"""Exporting models into one folder, and running them all in a browser."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np

from benchmarks.browser import run_script
from webgl_engine.export import folder, planning
from webgl_engine.export.manifest import Manifest
from webgl_engine.tensors.dtypes import as_dtype

RENDERERS = ["swiftshader", "llvmpipe"]
PLAYER = Path(folder.__file__).with_name("web") / "player.js"


class Site:
    def __init__(self, path):
        self.path, self.names = path, []
        for script in (PLAYER, *Path(__file__).parent.glob("*.js")):
            shutil.copy(script, path)

    def export(self, name, model, feeds, **options):
        """The sizes of the files. The feeds are stored beside them, in the order of the inputs."""
        recorded = planning.record(model, {k: x.shape for k, x in feeds.items()}, {}, **options)
        sizes = folder.write(Manifest(recorded), self.path / name)
        for number, key in enumerate(recorded.inputs):
            (self.path / name / f"feed-{number}").write_bytes(feeds[key].tobytes())
        self.names.append(name)
        return sizes

    def run_all(self, renderer):
        """For each export: its outputs by name, or an error's text."""
        (self.path / "folders.json").write_text(json.dumps(self.names))
        answer = run_script(self.path, "run_models.js", renderer)
        assert renderer in answer["renderer"].lower()
        return {
            name: found if isinstance(found, str) else {x["name"]: _array(x) for x in found}
            for name, found in answer["results"].items()
        }


def _array(output):
    values = np.frombuffer(base64.b64decode(output["data"]), as_dtype(output["dtype"]))
    return values.reshape(output["shape"])
