"""The saved format: a NumPy zip archive with a JSON manifest, and no pickle."""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from typing import IO, Any, NamedTuple

import jax
import numpy as np

from jaxchains import saved
from jaxchains.checks import FilePath
from jaxchains.results.writing import writing

VERSION = 1
# Flipped bits in a zip file's headers can also ask for a password, another compression or an impossible seek.
_DAMAGE = zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError, RuntimeError, OSError, zlib.error


class Format(NamedTuple):
    """A kind of archive: its `name` in the manifest, and its `noun` in messages."""

    name: str
    noun: str


RESULT = Format("jaxchains", "result")
CHECKPOINT = Format("jaxchains checkpoint", "checkpoint")


def write(path: FilePath, form: Format, **parts: object) -> None:
    """Save records, arrays and plain containers of them. Every archive has the part `value`."""
    arrays: dict[str, Any] = {}
    encoded = {name: _encode(part, arrays, exact=name == "state") for name, part in parts.items() if part is not None}
    manifest = {"format": form.name, "version": VERSION, **encoded}
    with writing(path) as file:
        np.savez(file, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)


def read(file: IO[bytes], name: str, form: Format, part: str = "value") -> Any:
    """A part of an open file, whose `name` is for messages. Read as a result, a checkpoint gives the one it holds."""
    try:
        with zipfile.ZipFile(file) as members, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if members.testzip():  # before NumPy trusts any array's header
                raise ValueError("a checksum is wrong")
            manifest = json.loads(arrays["manifest"].tobytes())
            if manifest["format"] != form.name:
                if form == CHECKPOINT:
                    raise ValueError("it is a result")
                part = "result"
            if manifest["version"] <= VERSION and (part in manifest or part != "result"):
                return _decode(manifest[part], arrays)
    except _DAMAGE as error:
        raise ValueError(f"{name} is not a whole {form.noun} saved by jaxchains ({error}).") from error
    if manifest["version"] <= VERSION:
        raise ValueError(f"{name} is a checkpoint that holds no result yet. Repeat its call to go on from it.")
    raise ValueError(
        f"{name} has format version {manifest['version']}, and this jaxchains reads up to {VERSION}. Upgrade it."
    )


def fields_of(record: Any) -> dict[str, Any]:
    """Those of a dataclass or a named tuple by name, not copied."""
    if isinstance(record, tuple):
        return record._asdict()  # type: ignore[attr-defined]
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def is_flat(items: Iterable[Any]) -> bool:
    """Whether JSON holds each of these as it is. A million labels are too many to convert one by one."""
    return set(map(type, items)) <= {int, str, bool, type(None)}


def _encode(value: Any, arrays: dict[str, np.ndarray], exact: bool) -> Any:
    """JSON for `value`, in which every object has one key that names its type.

    If `exact`, all comes back with the type that it had, or is refused.
    """

    def encode(part: object) -> Any:
        return _encode(part, arrays, exact)

    if exact and (isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.dtype.isbuiltin == 2)):
        return {"bytes": [encode(np.frombuffer(value.tobytes(), np.uint8)), value.dtype.name, value.shape]}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray):
        name = f"array{len(arrays)}"
        # Narrow floats such as bfloat16 have no place in NumPy's format, and widen without loss.
        arrays[name] = value.astype(np.float32) if value.dtype.kind == "V" else value
        return {"array": name}
    if isinstance(value, list):
        return value if is_flat(value) else list(map(encode, value))
    if isinstance(value, dict):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if type(value) is tuple:
        return {"tuple": encode(list(value))}
    if type(value) in saved.NAMES:
        return {"record": [saved.NAMES[type(value)], encode(fields_of(value))]}
    if not exact:
        return encode(without_class(value))
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    raise TypeError(f"A {type(value).__name__} cannot be part of a saved state.")


def without_class(value: Any) -> dict[str, Any] | str:
    """An object of the user's own class cannot be rebuilt without running code: keep its fields, or else its text."""
    children = jax.tree.leaves_with_path(value, is_leaf=lambda node: node is not value)
    if children and not children[0][0]:
        return str(value)
    return {jax.tree_util.keystr(path, simple=True): child for path, child in children}


def _decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match value:
        case list():
            return value if is_flat(value) else [_decode(item, arrays) for item in value]
        case {"array": name}:
            return arrays[name]
        case {"bytes": [raw, dtype, shape]}:
            return _decode(raw, arrays).view(dtype).reshape(shape)[()]
        case {"dict": pairs}:
            return dict(_decode(pairs, arrays))
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case {"range": ends}:
            return range(*ends)
        case {"record": [name, fields]}:
            return saved.CLASSES[name](**_decode(fields, arrays))
    return value
