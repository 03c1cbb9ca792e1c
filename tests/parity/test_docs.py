import re

import pytest

from tests.support import ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/layers.md").read_text("utf-8"), re.S)


@pytest.mark.parametrize("number", range(2))
def test_the_layers_page_runs(number):
    assert len(EXAMPLES) == 2 and "\nassert " in EXAMPLES[number]
    exec(EXAMPLES[number], {})
