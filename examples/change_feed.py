"""Keep a graph current from Avro files shaped like Debezium's: `change_feed.py FOLDER`.

It makes up a payments table's change events, and takes the files in twice: in order, and shuffled
with one of them delivered again. Both datasets then hold exactly the table's present rows.
"""

import random
import sys
from pathlib import Path

import fastavro

import arrowgraph as ag

PAYMENT = {
    "type": "record",
    "name": "Value",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "payer", "type": "string"},
        {"name": "payee", "type": "string"},
        {"name": "paid_at", "type": "long"},
        {"name": "amount", "type": "double"},
    ],
}
SOURCE = {"type": "record", "name": "Source", "fields": [{"name": "lsn", "type": "long"}]}
ENVELOPE = {
    "type": "record",
    "name": "Envelope",
    "fields": [
        {"name": "before", "type": ["null", PAYMENT]},
        {"name": "after", "type": ["null", "Value"]},
        {"name": "source", "type": SOURCE},
        {"name": "op", "type": "string"},
    ],
}


def take_in(file: Path, dest: Path) -> ag.Dataset:
    return ag.convert(
        file,
        dest,
        mode="upsert",
        src="after.payer",
        dst="after.payee",
        time="after.paid_at",
        time_unit="s",
        features=["after.amount"],
        row_key="after.id",  # a delete has no `after`, so its key is read from before.id
        sequence="source.lsn",
        deleted="op = 'd'",
        binary=False,
        progress=False,
    )


def write_feed(folder: Path, rng: random.Random) -> tuple[list[Path], dict[int, dict]]:
    """The files, and the table after all their changes. The last file has only deletes."""
    table: dict[int, dict] = {}
    files = [folder / f"payments-{number}.avro" for number in range(4)]
    for number, (file, ops) in enumerate(zip(files, ["c", "ccud", "cuud", "d"], strict=True)):
        events = []
        for lsn in range(200 * number, 200 * number + (50 if ops == "d" else 200)):
            op = rng.choice(ops)
            key = lsn if op == "c" else rng.choice(list(table))
            before = table.pop(key, None)
            if op != "d":
                payer, payee = (f"account-{rng.randrange(40)}" for _ in range(2))
                table[key] = {"id": key, "payer": payer, "payee": payee}
                table[key] |= {"paid_at": 1_700_000_000 + key, "amount": rng.randrange(500) / 4}
            after = table.get(key)
            events.append({"before": before, "after": after, "source": {"lsn": lsn}, "op": op})
        with file.open("wb") as sink:
            fastavro.writer(sink, ENVELOPE, events)
    return files, table


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files, table = write_feed(folder, random.Random(0))
    expected = sorted(tuple(row.values()) for row in table.values())
    shuffled = [files[number] for number in (3, 1, 2, 1, 0)]
    for name, order in (("in-order", files), ("shuffled", shuffled)):
        for file in order:
            dataset = take_in(file, folder / name)
        query = 'SELECT "after.id", src_key, dst_key, time, "after.amount" FROM edges ORDER BY 1'
        same = dataset.sql(query).fetchall() == expected
        print(f"{name}: {dataset.num_edges} edges, {dataset.num_nodes} nodes, as the table: {same}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
