import pytest

from tilec.runtime.jit.kernel import backend_name


@pytest.mark.parametrize(
    ("text", "backend"), [("1", "sim"), ("True", "sim"), ("", "auto"), ("0", "auto"), ("false", "auto")]
)
def test_a_switch_has_its_usual_spellings(monkeypatch, text, backend):
    monkeypatch.setenv("TILEC_SIMULATE", text)
    assert backend_name(None) == backend
