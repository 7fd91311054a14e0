"""The classes that describe one sample."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import sys
from collections.abc import Callable, ItemsView, KeysView, Sequence, ValuesView
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

import numpy as np
import torch

from arrowgraph.batching.containers import Rows, describe
from arrowgraph.batching.tensors import unwrap
from arrowgraph.exceptions import ArgumentTypeError, UnknownKeyError

# Items name their batch type, and batches collate items. `Batch` enters itself here as "eager" and
# `LazyBatch` as "lazy", so that the modules below them need not import them.
BATCH_TYPES: dict[str, Any] = {}


@dataclass_transform(field_specifiers=(dataclasses.field, dataclasses.Field))
class Batchable:
    """A sample that `collate` can batch. Every subclass is a data class, with no decorator.

    Annotations give the constructor (required fields first, mutable defaults copied), `repr` and
    `==`. What gets batched is `asdict()`: the instance's attributes, annotated or not.

    A class may define:

    - `batch_<name>(self, ...)`: a method `<name>` of its batches.
    - static `collate_<field>(values)` and `index_<field>(batched, index)`: how one field is
      batched, and how an item's value is found again.
    - static `get_batch_type()`: the class that is called with the list of items.
    """

    # False where a base's constructor does work that a generated one would skip.
    _generates_constructor: ClassVar[bool] = True
    # Refuses the attribute that calling `Class[T](...)` would leave, which would count as a field.
    __orig_class__ = property()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _declare_overridden_defaults(cls)
        annotated = inspect.get_annotations(cls)
        for name in annotated:
            _copy_default_for_each_item(cls, name)
        dataclasses.dataclass(init=False, repr=False, eq=False, match_args=False)(cls)
        inherits_generated = getattr(cls.__init__, "generated", False)
        wanted = cls._generates_constructor and (annotated or inherits_generated)
        if wanted and "__init__" not in vars(cls):
            _add_constructor(cls)

    def asdict(self) -> dict[str, Any]:
        """The attributes to batch, by name."""
        return self.__dict__

    @staticmethod
    def get_batch_type() -> Callable[[Any], Any]:
        """What `collate` calls with a list of these items."""
        return BATCH_TYPES["eager"]

    def _item_class(self) -> type[Batchable]:
        """The class that this item counts as; a view stands for another class than its own."""
        return type(self)

    @classmethod
    def _arrow_columns(cls, fields: dict[str, Any], names: list[str], own: Any) -> dict[str, Any]:
        """Which of the columns `names` to read, each with an `Annotation` or None.

        `fields` has the annotations of the class's fields, and `own` is that of the items.
        """
        return fields or dict.fromkeys(names)

    @classmethod
    def _batch_of_columns(cls, length: int, columns: dict[str, Any]) -> Any:
        """The batch, once those columns are converted."""
        return BATCH_TYPES["eager"]._of(cls, length, columns)

    def _shown(self) -> dict[str, Any]:
        names = [field.name for field in declared_fields(self._item_class()) if field.repr]
        return {name: getattr(self, name) for name in names if hasattr(self, name)} or self.asdict()

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self._shown().items())
        return f"{type(self).__name__}({shown})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Batchable) or other._item_class() is not self._item_class():
            return NotImplemented
        return same_values(self._compared(), other._compared())

    def _compared(self) -> dict[str, Any]:
        fields = declared_fields(self._item_class())
        if not fields or not self._item_class()._generates_constructor:
            return self.asdict()
        return {field.name: getattr(self, field.name, None) for field in fields if field.compare}


def check_batchable(items: Sequence[Any], kind: type = Batchable) -> None:
    if all(issubclass(each, kind) for each in set(map(type, items))):
        return
    for place, item in enumerate(items):
        if not (isinstance(item, Batchable) and issubclass(item._item_class(), kind)):
            raise ArgumentTypeError(
                f"Item {place} is a {type(item).__name__}, which is not a {kind.__name__}."
            )


def declared_fields(cls: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()


def field_hook(cls: type, kind: str, name: str) -> Callable[..., Any] | None:
    """The class's `collate_<name>` or `index_<name>`, if it has one."""
    hook = getattr(cls, _hook_name(kind, name), None)
    return hook if callable(hook) else None


