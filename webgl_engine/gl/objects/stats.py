"""What a device has done and what it holds."""

from dataclasses import dataclass


@dataclass
class Stats:
    """Counts since the device was opened. The byte totals cover textures and buffers."""

    programs_compiled: int = 0
    dispatches: int = 0
    bytes_uploaded: int = 0
    bytes_downloaded: int = 0
    texture_bytes: int = 0
    peak_texture_bytes: int = 0
    recordings: int = 0

    def count_storage(self, change: int) -> None:
        self.texture_bytes += change
        self.peak_texture_bytes = max(self.peak_texture_bytes, self.texture_bytes)
