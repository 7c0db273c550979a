"""Running a command in a pseudo-terminal."""

import os
import pty
import re
import subprocess
import termios
from contextlib import suppress

# Colours, cursor moves, and a progress bar that was drawn over or erased.
ERASED = re.compile(r"[^\n]*\n\x1b\[\?25h\r\x1b\[1A|\x1b\[[\d;?]*[a-zA-Z]|[^\n]*\r")


def on_a_terminal(command, columns=80, cwd=None, env=None):
    """The finished process. Its `stdout` is what stays on the screen, from both streams."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, columns))
    env = {name: value for name, value in (env or os.environ).items() if name != "COLUMNS"}
    process = subprocess.Popen(command, stdout=terminal, stderr=terminal, cwd=cwd, env=env)
    os.close(terminal)
    written = b""
    with suppress(OSError):  # Linux reports the end as an error.
        while chunk := os.read(screen, 65536):
            written += chunk
    os.close(screen)
    return subprocess.CompletedProcess(
        command, process.wait(), ERASED.sub("", written.decode().replace("\r\n", "\n"))
    )
