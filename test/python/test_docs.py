import re
import runpy
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]


def run_python_blocks(page, folder):
    """From a file, because the tracer reads a kernel's source."""
    script = folder / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)))
    return runpy.run_path(str(script))


def test_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    monkeypatch.setenv("TILEC_TARGET", "sm_90a")
    monkeypatch.chdir(tmp_path)
    run_python_blocks("docs/tutorial.md", tmp_path)
    assert "`b` is not loaded by the copy engine" in capsys.readouterr().out


def test_readme(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    monkeypatch.setenv("TILEC_TARGET", "sm_90a")
    a, b = torch.randint(-2, 3, (2, 130, 72)).bfloat16()
    assert torch.equal(run_python_blocks("README.md", tmp_path)["matmul"](a, b), a @ b.T)


def test_pytorch_page(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    x = torch.ones(5, requires_grad=True)
    run_python_blocks("docs/pytorch.md", tmp_path)["op"](x, 3.0).sum().backward()
    assert x.grad.tolist() == [3] * 5


def test_links_lead_to_files():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    ]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []
