"""Naming new image files in the tables that name their examples."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from driftguide.data.files.parquet import is_parquet, open_parquet
from driftguide.data.files.tables import decoded, table_text, uncommented
from driftguide.data.files.tree import stem
from driftguide.data.forms.tables import cell_pattern
from driftguide.data.growing.addition import Files, Growth
from driftguide.data.growing.text_rows import NewRow, TextTable
from driftguide.data.labels.image_finder import ImageFinder
from driftguide.data.labels.tables import JSON_SUFFIXES, find_layout, read_label_table


def grown_label_tables(growth: Growth, names: Sequence[str]) -> Files:
    """The part's tables, with each addition under its name in `names`."""
    finder = ImageFinder([growth.form(index).name for index in range(len(growth.images))])
    by_example = defaultdict(list)
    for example, name in zip(growth.examples, names, strict=True):
        by_example[example].append(name)
    for name in filter(growth.tree.__contains__, growth.tables):
        table = _Table(growth, name, finder, by_example)
        if is_parquet(name):
            yield name, table.as_parquet()
        elif name.lower().endswith(JSON_SUFFIXES):
            yield name, table.as_json()
        elif content := table.as_text():
            yield name, content


class _Table:
    """A file that names images. `new_names` has the paths of the additions to each example."""

    def __init__(
        self, growth: Growth, name: str, finder: ImageFinder, new_names: dict[int, list[str]]
    ) -> None:
        self._tree = growth.tree
        self._ids = growth.ids
        self._name = name
        self._finder = finder
        self._new_names = new_names

    def as_text(self) -> bytes | None:
        table = read_label_table(self._tree, self._name, self._finder)
        layout = find_layout(self._name, uncommented(table_text(self._tree, self._name)), self._finder)
        if not (table and table.lines and layout):
            return None
        separator, place = layout
        text = TextTable(self._name, self._tree.read(self._name), cell_pattern(separator), table.lines)
        rows = [
            NewRow(line, {place: cell})
            for image, line in zip(table.images, table.lines, strict=True)
            for cell in self._cells_like(text.cell(line, place), image)
        ]
        return text.with_rows(rows, self._ids)

    def as_json(self) -> bytes:
        text, encoding = decoded(self._name, self._tree.read(self._name))
        try:
            grown = json.dumps(self._grown(json.loads(text)), ensure_ascii=False)
        except json.JSONDecodeError:
            lines = [line for line in re.split(r"[\r\n]", text) if line.strip()]
            records = self._new_records(list(map(json.loads, lines)))
            grown = "\n".join([*lines, *(json.dumps(record, ensure_ascii=False) for record in records)])
        return f"{grown}\n".encode(encoding)

    def as_parquet(self) -> bytes:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with open_parquet(self._tree, self._name) as file:
            table = file.read()
        content = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(self._grown(table.to_pylist()), table.schema), content)
        return content.getvalue()

    def _grown(self, content: Any) -> Any:
        """JSON in which each record and each key that names an example is repeated for its additions."""
        if isinstance(content, list):
            return [*content, *self._new_records(content)]
        if not isinstance(content, dict):
            return content
        keys = {new: value for key, value in content.items() for new in self._records_like(key)}
        return content | keys if keys else {key: self._grown(value) for key, value in content.items()}

    def _new_records(self, real: list[Any]) -> list[Any]:
        records = [new for record in real for new in self._records_like(record)]
        if all(isinstance(record, dict) for record in real):
            self._ids.renew(records, real)
        return records

    def _records_like(self, record: Any) -> list[Any]:
        """A record for each addition to the image that this one names. It may be that name alone."""
        if isinstance(record, dict):
            return [dict(zip(record, cells, strict=True)) for cells in self._records_like([*record.values()])]
        if not isinstance(record, list):
            return [cell for (cell,) in self._records_like([record])]
        for place, cell in enumerate(record):
            found = self._finder.find(cell, self._name, record) if isinstance(cell, str) else ()
            if len(found) == 1:
                return [
                    [*record[:place], new, *record[place + 1 :]] for new in self._cells_like(cell, found[0])
                ]
        return []

    def _cells_like(self, cell: str, image: int) -> list[str]:
        """The names of an image's additions, with the quotes, the folders and the suffix that `cell` has."""
        parts = re.fullmatch(r'(\s*"?(?:.*[/\\])?)(.*?)("?\s*)', cell, re.DOTALL)
        assert parts is not None
        before, name, after = parts.groups()
        path = self._finder.names[image]
        suffix = path.rpartition(stem(path))[2]
        ending = suffix if name.lower().endswith(suffix.lower()) else ""
        return [before + stem(new) + ending + after for new in self._new_names.get(image, [])]