@lru_cache(4096)
def _hook_name(kind: str, name: str) -> str:
    return sys.intern(f"{kind}_{name}")  # only interned names hit Python's attribute cache


def same_values(first: Any, second: Any) -> bool:
    """`==`, with tensors and arrays compared as wholes."""
    if first is second:
        return True
    pair = unwrap(first), unwrap(second)
    if all(isinstance(each, torch.Tensor) for each in pair):
        return torch.equal(*pair)
    if any(isinstance(each, torch.Tensor | np.ndarray) for each in pair):
        return np.array_equal(*pair)
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(
            same_values(value, second[key]) for key, value in first.items()
        )
    if any(isinstance(first, kind) and isinstance(second, kind) for kind in (list, tuple, Rows)):
        return len(first) == len(second) and all(map(same_values, first, second))
    return bool(first == second)


def _declare_overridden_defaults(cls: type) -> None:
    """`n = 5` in a subclass changes the default of an inherited field, annotated again or not."""
    annotated = inspect.get_annotations(cls)
    overridden = {
        field.name: field.type
        for field in declared_fields(cls)
        if field.name in vars(cls) and not hasattr(vars(cls)[field.name], "__get__")
    }
    if overridden.keys() - annotated.keys():
        cls.__annotations__ = overridden | annotated


def _copy_default_for_each_item(cls: type, name: str) -> None:
    default = vars(cls).get(name)
    mutable = type(default).__hash__ is None or isinstance(default, torch.Tensor)
    if mutable and "ClassVar" not in str(inspect.get_annotations(cls)[name]):
        setattr(cls, name, dataclasses.field(default_factory=partial(copy.deepcopy, default)))


def _add_constructor(cls: Any) -> None:
    """Take the constructor of a standard data class that has the required fields first."""
    fields = sorted(
        cls.__dataclass_fields__.values(),
        key=lambda field: (
            field.default is not dataclasses.MISSING
            or field.default_factory is not dataclasses.MISSING
        ),
    )
    namespace = {field.name: copy.copy(field) for field in fields}
    namespace["__annotations__"] = {field.name: field.type for field in fields}
    namespace["__module__"] = cls.__module__  # where "ClassVar" and "InitVar" are looked up
    if hasattr(cls, "__post_init__"):
        namespace["__post_init__"] = cls.__post_init__
    ordered: Any = dataclasses.dataclass(repr=False, eq=False)(type(cls.__name__, (), namespace))
    ordered.__init__.generated = True
    cls.__init__ = ordered.__init__
    cls.__match_args__ = ordered.__match_args__  # type: ignore[misc]


class DFRow(Batchable):
    """A `Batchable` with free-form fields, read as `row.name` or `row["name"]`."""

    def __init__(self, /, **fields: Any) -> None:
        self.__dict__.update(fields)

    def keys(self) -> KeysView[str]:
        """The names of the fields."""
        return self.asdict().keys()

    def values(self) -> ValuesView[Any]:
        """The values of the fields."""
        return self.asdict().values()

    def items(self) -> ItemsView[str, Any]:
        """The `(name, value)` pairs."""
        return self.asdict().items()

    def __getitem__(self, name: str) -> Any:
        fields = self.asdict()
        if name not in fields:
            raise UnknownKeyError(f"The row has no field {name!r}. It has: {', '.join(fields)}.")
        return fields[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def __contains__(self, name: str) -> bool:
        return name in self.asdict()

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={describe(value)}" for name, value in self.asdict().items())
        return f"{type(self).__name__}({shown})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        def __setattr__(self, name: str, value: Any) -> None: ...
