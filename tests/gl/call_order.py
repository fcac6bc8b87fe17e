"""Follows the OpenGL calls that the engine issues, and finds a missing barrier or fence.

A software renderer does each command at once, so no result would show one. The rules are those of
"Explicit Synchronization" and "Mapping Buffer Data" in the OpenGL 4.6 specification.
"""

import ctypes
import functools
from collections import defaultdict

from webgl_engine.gl import enums as GL
from webgl_engine.gl.objects import staging, transfers
from webgl_engine.gl.platform.functions import Functions

FETCH, IMAGE = GL.TEXTURE_FETCH_BARRIER_BIT, GL.SHADER_IMAGE_ACCESS_BARRIER_BIT
FRAMEBUFFER, TEXTURE_UPDATE = GL.FRAMEBUFFER_BARRIER_BIT, GL.TEXTURE_UPDATE_BARRIER_BIT
BUFFER_UPDATE = GL.BUFFER_UPDATE_BARRIER_BIT


def names_at(pointer, count):
    return ctypes.cast(pointer, ctypes.POINTER(ctypes.c_uint))[:count]


class CallOrder:
    """Make it before the device. Barrier bits that are `ignored` count as missing."""

    def __init__(self, monkeypatch, ignored=0):
        self.faults, self.dispatches, self._ignored = set(), 0, ignored
        # For each texture, the bits that have not been issued since an image store to it.
        self._owed = {}
        # Those that anything has used since the last barrier for image access.
        self._used = set()
        self._bound, self._attached, self._texture_of = defaultdict(int), {}, {}
        self._sampled, self._images, self._targets = [], [], 1
        # The time of the GPU's last use of each mapped buffer, and what the host has waited for.
        self._clock, self._finished, self._fences, self._last_use = 0, 0, {}, {}
        self._mappings = {}
        find, copy = Functions.__getattr__, transfers._copy

        def watched(functions, name):
            function = find(functions, name)
            if observer := getattr(self, f"gl{name}", None):
                function = functools.partial(self._call, function, observer)
                setattr(functions, name, function)
            return function

        monkeypatch.setattr(Functions, "__getattr__", watched)
        monkeypatch.setattr(transfers, "_copy", lambda *a: (self._host_access(*a[:2]), copy(*a)))
        assert staging._MAPPING & GL.MAP_COHERENT_BIT, "a fence alone would not do"

    def _call(self, function, observer, *arguments):
        self._clock, self._result = self._clock + 1, function(*arguments)
        observer(*(getattr(argument, "value", argument) for argument in arguments))
        return self._result

    def _use(self, textures, bit, action):
        for texture in textures:
            if self._owed.get(texture, 0) & bit:
                self.faults.add(f"{action} after an image store")
            self._used.add(texture)

    def _use_buffer(self, target):
        if (buffer := self._bound[target]) in self._texture_of:
            self._use([self._texture_of[buffer]], BUFFER_UPDATE, "a buffer transfer")
        self._last_use[buffer] = self._clock

    def _host_access(self, *arrays):
        for buffer, (start, size) in self._mappings.items():
            touched = any(start <= array.ctypes.data < start + size for array in arrays)
            if touched and self._last_use.get(buffer, 0) > self._finished:
                self.faults.add("the host used mapped memory before its fence")

    def glMemoryBarrier(self, bits):
        bits &= ~self._ignored
        self._owed = {texture: owed & ~bits for texture, owed in self._owed.items()}
        if bits & IMAGE:
            self._used.clear()

    def glDispatchCompute(self, *groups):
        self.dispatches += 1
        if self._used.intersection(self._images):
            self.faults.add("an image store after another use")
        self._use(self._sampled, FETCH, "a fetch")
        self._used.update(self._images)
        self._owed |= dict.fromkeys(self._images, -1)

    def glDrawArrays(self, *vertices):
        targets = [self._attached[GL.COLOR_ATTACHMENT0 + n] for n in range(self._targets)]
        if set(targets) & set(self._sampled):
            self.faults.add("a draw to a texture that it samples")
        self._use(self._sampled, FETCH, "a fetch")
        self._use(targets, FRAMEBUFFER, "a draw")

    def glReadPixels(self, *area):
        self._use([self._attached[GL.COLOR_ATTACHMENT0]], FRAMEBUFFER, "reading pixels")
        self._use_buffer(GL.PIXEL_PACK_BUFFER)

    def glTexSubImage2D(self, target, *area):
        self._use([self._bound["texture", target]], TEXTURE_UPDATE, "writing pixels")
        self._use_buffer(GL.PIXEL_UNPACK_BUFFER)

    def glBufferSubData(self, target, *part):
        self._use_buffer(target)

    glGetBufferSubData = glBufferSubData

    def glCopyBufferSubData(self, source, target, *part):
        self._use_buffer(source)
        self._use_buffer(target)

    def glFenceSync(self, *condition):
        self._fences[self._result] = self._clock

    def glClientWaitSync(self, fence, *patience):
        if self._result != GL.TIMEOUT_EXPIRED:
            self._finished = max(self._finished, self._fences[fence])

    # State

    def glBindTextures(self, first, count, names):
        self._sampled = names_at(names, count)

    def glBindImageTextures(self, first, count, names):
        self._images = names_at(names, count)

    def glBindTexture(self, target, name):
        self._bound["texture", target] = name

    def glBindBuffer(self, target, name):
        self._bound[target] = name

    def glTexBuffer(self, target, internal_format, buffer):
        self._texture_of[buffer] = self._bound["texture", target]

    def glFramebufferTexture2D(self, target, attachment, kind, name, level):
        self._attached[attachment] = name

    def glDrawBuffers(self, count, attachments):
        self._targets = count

    def glMapBufferRange(self, target, offset, size, access):
        self._mappings[self._bound[target]] = self._result, size

    def glDeleteBuffers(self, count, names):
        (buffer,) = names_at(names, count)
        self._mappings.pop(buffer, None)
        self._last_use.pop(buffer, None)
        self._used.discard(self._texture_of.pop(buffer, None))
