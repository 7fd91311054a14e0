"""What is public, read from the code.

Nothing here may depend on the version of Python or of another library. So annotations are left
out, and so are members that a class inherits from outside the package.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import textwrap
from functools import cache

import click

from arrowgraph.binary.folder import GraphMeta
from arrowgraph.cli import main
from arrowgraph.inspection.verification import Verified

# A name is described under the first of these that offers it.
MODULES = [
    f"arrowgraph.{name}".rstrip(".")
    for name in (
        *("exceptions", "", "data", "data.split", "hooks", "hooks.registry", "decoders", "binary"),
        *("pyg", "util.seed", "util.logging", "constants", "core"),
        *("core.batch", "core.graph", "core.timedelta", "graph", "hooks.hook_manager"),
        *("hooks.analytics", "hooks.analytics.batch_analytics", "hooks.analytics.node_analytics"),
        *("hooks.batch_analytics", "hooks.node_analytics"),
    )
]

# Users get these from us, so their constructors are ours to change.
NOT_CONSTRUCTED = {
    "BatchContext",
    "Dataset",
    "BatchStream",
    "BatchView",
    "GraphBatchView",
    "Neighbors",
    "DGHook",
}

# These lack an underscore only because Lightning finds a constructor's arguments by their names.
NOT_PROMISED = {("HookedLoader", "dg"), ("NodeLoader", "nodes")}

# Results whose class has no public name, and those of their attributes that are promised.
RESULTS = {
    "Dataset.verify()": (Verified, "files bytes"),
    "MemoryGraph.meta": (
        GraphMeta,
        """version node_count edge_count node_type_count edge_type_count node_feature_count
        edge_feature_count partition_count node_count_per_type edge_count_per_type watermark""",
    ),
}

OPERATORS = {
    "__call__": "x(...)",
    "__len__": "len(x)",
    "__iter__": "for ... in x",
    "__getitem__": "x[i]",
    "__setitem__": "x[i] = ...",
    "__contains__": "... in x",
    "__enter__": "with x",
}


@dataclasses.dataclass(frozen=True)
class Member:
    """`detail` is a signature, ` = value` or nothing. Two are equal if they promise the same."""

    name: str
    kind: str
    detail: str = ""
    doc: str = dataclasses.field(default="", compare=False)


@dataclasses.dataclass(frozen=True)
class Name:
    """A name in a public module. `same_as` is its full name where it is described, if elsewhere."""

    module: str
    name: str
    value: object
    same_as: str | None


@cache
def names():
    found, first = [], {}
    for path in MODULES:
        module = importlib.import_module(path)
        values = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
        for name, value in values.items():
            if getattr(value, "__name__", name) == name:
                first.setdefault(id(value), f"{path}.{name}")
        for name, value in values.items():
            home = first[id(value)]
            found.append(Name(path, name, value, None if home == f"{path}.{name}" else home))
    return found


def signature(function):
    parameters = [
        each.replace(annotation=each.empty, default=_default(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters))


def constructor(cls):
    """The signature, or nothing for a class that users do not call."""
    if cls.__name__ in NOT_CONSTRUCTED or issubclass(cls, enum.Enum | BaseException):
        return ""
    for base in filter(_is_ours, cls.__mro__):
        if "__init__" in vars(base):
            return signature(base.__init__)
        if "__new__" in vars(base):
            return signature(base.__new__).replace("(cls, ", "(")
    return "()"


def bases(cls):
    """The nearest bases that users can name: public ones, and other libraries'."""
    found = []
    for base in cls.__bases__:
        package = base.__module__.partition(".")[0]
        if _is_ours(base) and not any(each.value is base for each in names()):
            found += bases(base)
        elif package not in ("abc", "typing") and base is not object:
            found.append(base)
    return [one for one in dict.fromkeys(found) if not any(one in b.__mro__[1:] for b in found)]


def class_name(cls):
    if _is_ours(cls) or cls.__module__ == "builtins":
        return cls.__name__
    return f"{cls.__module__.removesuffix('.dataloader')}.{cls.__name__}"


