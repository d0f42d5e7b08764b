"""`jaxopt-hw predict`: a saved model's predictions for the rows of a file."""

import argparse
import csv
import io
import math
import re
import sys
from pathlib import Path
from typing import Any

from jaxopt_hw.cli.output import print_json, print_notes, printable
from jaxopt_hw.cli.reading import add_file_arguments, read_file

# A spreadsheet that splits at semicolons also starts a cell after each of them.
_FORMULA_START = re.compile(r"""(^|[;\n])(?=[\s"]*[-+=@])""")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file written by `fit --save`")
    add_file_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from jaxopt_hw.tables.model_file import load_model

    model = load_model(arguments.model)
    table = read_file(arguments, keep_empty=True)
    means = model.predict(table)
    columns = means.reshape(table.rows, -1)
    empty = np.isnan(columns[:, 0])
    notes = list(table.notes)
    if empty.any():
        notes.append(
            f"No prediction for {empty.sum()} of {table.rows} rows, for empty cells. "
            f"The first is at {table.locate(int(empty.argmax()))}."
        )
    print_notes(notes)
    fields: dict[str, Any] = {"prediction": means, "nobs": (~empty).sum(), "notes": notes}
    if model.classes is not None:
        best = means.argmax(axis=1) if means.ndim == 2 else (means > 0.5).astype(int)
        fields |= {
            "classes": model.classes,
            "class": np.where(empty, None, np.array(model.classes, object)[best]),
        }
    if arguments.json:
        print_json(fields)
        return 0
    header = [_as_text(f"P({label})") for label in model.classes or ()] if means.ndim == 2 else ["prediction"]
    output = [["" if math.isnan(value) else value for value in column] for column in columns.T.tolist()]
    if model.classes is not None:
        shown = {label: _as_text(label) for label in model.classes}
        header.append("class")
        output.append([shown.get(label, "") for label in fields["class"]])
    # Written at once, since an unbuffered stdout would make a system call for each row.
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(header)
    writer.writerows(zip(*output, strict=True))
    sys.stdout.write(text.getvalue())
    return 0


def _as_text(label: str) -> str:
    """`label` in a form that no spreadsheet takes for a formula."""
    return label if re.fullmatch(r"-?\d+(\.\d+)?", label) else _FORMULA_START.sub(r"\1'", printable(label))
