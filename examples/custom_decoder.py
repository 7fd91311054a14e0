"""A decoder of your own, for Avro records that each hold several edges.

    python examples/custom_decoder.py FOLDER [ORDERS]

It makes up a shop's orders, converts them, and reads one buyer back through SQL, through the
binaries and through a loader. Columns would not do here, because an order has a list of items.
"""

import sys
from pathlib import Path

import fastavro
import numpy as np

import arrowgraph as ag
from arrowgraph.binary import MemoryGraph
from arrowgraph.data import DGDataLoader
from arrowgraph.decoders import Decoder

BUYERS, PRODUCTS = 100, 50
ITEM = [{"name": "product", "type": "int"}, {"name": "cents", "type": "int"}]
SCHEMA = [
    {
        "type": "record",
        "name": "Buyer",
        "fields": [{"name": "buyer", "type": "int"}, {"name": "age", "type": "int"}],
    },
    {
        "type": "record",
        "name": "Order",
        "fields": [
            {"name": "buyer", "type": "int"},
            {"name": "at", "type": "long"},
            {
                "name": "items",
                "type": {
                    "type": "array",
                    "items": {"type": "record", "name": "Item", "fields": ITEM},
                },
            },
        ],
    },
]


class ShopDecoder(Decoder):
    node_feature_names = ["age"]
    edge_feature_names = ["price"]

    def decode(self, line):
        """Yields (src, dst, type, weight, created_at, removed_at, features); -1 marks a node."""
        if "age" in line:
            yield line["buyer"], -1, 0, 1.0, None, None, [np.float32([line["age"]])]
        for item in line.get("items", ()):
            product = BUYERS + item["product"]  # a decoder's ids are one space for all nodes
            price = np.float32([item["cents"] / 100])
            yield line["buyer"], product, 0, 1.0, line["at"], None, [price]


def made_up_records(orders):
    rng = np.random.default_rng(0)
    for buyer in range(BUYERS):
        yield {"buyer": buyer, "age": int(rng.integers(18, 90))}
    for _ in range(orders):
        basket = rng.integers([0, 99], [PRODUCTS, 9999], (rng.integers(1, 5), 2)).tolist()
        yield {
            "buyer": int(rng.integers(BUYERS)),
            "at": 1_700_000_000 + int(rng.integers(30 * 86_400)),
            "items": [{"product": product, "cents": cents} for product, cents in basket],
        }


def main(folder: Path, orders: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "shop.avro").open("wb") as file:
        fastavro.writer(file, SCHEMA, made_up_records(orders), codec="snappy")
    ds = ag.convert(
        folder / "shop.avro",
        folder / "shop",
        decoder=ShopDecoder(),
        time_unit="s",
        mode="overwrite",
    )

    by_sql = ds.sql("SELECT count(*) FROM edges WHERE src = 7").fetchall()[0][0]
    by_binaries = len(MemoryGraph(ds.path).neighbors([7], edge_types=0)[0])
    by_loader = sum(int((day.edge_src == 7).sum()) for day in DGDataLoader(ds.graph(), 1, "D"))
    print(f"Buyer 7's items: {by_sql} by SQL, {by_binaries} by binaries, {by_loader} by loader")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10_000)
