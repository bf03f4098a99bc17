import re
import runpy
from pathlib import Path

import pytest

import sbou_dist
from sbou_dist.studies.sbou.study import SbouStudy

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def test_links_resolve_to_files_and_headings():
    for page, text in PAGES.items():
        prose = re.sub(r"```.*?```", "", text, flags=re.S)
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in headings]
                assert anchor in anchors, (page.name, name, anchor)


def test_every_public_name_parameter_and_metric_is_documented():
    for name in sbou_dist.__all__:
        assert getattr(sbou_dist, name).__name__ == name
        assert f"`{name}`" in PAGES[ROOT / "docs" / "python.md"]
    manual = "".join(PAGES.values())
    for item in (*SbouStudy.parameters, *SbouStudy.metrics):
        assert f"`{item.name}`" in manual


@pytest.mark.parametrize("name", ["python", "sbou", "support", "bayes", "drift-inference"])
def test_python_examples_run(name, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs" / f"{name}.md"], re.S)
    (tmp_path / "example.py").write_text("\n".join(blocks), "utf-8")
    names = runpy.run_path(str(tmp_path / "example.py")).keys()
    assert {"sbou_dist", "simulate", "estimate"} & names
