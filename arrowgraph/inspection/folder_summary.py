"""The summary of a folder that holds a dataset, or DeepGNN's binaries alone."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from arrowgraph.exceptions import DatasetError, NotFoundError
from arrowgraph.inspection.summary import Summary, by_type, summarize
from arrowgraph.inspection.wording import counted, shortened
from arrowgraph.storage.location import absolute, locate
from arrowgraph.storage.meta_file import is_dataset
from arrowgraph.storage.snapshot import Snapshot

_MOST_SLOTS = 24


class DeepGNNSummary(Summary):
    """`path`, and the keys of `binary.summary.summarize`."""

    def _title(self) -> str:
        return f"DeepGNN folder {self['path']}"

    def _lines(self) -> Iterator[tuple[str, str]]:
        for kind in ("edge", "node"):
            counts = {str(number): n for number, n in enumerate(self[f"{kind}_count_per_type"])}
            yield f"{kind}s", f"{self[f'{kind}_count']:,}{by_type(counts)}"
        watermark = self["watermark"]
        yield "time", "none (a static graph)" if watermark is None else f"watermark {watermark}"
        for kind in ("edge", "node"):
            slots = list(map(_slot_text, self[f"{kind}_slots"]))
            yield f"{kind} slots", shortened(slots, _MOST_SLOTS) or "none"
        yield "partitions", f"{self['partition_count']:,}"
        yield "for SQL", f"arrowgraph convert {self['path']} DEST --dtypes node.0=float32"


def summarize_folder(folder: str) -> Summary:
    try:
        return summarize(Snapshot.open(folder))
    except (DatasetError, NotFoundError):
        # Imported only now, so that a dataset's summary starts fast.
        from arrowgraph.binary import summary as binaries
        from arrowgraph.reading.deepgnn_folder import is_deepgnn_folder

        path = absolute(locate(folder))
        if not isinstance(path, Path) or is_dataset(path) or not is_deepgnn_folder(path):
            raise
    return DeepGNNSummary(path=str(path), **binaries.summarize(path))


def _slot_text(slot: Mapping[str, int]) -> str:
    least, most = slot["min_bytes"], slot["max_bytes"]
    size = counted(most, "byte") if least == most else f"{least:,} to {most:,} bytes"
    return f"{slot['slot']}: {size} in {counted(slot['rows'], 'row')}"
