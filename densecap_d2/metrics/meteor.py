"""Runs METEOR 1.5 (Denkowski and Lavie 2014), the Java program that pycocoevalcap ships."""

import contextlib
import queue
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Sequence
from typing import IO, Self

from ..errors import JavaError
from .java import JAVA_CURE, find_jar, java_command, run_java

Pair = tuple[str, tuple[str, ...]]  # A pair is a caption and its references.

_JAR = "meteor/meteor-1.5.jar"
_PAIRS_A_LINE = 1000
_PLAIN = re.compile("[a-z0-9 ]*")


def find_meteor() -> list[str]:
    """Return the command that starts METEOR, for text that has been through `_normalized`."""
    # Its tables are small objects that never die, on which the default collector wastes time.
    memory = ["-Xms1500M", "-Xmx2G", "-Xmn256M", "-XX:+UseSerialGC"]
    program = [*memory, "-jar", str(find_jar(_JAR))]
    return [*java_command("METEOR"), *program, "-", "-", "-stdio", "-l", "en", "-lower"]


class Meteor:
    """Talks to one Java process. Entering `with` starts it, so it loads while the caller works."""

    def __init__(self, *, timeout: float = 180.0) -> None:
        """Find Java, but do not start it yet.

        Args:
            timeout: seconds to wait for any one answer. Starting takes about ten.
        """
        self._command = find_meteor()
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        if self._process is None:
            self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def sentence_scores(self, pairs: Sequence[Pair]) -> list[float]:
        """Return each caption's score against its references. Each distinct pair is sent once."""
        distinct = list(dict.fromkeys(pairs))
        statistics = dict(zip(distinct, self._statistics(distinct), strict=True))
        # Java reads a line of counts more slowly than it aligns a pair, and few lines differ.
        counts = list(dict.fromkeys(statistics.values()))
        scores: list[float] = []
        for start in range(0, len(counts), _PAIRS_A_LINE):
            scores += self._evaluate(counts[start : start + _PAIRS_A_LINE])[:-1]
        by_counts = dict(zip(counts, scores, strict=True))
        return [by_counts[statistics[pair]] for pair in pairs]

    def corpus_score(self, pairs: Sequence[Pair]) -> float:
        """Return the score of the summed statistics, which is not the sentences' mean score."""
        return self._evaluate(self._statistics(pairs))[-1]

    def close(self) -> None:
        """End the Java process."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            with contextlib.suppress(OSError):  # Unsent lines have nowhere to go.
                self._stdin.close()
            self._complaints.close()
            self._process = None

    def _statistics(self, pairs: Sequence[Pair]) -> list[str]:
        rows = [(*(references or [""]), caption) for caption, references in pairs]
        fields = _normalized({text for row in rows for text in row}, self._timeout)
        lines = [" ||| ".join(["SCORE", *map(fields.__getitem__, row)]) for row in rows]
        return self._ask(lines, answers=len(lines))

    def _evaluate(self, statistics: Sequence[str]) -> list[float]:
        """Return a score for each of `statistics`, then one for all of them together."""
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
            raise JavaError(f"{self._command[0]} cannot be run: {error}. {JAVA_CURE}") from None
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

    def _failure(self, cause: str) -> JavaError:
        self._complaints.seek(0)
        said = self._complaints.read(2000).decode(errors="replace").strip()
        self.close()
        return JavaError(
            f"METEOR's Java process ({self._command[0]}) {cause}. It needs 2 GB of memory."
            + (f" Java said:\n{said}" if said else "")
        )


def _normalized(texts: Iterable[str], timeout: float) -> dict[str, str]:
    """Return what METEOR's `-norm` makes of each text, with nothing that ends a field or a line.

    That option would take over half of METEOR's time, and leaves plain words as they are. So its
    normaliser is run by itself, on the other texts alone.
    """
    fields = {text: " ".join(text.replace("|", " ").split()) for text in texts}
    if odd := [text for text, field in fields.items() if not _PLAIN.fullmatch(field)]:
        program = ["-cp", str(find_jar(_JAR)), "edu.cmu.meteor.util.Normalizer", "en", "true"]
        asked = "".join(f"{fields[text]}\n" for text in odd)
        *answers, _ = run_java("METEOR", program, text=asked, timeout=timeout).split("\n")
        if len(answers) != len(odd):
            raise JavaError(f"METEOR's normaliser gave {len(answers)} lines for {len(odd)}.")
        fields.update(zip(odd, map(str.strip, answers), strict=True))
    return fields


def _write(stream: IO[bytes], lines: Sequence[str]) -> None:
    with contextlib.suppress(OSError, ValueError):  # The reader reports a dead process.
        for line in lines:
            stream.write(line.encode(errors="replace") + b"\n")
        stream.flush()


def _read(stream: IO[bytes], answers: "queue.SimpleQueue[str | None]") -> None:
    with stream:
        for line in stream:
            answers.put(line.decode(errors="replace").strip())
    answers.put(None)
