import itertools
from pathlib import Path

import pytest

from tests.datasets import convert

CASES = Path(__file__).parent / "cases"


@pytest.fixture
def converted(tmp_path, capsys):
    """Converts a case by its name, a text, or any source; gives the dataset and the notices."""
    numbers = itertools.count()

    def run(source=None, *, text=None, into=None, **options):
        if text is not None:
            source = tmp_path / f"input{next(numbers)}"
            source.write_text(text, encoding="utf-8")
        elif isinstance(source, str) and "://" not in source:
            source = CASES / source
        capsys.readouterr()
        if into is not None:
            dataset = convert(source, into.path, mode="append", **options)
        else:
            dataset = convert(source, tmp_path / f"d{next(numbers)}", binary=False, **options)
        return dataset, capsys.readouterr().err

    return run
