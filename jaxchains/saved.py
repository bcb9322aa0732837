"""The names under which classes stand in saved files. A class may be renamed or moved; its name here may not."""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

CLASSES: dict[str, type] = {}
NAMES: dict[type, str] = {}


def saved_as(name: str) -> Callable[[Class], Class]:
    """For a dataclass or a named tuple. It is saved field by field, so a field that is added needs a default."""

    def register(cls: Class) -> Class:
        CLASSES[name] = cls
        NAMES[cls] = name
        return cls

    return register
