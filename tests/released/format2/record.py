"""Store results as the right ones: `python -m tests.released.format2.record NAME...`, after a meant change.

The folders here were written by the release 0.2.0, through `cases.train` and `cases.stop`, and are never
written again. `tuned-classifier.json` is what `tune --save` made of `pictures`.
"""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.torch import load_file, save_file

from tests.released.format2 import cases

values = load_file(cases.HERE / "values.safetensors")
results = json.loads((cases.HERE / "results.json").read_bytes())
with TemporaryDirectory() as folder:
    os.chdir(folder)
    cases.unpack(Path(folder))
    for name in sys.argv[1:]:
        values[name], results[name] = cases.run(name)
save_file({name: one.clone() for name, one in values.items()}, cases.HERE / "values.safetensors")
lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(row)}" for name, row in results.items())
(cases.HERE / "results.json").write_text(f"{{\n{lines}\n}}\n")
