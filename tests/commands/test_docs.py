import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_python_examples_run():
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.DOTALL
    )
    names = {}
    exec("\n".join(blocks), names)
    assert names["last"].x.shape == (1000, 2)


def test_every_link_has_its_file():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("src/**/*.md")]
    links = [
        page.parent / link
        for page in pages
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
