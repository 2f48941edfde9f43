"""METEOR 1.5 (Denkowski and Lavie 2014): the Java program that pycocoevalcap ships."""

import contextlib
import importlib.util
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Self

from ..errors import MeteorError

Pair = tuple[str, tuple[str, ...]]  # a caption and its references

_JAVA_CURE = "Install one (conda-forge has openjdk), or set DENSECAP_JAVA to a java program."
_PAIRS_A_LINE = 1000


def find_meteor() -> list[str]:
    """The command that starts METEOR."""
    spec = importlib.util.find_spec("pycocoevalcap")
    folders = (spec and spec.submodule_search_locations) or ()
    jars = [jar for folder in folders for jar in Path(folder).glob("meteor/meteor-1.5.jar")]
    if not jars:
        raise MeteorError("METEOR's jar is missing. Run: pip install pycocoevalcap")
    if chosen := os.environ.get("DENSECAP_JAVA"):
        if not (java := shutil.which(chosen)):
            raise MeteorError(f"DENSECAP_JAVA is {chosen}, which is no program. METEOR needs Java.")
    else:
        # A conda environment's own Java is not on PATH unless the environment is activated.
        homes = [sys.prefix, f"{sys.prefix}/lib/jvm", os.environ.get("JAVA_HOME")]
        places = [f"{home}/bin" for home in homes if home] + os.get_exec_path()
        if not (java := shutil.which("java", path=os.pathsep.join(places))):
            raise MeteorError(f"METEOR needs a Java runtime, and none was found. {_JAVA_CURE}")
    # The language decides how Java writes numbers and lowers letters.
    options = ["-Xmx2G", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US"]
    return [java, *options, "-jar", str(jars[0]), "-", "-", "-stdio", "-l", "en", "-norm"]


class Meteor:
    """One Java process, started at the first question and ended by `close` or `with`."""

    def __init__(self, *, timeout: float = 180.0) -> None:
        """
        Args:
            timeout: seconds to wait for any one answer. Starting takes about ten.
        """
        self._command = find_meteor()
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def sentence_scores(self, pairs: Sequence[Pair]) -> list[float]:
        """Each caption against all its references. Each distinct pair is sent once."""
        distinct = list(dict.fromkeys(pairs))
        statistics = self._statistics(distinct)
        scores: list[float] = []
        for start in range(0, len(distinct), _PAIRS_A_LINE):
            scores += self._evaluate(statistics[start : start + _PAIRS_A_LINE])[:-1]
        by_pair = dict(zip(distinct, scores, strict=True))
        return [by_pair[pair] for pair in pairs]

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            with contextlib.suppress(OSError):  # unsent lines have nowhere to go
                self._stdin.close()
            self._complaints.close()
            self._process = None

    def _statistics(self, pairs: Sequence[Pair]) -> list[str]:
        lines = [
            " ||| ".join(["SCORE", *map(_as_field, references or [""]), _as_field(caption)])
            for caption, references in pairs
        ]
        return self._ask(lines, answers=len(lines))

    def _evaluate(self, statistics: Sequence[str]) -> list[float]:
        """A score for each of `statistics`, then one for all of them together."""
        answers = self._ask([" ||| ".join(["EVAL", *statistics])], answers=len(statistics) + 1)
        return [float(answer) for answer in answers]

    def _ask(self, lines: Sequence[str], *, answers: int) -> list[str]:
        if not lines:
            return []
        if self._process is None:
            self._start()
        # Java answers while it reads. Writing from this thread would block once the pipes fill.
        threading.Thread(target=_write, args=(self._stdin, lines), daemon=True).start()
        return [self._answer() for _ in range(answers)]

    def _start(self) -> None:
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=self._complaints
            )
        except OSError as error:
            self._complaints.close()
            raise MeteorError(f"{self._command[0]} cannot be run: {error}. {_JAVA_CURE}") from None
        assert process.stdin
        assert process.stdout
        self._process, self._stdin = process, process.stdin
        self._answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=_read, args=(process.stdout, self._answers), daemon=True).start()

    def _answer(self) -> str:
        try:
            answer = self._answers.get(timeout=self._timeout)
        except queue.Empty:
            raise self._failure(f"gave no answer for {self._timeout:g} s") from None
        if answer is None:
            raise self._failure("ended before it answered")
        if not answer[:1].isdigit():
            raise self._failure(f"answered {answer[:200]!r} in place of a number")
        return answer

    def _failure(self, cause: str) -> MeteorError:
        self._complaints.seek(0)
        said = self._complaints.read(2000).decode(errors="replace").strip()
        self.close()
        return MeteorError(
            f"METEOR's Java process ({self._command[0]}) {cause}. It needs 2 GB of memory."
            + (f" Java said:\n{said}" if said else "")
        )


def _as_field(text: str) -> str:
    """Keep text from ending its field or its line."""
    return " ".join(text.replace("|", " ").split())


def _write(stream: IO[bytes], lines: Sequence[str]) -> None:
    with contextlib.suppress(OSError, ValueError):  # the reader reports a dead process
        for line in lines:
            stream.write(line.encode(errors="replace") + b"\n")
        stream.flush()


def _read(stream: IO[bytes], answers: "queue.SimpleQueue[str | None]") -> None:
    with stream:
        for line in stream:
            answers.put(line.decode(errors="replace").strip())
    answers.put(None)
