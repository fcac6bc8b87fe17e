"""Writing an export's folder. Only what an earlier export wrote there is ever replaced."""

import hashlib
import json
import tempfile
from importlib import resources
from pathlib import Path

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.export.manifest import PRODUCER, Manifest

PLAN = "plan.json"
_PLAYER = ("index.html", "player.d.ts", "player.js")


def write(manifest: Manifest, folder: Path) -> dict[str, int]:
    """The size of each file. All are written apart first, so a failure leaves the old ones."""
    if folder.exists() and not folder.is_dir():
        raise InvalidArgumentError(f"{str(folder)!r} is a file, and an export needs a folder")
    earlier = _earlier_files(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as name:
        staging = Path(name)
        digests = _stage(manifest, staging)
        for file, digest in digests.items():
            path = folder / file
            if path.exists() and _digest(path) not in (digest, earlier.get(file)):
                raise _in_the_way(path)
        for file in [*digests, PLAN]:
            (staging / file).replace(folder / file)
    for path in folder.iterdir():
        if path.name in earlier.keys() - digests.keys() and _digest(path) == earlier[path.name]:
            path.unlink()
    return {file: (folder / file).stat().st_size for file in [PLAN, *digests]}


def _stage(manifest: Manifest, folder: Path) -> dict[str, str]:
    """Write all the files, and give the digests of those beside the plan."""
    with (folder / "weights").open("wb") as weights:
        weights.writelines(manifest.weights())
    # Named by its contents, so that no browser pairs a new plan with weights from its cache.
    digest = _digest(folder / "weights")
    weights_file = (folder / "weights").replace(folder / f"weights-{digest[:12]}.bin").name
    for file in _PLAYER:
        (folder / file).write_bytes((resources.files(__package__) / "web" / file).read_bytes())
    digests = {weights_file: digest} | {file: _digest(folder / file) for file in _PLAYER}
    data = manifest.data(weights_file) | {"files": digests}
    (folder / PLAN).write_text(json.dumps(data, separators=(",", ":")), "ascii")
    return digests


def _earlier_files(folder: Path) -> dict[str, str]:
    if not (path := folder / PLAN).exists():
        return {}
    try:
        plan = json.loads(path.read_bytes())
        if plan["producer"] == PRODUCER:
            return dict(plan["files"])
    except (ValueError, KeyError, TypeError):
        pass
    raise _in_the_way(path)


def _in_the_way(path: Path) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{str(path)!r} is not as an export wrote it, so it is not overwritten: "
        "move it, or choose another folder"
    )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
