"""Named functions that set up a hook manager."""

from collections.abc import Callable
from typing import Any, TypeVar

from arrowgraph.constants import RECIPE_TGB_LINK_PRED
from arrowgraph.core import DGraph
from arrowgraph.core.context import whole
from arrowgraph.core.lookups import destinations
from arrowgraph.exceptions import ArgumentError, EmptyGraphError, UndefinedRecipe
from arrowgraph.hooks.contract import DGHook
from arrowgraph.hooks.hook_manager import HookManager
from arrowgraph.hooks.negatives.uniform import NegativeEdgeSamplerHook
from arrowgraph.hooks.tgb import (
    Root,
    TGBNegativeEdgeSamplerHook,
    TGBTHGNegativeEdgeSamplerHook,
    TGBTKGNegativeEdgeSamplerHook,
)

Recipe = TypeVar("Recipe", bound=Callable[..., Any])


class RecipeRegistry:
    """Recipes by name, for the whole process."""

    _recipes: dict[str, Callable[..., Any]] = {}

    @classmethod
    def register(cls, name: str) -> Callable[[Recipe], Recipe]:
        """Decorator: store the function under `name`, in place of any that was there."""
        if not isinstance(name, str):
            raise ArgumentError("A recipe needs a name: @RecipeRegistry.register('my_recipe')")

        def store(recipe: Recipe) -> Recipe:
            cls._recipes[name] = recipe
            return recipe

        return store

    @classmethod
    def build(cls, name: str, **kwargs: Any) -> Any:
        """Call the recipe with `kwargs`. An unknown name raises `UndefinedRecipe`."""
        if name not in cls._recipes:
            raise UndefinedRecipe(f"No recipe is named {name!r}. There are: {sorted(cls._recipes)}")
        return cls._recipes[name](**kwargs)


@RecipeRegistry.register(RECIPE_TGB_LINK_PRED)
def build_tgb_link_pred(
    dataset_name: str, train_dg: DGraph, root: Root = "datasets"
) -> HookManager:
    """Keys "train", "val" and "test": random negatives for the first, TGB's for the others.

    Training negatives lie between the lowest and highest training destination, both included.
    """
    trained = destinations(train_dg)
    if not len(trained):
        raise EmptyGraphError("train_dg has no edges, so there is no range to draw negatives from")
    manager = HookManager(["train", "val", "test"])
    manager.register("train", NegativeEdgeSamplerHook(int(trained[0]), int(trained[-1]) + 1))
    for split in ("val", "test"):
        manager.register(split, _official_negatives(dataset_name, split, train_dg, root))
    return manager


def _official_negatives(name: str, split: str, dg: DGraph, root: Root) -> DGHook:
    if name.startswith("thgl-"):
        return TGBTHGNegativeEdgeSamplerHook(name, split, root=root)
    if name.startswith("tkgl-"):
        everyone = destinations(whole(dg))
        first, last = int(everyone[0]), int(everyone[-1])
        return TGBTKGNegativeEdgeSamplerHook(name, split, first, last, root=root)
    return TGBNegativeEdgeSamplerHook(name, split, root=root)
