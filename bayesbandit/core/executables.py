"""Compiled code, kept on disk for later processes. JAX's own cache and settings are left alone."""

import copyreg
import hashlib
import os
import pickle
import platform
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

MOST_BYTES = 2**29
"""Beyond this, what was used longest ago is deleted."""
WORTH_KEEPING = 0.1
"""The seconds of compiling below which a file would gain little."""

# JAX 0.12 would unpickle this singleton as a copy, which makes loaded code give unequal types.
_layout = getattr(jax.core.ShapedArray((), np.dtype(bool)), "layout", None)
if repr(_layout) == "AutoLayout":
    copyreg.pickle(type(_layout), repr)


def compiled(lowered: Any, options: Any) -> Any:
    """`lowered.compile()`, from the cache if it is there. `options` are the compiler's."""
    # A callback is an address in this process.
    if (home := _folder()) is None or "callback" in (text := lowered.as_text()):
        return lowered.compile()
    file = home / f"{_key(text, lowered, options)}.xla"
    with suppress(OSError, zlib.error):  # It is missing, or fails its checksum.
        data = zlib.decompress(file.read_bytes())
        _mark_used(file)
        trees = lowered.in_tree, lowered.out_tree
        return serialize_executable.deserialize_and_load(data, *trees, None, jax.devices()[:1])
    start, executable = time.perf_counter(), lowered.compile()
    if time.perf_counter() - start > WORTH_KEEPING:
        with suppress(OSError, ValueError, NotImplementedError, pickle.PicklingError):
            _save(file, zlib.compress(serialize_executable.serialize(executable)[0], 1))
    return executable


def _folder() -> Path | None:
    """None unless it is this user's alone, since loading a file runs its code."""
    given = os.environ.get("BAYESBANDIT_CACHE")
    if given == "" or jax.config.values["jax_compilation_cache_dir"] or jax.device_count() > 1:
        return None
    with suppress(OSError, RuntimeError):
        caches = given or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        home = Path(caches, "" if given else "bayesbandit", "compiled")
        home.mkdir(0o700, parents=True, exist_ok=True)
        found = home.stat()
        if os.name != "posix" or (found.st_uid == os.geteuid() and not found.st_mode & 0o077):
            return home
    return None


def _key(text: str, lowered: Any, options: Any) -> str:
    """The program with its constants, and all else that decides the machine code."""
    device, features = jax.devices()[0], np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    parts = [
        jax.tree.leaves(lowered.args_info),
        [*map(_digest, lowered._lowering.const_args)],  # From JAX 0.12, the text lacks these.
        [(x.shape, str(x.dtype), x.weak_type) for x in jax.tree.leaves(lowered.out_info)],
        (jax.__version__, jaxlib.__version__, platform.python_version(), platform.machine()),
        (device.device_kind, device.client.platform_version, features),
        (dict(options or {}), os.environ.get("XLA_FLAGS"), sorted(jax.config.values.items())),
    ]
    return hashlib.sha256(f"{parts}{text}".encode()).hexdigest()


def _digest(constant: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
    values = np.asarray(jax.random.key_data(constant) if is_key else constant)
    return hashlib.sha256(values.tobytes()).digest()


def _mark_used(file: Path) -> None:
    """The time is given, since the file system's own clock moves in steps of milliseconds."""
    os.utime(file, ns=(time.time_ns(),) * 2)


def _save(file: Path, data: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=file.parent, suffix=".xla", delete=False) as draft:
        draft.write(data)
    os.replace(draft.name, file)
    _mark_used(file)
    room, found = MOST_BYTES, {x: x.stat() for x in file.parent.glob("*.xla")}
    for other in sorted(found, key=lambda x: -found[x].st_mtime_ns):
        if (room := room - found[other].st_size) < 0:
            other.unlink()
