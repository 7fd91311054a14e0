"""The negatives of TGB's knowledge graphs."""

from typing import Any

from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.registry import hook
from arrowgraph.hooks.tgb.base import Root, TGBHook, check_bounds


@hook
class TGBTKGNegativeEdgeSamplerHook(TGBHook):
    """As `TGBNegativeEdgeSamplerHook`, for a `tkgl-*` dataset.

    An edge's candidates are the ids from `first_dst_id` to `last_dst_id`, both included, less
    those that the file rules out. The file of `tkgl-wikidata` lists the candidates themselves.
    """

    _cls_requires = {"edge_type"}
    _prefix = "tkgl-"

    def __init__(
        self,
        dataset_name: Any,
        split_mode: str,
        first_dst_id: int | None = None,
        last_dst_id: int | None = None,
        id: str | None = None,
        *,
        root: Root = "datasets",
    ) -> None:
        check_bounds("dst", first_dst_id, last_dst_id)
        destinations = None
        if isinstance(dataset_name, str) and dataset_name != "tkgl-wikidata":
            if first_dst_id is None or last_dst_id is None:
                raise ArgumentError(f"{dataset_name} needs first_dst_id and last_dst_id")
            destinations = range(first_dst_id, last_dst_id + 1)
        super().__init__(dataset_name, split_mode, id, root, destinations)
