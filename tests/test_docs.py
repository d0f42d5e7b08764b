"""The manual's examples run, and its links lead somewhere."""

import re
import warnings
from pathlib import Path

import pytest

import jaxopt_hw as jh

ROOT = Path(__file__).parents[1]
PAGES = {
    str(page.relative_to(ROOT)): page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if examples(page)])
def test_examples_run_and_warn_only_where_they_say(name, tmp_path, monkeypatch):
    import jax

    monkeypatch.chdir(tmp_path)
    namespace, x64 = {"__name__": "__main__"}, jax.enable_x64.value
    try:
        for example in examples(PAGES[name]):
            with warnings.catch_warnings(record=True, action="always") as caught:
                exec(example, namespace)
            verdicts = [str(w.message) for w in caught if issubclass(w.category, jh.ConvergenceWarning)]
            assert bool(verdicts) == ("warns" in example.lower()), (example, verdicts)
    finally:
        jax.config.update("jax_enable_x64", x64)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_pages_and_headings(name):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text_of(PAGES[name])):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
