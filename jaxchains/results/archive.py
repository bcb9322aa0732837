"""The saved format: a NumPy zip archive with a JSON manifest, and no pickle."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import IO, Any, NamedTuple

import jax
import numpy as np

from jaxchains.checks import FilePath
from jaxchains.results.writing import writing

VERSION = 1
# Flipped bits in a zip file's headers can also ask for a password, another compression or an impossible seek.
_DAMAGE = zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError, RuntimeError, OSError, zlib.error


class Format(NamedTuple):
    """A kind of archive: its `name` in the manifest, and its `noun` in messages."""

    name: str
    noun: str
    exact: bool  # whether NumPy's scalars and JAX's narrow floats keep their types


RESULT = Format("jaxchains", "result", exact=False)
CHECKPOINT = Format("jaxchains checkpoint", "checkpoint", exact=True)


def write(path: FilePath, value: Any, form: Format = RESULT, result: Any = None) -> None:
    """Save records, arrays and plain containers of them. A checkpoint with a `result` can be read as that one."""
    arrays: dict[str, Any] = {}
    value = jax.tree.map(_Exact.where_needed, value) if form.exact else value
    manifest = {"format": form.name, "version": VERSION, "value": _encode(value, arrays)}
    if result is not None:
        manifest["result"] = _encode(result, arrays)
    with writing(path) as file:
        np.savez(file, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)


def read(path: FilePath, kinds: Mapping[str, type]) -> Any:
    """The value that `write` saved, with records rebuilt from the classes in `kinds`."""
    with open(path, "rb") as file:
        return decoded(file, str(path), kinds, RESULT)


def decoded(file: IO[bytes], name: str, kinds: Mapping[str, type], form: Format) -> Any:
    """The value in an open file, whose `name` is for messages."""
    try:
        with zipfile.ZipFile(file) as members, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if members.testzip():  # before NumPy trusts any array's header
                raise ValueError("a checksum is wrong")
            manifest = json.loads(arrays["manifest"].tobytes())
            part = "value" if manifest["format"] == form.name else "result"
            if part == "result" and (form != RESULT or part not in manifest):
                raise ValueError("it is a result" if form != RESULT else "it is a checkpoint: repeat its call")
            if manifest["version"] <= VERSION:
                return _decode(manifest[part], arrays, kinds)
    except _DAMAGE as error:
        raise ValueError(f"{name} is not a whole {form.noun} saved by jaxchains ({error}).") from error
    raise ValueError(
        f"{name} has format version {manifest['version']}, and this jaxchains reads up to {VERSION}. Upgrade it."
    )


def fields_of(record: Any) -> dict[str, Any]:
    """A dataclass's fields by name, not copied."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def is_flat(items: Iterable[Any]) -> bool:
    """Whether JSON holds each of these as it is. A million labels are too many to convert one by one."""
    return set(map(type, items)) <= {int, str, bool, type(None)}


@dataclasses.dataclass
class _Exact:
    """A NumPy value that would otherwise come back with another type."""

    value: Any

    @classmethod
    def where_needed(cls, leaf: Any) -> Any:
        scalar = isinstance(leaf, np.generic)
        return cls(leaf) if scalar or (isinstance(leaf, np.ndarray) and leaf.dtype.isbuiltin == 2) else leaf


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for `value`, in which every object has one key that names its type."""
    if isinstance(value, _Exact):
        raw = _encode(np.frombuffer(value.value.tobytes(), np.uint8), arrays)
        return {"bytes": [raw, value.value.dtype.name, value.value.shape]}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray):
        # Narrow floats such as bfloat16 have no place in NumPy's format, and widen without loss.
        arrays[name := f"array{len(arrays)}"] = value.astype(np.float32) if value.dtype.kind == "V" else value
        return {"array": name}
    if isinstance(value, list):
        return value if is_flat(value) else [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"dict": [[_encode(key, arrays), _encode(item, arrays)] for key, item in value.items()]}
    if type(value) is tuple:
        return {"tuple": _encode(list(value), arrays)}
    if type(value).__name__ in getattr(value, "kinds", ()):
        return {"record": [type(value).__name__, _encode(fields_of(value), arrays)]}
    return _encode(without_class(value), arrays)


def without_class(value: Any) -> dict[str, Any] | str:
    """An object of the user's own class cannot be rebuilt without running code: keep its fields, or else its text."""
    children = jax.tree.leaves_with_path(value, is_leaf=lambda node: node is not value)
    if children and not children[0][0]:
        return str(value)
    return {jax.tree_util.keystr(path, simple=True): child for path, child in children}


def _decode(value: Any, arrays: Mapping[str, np.ndarray], kinds: Mapping[str, type]) -> Any:
    match value:
        case list():
            return value if is_flat(value) else [_decode(item, arrays, kinds) for item in value]
        case {"array": name}:
            return arrays[name]
        case {"bytes": [raw, dtype, shape]}:
            return _decode(raw, arrays, kinds).view(dtype).reshape(shape)[()]
        case {"dict": pairs}:
            return dict(_decode(pairs, arrays, kinds))
        case {"tuple": items}:
            return tuple(_decode(items, arrays, kinds))
        case {"record": [kind, fields]}:
            return kinds[kind](**_decode(fields, arrays, kinds))
    return value
