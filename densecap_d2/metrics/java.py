"""Finds and runs Java, and the programs for it that pycocoevalcap ships."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import JavaError

JAVA_CURE = "Install one (conda-forge has openjdk), or set DENSECAP_JAVA to a java program."


def find_jar(relative: str) -> Path:
    """Return the path of a jar inside pycocoevalcap."""
    spec = importlib.util.find_spec("pycocoevalcap")
    for folder in (spec and spec.submodule_search_locations) or ():
        if Path(folder, relative).exists():
            return Path(folder, relative)
    raise JavaError(f"The jar {relative} is missing. Run: pip install pycocoevalcap")


def java_command(user: str) -> list[str]:
    """Return the command that starts Java for `user`, such as "METEOR", without its options."""
    if chosen := os.environ.get("DENSECAP_JAVA"):
        if not (java := shutil.which(chosen)):
            raise JavaError(f"DENSECAP_JAVA is {chosen}, which is no program. {user} needs Java.")
    else:
        # A conda environment's own Java is not on PATH unless the environment is activated.
        homes = [sys.prefix, f"{sys.prefix}/lib/jvm", os.environ.get("JAVA_HOME")]
        places = [f"{home}/bin" for home in homes if home] + os.get_exec_path()
        if not (java := shutil.which("java", path=os.pathsep.join(places))):
            raise JavaError(f"{user} needs a Java runtime, and none was found. {JAVA_CURE}")
    # The language decides how Java writes numbers and lowers letters.
    language = ["-Duser.language=en", "-Duser.country=US"]
    return [java, "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", *language]


def run_java(user: str, arguments: Sequence[str], *, text: str = "", timeout: float) -> str:
    """Run a program to its end on `text`, and return what it wrote."""
    command = [*java_command(user), *arguments]
    try:
        done = subprocess.run(
            command, input=text.encode(errors="replace"), capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise JavaError(f"{user}'s Java process did not end within {timeout:g} s.") from None
    except OSError as error:
        raise JavaError(f"{command[0]} cannot be run: {error}. {JAVA_CURE}") from None
    if done.returncode:
        said = done.stderr[-2000:].decode(errors="replace").strip()
        raise JavaError(
            f"{user}'s Java process ended with status {done.returncode}.\n{said}".strip()
        )
    return done.stdout.decode(errors="replace")