def own_members(cls):
    """The members that no public base has in the same form."""
    inherited = [each for base in filter(_is_ours, bases(cls)) for each in members(base)]
    return [each for each in members(cls) if each not in inherited]


@cache
def members(cls):
    if issubclass(cls, enum.Enum):
        return [Member(each.name, "attribute", f" = {each.value}") for each in cls]
    found = dict.fromkeys(
        name
        for base in filter(_is_ours, cls.__mro__)
        for name in (*inspect.get_annotations(base), *vars(base), *_assigned(base))
        if not name.startswith("_") or name in OPERATORS
        if (base.__name__, name) not in NOT_PROMISED
    )
    return [_member(cls, name) for name in found]


def summary(value):
    """The first paragraph of the object's own docstring, as one line."""
    text = value.__doc__ or ""
    if isinstance(value, type) and text.startswith(f"{value.__name__}("):  # made by `dataclass`
        return ""
    return " ".join(inspect.cleandoc(text).partition("\n\n")[0].split())


def commands():
    context = click.Context(main)
    return [main.get_command(context, name) for name in main.list_commands(context)]


def usage(parameter):
    """An argument or an option as it is typed."""
    if isinstance(parameter, click.Argument):
        name = parameter.name.upper() + ("..." if parameter.nargs == -1 else "")
        return name if parameter.required else f"[{name}]"
    flags = ", ".join(sorted(parameter.opts, key=len) + parameter.secondary_opts)
    if parameter.is_flag:
        return flags
    if isinstance(parameter.type, click.Choice):
        return f"{flags} {'|'.join(parameter.type.choices)}"
    is_number = isinstance(parameter.type, click.types.IntParamType)
    return f"{flags} {parameter.metavar or ('N' if is_number else 'PATH')}"


def default_of(option):
    """As it would be typed, or None. Click's versions differ in how they say that there is none."""
    if not isinstance(option.default, str | int):
        return None
    if option.is_flag:
        pair = option.secondary_opts and (option.opts if option.default else option.secondary_opts)
        return pair[0] if pair else None
    return str(option.default)


class _Text(str):
    __repr__ = str.__str__


def _default(value):
    if isinstance(value, enum.Enum):
        return _Text(f"{type(value).__name__}.{value.name}")
    if isinstance(value, type) and value is not inspect.Parameter.empty:
        return _Text(value.__name__)
    if type(value).__module__ == "dataclasses":  # DGData's factories, which all give None
        return None
    return _Text("...") if type(value) is object else value


def _is_ours(cls):
    return cls.__module__.startswith("arrowgraph.")


def _member(cls, name):
    owners = [base for base in cls.__mro__ if _is_ours(base) and name in vars(base)]
    raw = vars(owners[0])[name] if owners else None
    value = getattr(cls, name) if owners else None
    if isinstance(raw, property):
        return Member(name, "attribute", doc=summary(raw))
    if not inspect.isroutine(value):
        # What a hook declares is part of its contract. Other defaults show in the constructor.
        is_declared = name in ("requires", "produces", "has_state") and owners
        return Member(name, "attribute", f" = {_literal(value)}" if is_declared else "")
    if name in OPERATORS:
        return Member(name, "operator")
    kind = "class method" if isinstance(raw, classmethod | staticmethod) else "method"
    docs = (summary(getattr(base, name)) for base in owners)
    return Member(name, kind, signature(value), next(filter(None, docs), ""))


def _literal(value):
    return f"{{{', '.join(sorted(value))}}}" if isinstance(value, set) else repr(value)


def _assigned(cls):
    """The attributes that the class's methods set, or that it declares for type checkers alone."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    for block in (node for node in tree.body if isinstance(node, ast.If)):
        yield from (each.target.id for each in block.body if isinstance(each, ast.AnnAssign))
    for node in ast.walk(tree):
        is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_set and getattr(node.value, "id", None) == "self":
            yield node.attr
