"""The negatives of TGB's plain link datasets."""

from typing import Any

from arrowgraph.hooks.registry import hook
from arrowgraph.hooks.tgb.base import Root, TGBHook


@hook
class TGBNegativeEdgeSamplerHook(TGBHook):
    """The official validation or test negatives of a `tgbl-*` dataset.

    `neg_batch_list` has each edge's candidates, `neg` their sorted union, and `neg_time` a time
    within the batch for each of those. `dataset_name` is a name, or a py-tgb sampler with the
    split loaded. Given a name, the hook reads the dataset's folder under `root` (if relative,
    inside py-tgb's package folder); it converts the pickle to Parquet once and reads that by batch.
    """

    _prefix = "tgbl-"

    def __init__(
        self, dataset_name: Any, split_mode: str, id: str | None = None, *, root: Root = "datasets"
    ) -> None:
        super().__init__(dataset_name, split_mode, id, root)
