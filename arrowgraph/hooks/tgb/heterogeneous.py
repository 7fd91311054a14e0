"""The negatives of TGB's heterogeneous graphs."""

from typing import Any

from torch import Tensor

from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.registry import hook
from arrowgraph.hooks.tgb.base import Root, TGBHook, check_bounds


@hook
class TGBTHGNegativeEdgeSamplerHook(TGBHook):
    """As `TGBNegativeEdgeSamplerHook`, for a `thgl-*` dataset.

    The file holds the lists in full, so the id bounds and `node_type` are only checked.
    """

    _cls_requires = {"edge_type"}
    _prefix = "thgl-"

    def __init__(
        self,
        dataset_name: Any,
        split_mode: str,
        first_node_id: int | None = None,
        last_node_id: int | None = None,
        node_type: Tensor | None = None,
        id: str | None = None,
        *,
        root: Root = "datasets",
    ) -> None:
        check_bounds("node", first_node_id, last_node_id)
        if node_type is not None and last_node_id is not None and len(node_type) < last_node_id:
            raise ArgumentError(
                f"node_type has {len(node_type)} entries, too few for last_node_id={last_node_id}"
            )
        super().__init__(dataset_name, split_mode, id, root)
