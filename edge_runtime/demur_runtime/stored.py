"""The names under which dataclasses are saved.

These names, and not those of classes and fields, are the file format. So the code's own names
can change freely, while a change to a stored name needs a new format version and a migration.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)

_CLASSES: dict[str, type] = {}
_KINDS: dict[type, str] = {}
_FIELDS: dict[type, dict[str, str]] = {}  # a stored key → the field that it fills


def stored(kind: str | None, *keys: str, **renamed: str) -> Callable[[Class], Class]:
    """Let a dataclass be saved as `kind`, or with no kind declare the keys of a base class.

    Each of `keys` fills the field of its name, and `key="field"` a field of another name. A file
    may lack the key of a field that has a default.
    """

    def declare(cls: Class) -> Class:
        fields = {key: name for base in cls.__mro__ for key, name in _FIELDS.get(base, {}).items()}
        _FIELDS[cls] = fields = fields | {key: key for key in keys} | renamed
        wanted = {field.name for field in dataclasses.fields(cls) if field.init}
        if unmatched := wanted.symmetric_difference(fields.values()):
            raise TypeError(f"@stored and the fields of {cls.__name__} differ in {unmatched}")
        if kind is not None:
            _CLASSES[kind], _KINDS[cls] = cls, kind
        return cls

    return declare


def kind_of(value: Any) -> str:
    return _KINDS[type(value)]


def stored_content(value: Any) -> dict[str, Any]:
    """A dataclass's fields, by their stored keys."""
    return {key: getattr(value, name) for key, name in _FIELDS[type(value)].items()}


def chosen_content(value: Any) -> dict[str, Any]:
    """Without the fields that hold their defaults, such as those that a later release adds."""
    defaults = {field.name: field.default for field in dataclasses.fields(value)}
    return {
        key: item
        for key, name in _FIELDS[type(value)].items()
        if getattr(item := getattr(value, name), "ndim", 0) or item != defaults[name]
    }


def restore(kind: str, content: Mapping[str, Any]) -> Any:
    """The dataclass that a file describes. Only a declared one is ever built."""
    cls = _CLASSES[kind]
    return cls(**{_FIELDS[cls][key]: value for key, value in content.items()})
