"""The saved format: a NumPy zip archive with a JSON manifest, and no pickle."""

import dataclasses
import json
import os
import secrets
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np

VERSION = 1


def write(path: str | PathLike[str], value: Any) -> None:
    arrays: dict[str, Any] = {}
    manifest = {"format": "jaxchains", "version": VERSION, "value": _encode(value, arrays)}
    with replacing(path) as file:
        np.savez(file, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)


def read(path: str | PathLike[str], kinds: Mapping[str, type]) -> Any:
    """The value that `write` saved, with records rebuilt from the classes in `kinds`."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                manifest = json.loads(arrays["manifest"].tobytes())
                if manifest["version"] <= VERSION:
                    return _decode(manifest["value"], arrays, kinds)
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a whole result saved by jaxchains ({error}).") from error
    raise ValueError(
        f"{path} has format version {manifest['version']}, and this jaxchains reads up to {VERSION}. Upgrade it."
    )


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for `value`, in which every object has one key that names its type."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray):
        # Narrow floats such as bfloat16 have no place in NumPy's format, and widen without loss.
        arrays[name := f"array{len(arrays)}"] = value.astype(np.float32) if value.dtype.kind == "V" else value
        return {"array": name}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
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
            return [_decode(item, arrays, kinds) for item in value]
        case {"array": name}:
            return arrays[name]
        case {"dict": pairs}:
            return dict(_decode(pairs, arrays, kinds))
        case {"tuple": items}:
            return tuple(_decode(items, arrays, kinds))
        case {"record": [kind, fields]}:
            return kinds[kind](**_decode(fields, arrays, kinds))
    return value
