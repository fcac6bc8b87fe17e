"""Checks that shaders make, and whose outcome comes back with the results."""

from collections.abc import Callable, Sequence

import numpy as np

from webgl_engine.gl.objects.context import Context
from webgl_engine.tensors.checks import RangeCheck, failure
from webgl_engine.tensors.dtypes import Array


class Verdict:
    """The download of the texel that shaders/indexing/check.glsl writes for some checks."""

    def __init__(
        self, context: Context, download: Callable[[], Array], checks: Sequence[RangeCheck]
    ) -> None:
        self._context, self._checks = context, checks
        self._download: Callable[[], Array] | None = download
        self._complaint: str | None = None

    @property
    def has_passed(self) -> bool:
        return self._download is None and self._complaint is None

    def enforce(self) -> None:
        """Wait for the verdict, and raise if a check has failed."""
        if self._download is not None:
            with self._context:
                self._receive()
        if self._complaint is not None:
            raise failure(self._complaint)

    def _receive(self) -> None:
        # Another thread may have had its turn first.
        if self._download is not None:
            texel = self._download()
            number, place = texel[:2].tolist()
            if number:
                self._complaint = self._checks[number - 1].complaint(texel.view(np.int64)[1], place)
            self._download = None
