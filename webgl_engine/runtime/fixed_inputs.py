"""The textures that all runs of a recording read: weights, and what follows from them alone."""

from collections.abc import Iterable
from typing import cast

from webgl_engine.gl.objects import interrupts
from webgl_engine.plans.hoisting import Hoisted
from webgl_engine.plans.plan import make_plan
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.tape import Tape
from webgl_engine.textures.tensor import TextureData


class FixedInputs:
    """What is to be done before the first run of a plan that reads these `inputs`."""

    def __init__(self, tape: Tape, inputs: Iterable[TextureData], hoisted: Hoisted) -> None:
        self._plan, sources = make_plan(hoisted.steps, hoisted.results)
        self._sources = cast(list[TextureData], sources)
        self._results = cast(list[TextureData], hoisted.results)
        self._uploads = {data: tape.uploads.get(data) for data in (*self._sources, *inputs)}

    def fill(self, handler: InferenceHandler) -> None:
        """The weights are uploaded while the driver compiles."""
        commands = handler.link(self._plan)
        for data, source in self._uploads.items():
            interrupts.deliver()
            if data.awaits_upload:
                handler.allocate(data, source)
        for data in self._results:
            handler.allocate_for_good(data)
        handler.execute(commands, [data.name for data in (*self._sources, *self._results)])
