import sys
from types import SimpleNamespace

from densecap_d2 import progress as module
from densecap_d2.progress import progress


def test_a_pipe_gets_a_whole_line_every_half_minute_and_at_the_end(monkeypatch, capsys):
    seconds = iter(range(1000))
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    assert list(progress(range(70), unit="file", description="Photos")) == list(range(70))
    out, err = capsys.readouterr()
    assert [line.split()[2] for line in err.splitlines()] == ["30/70", "60/70", "70/70"]
    assert (out, err.count("\r"), err.count("Photos")) == ("", 0, 3)

    assert len(list(progress(range(5), unit="file"))) == 5
    assert len(list(progress(range(70), unit="file", show=False))) == 70
    assert capsys.readouterr().err == ""


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(module, "_SECONDS_BEFORE_A_BAR", 0)
    assert list(progress("ab", unit="file")) == ["a", "b"]
    assert "\r100%|" in capsys.readouterr().err
