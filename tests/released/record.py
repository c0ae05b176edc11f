"""Store today's results as the right ones: `python -m tests.released.record`, after a change that is meant.

The model folders here were written by the release 0.1.0, from `write_bars`, and are never written again.
"""

import json

from safetensors.torch import save_file

from tests.released import cases

results = {name: cases.run(name) for name in cases.REQUESTS}
save_file(
    {name: images.contiguous() for name, (images, _) in results.items()}, cases.HERE / "images.safetensors"
)
rows = {f"manifest {name}": manifest for name, (_, manifest) in results.items()}
rows |= {f"settings {name}": cases.settings(name) for name in cases.MODELS}
lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(row)}" for name, row in rows.items())
(cases.HERE / "results.json").write_text(f"{{\n{lines}\n}}\n")
