"""The texts and the projects that the agents are given."""

import os
import subprocess
from pathlib import Path

SECTION = """## Part {n}

The parser keeps **one** token of look-ahead, so `next_{n}()` never backs up. Errors carry
the span that caused them, and the caller decides how much of it to print.

- first point about part {n}
- second point, with a [link](https://example.com/{n})

```rust
fn next_{n}(input: &str) -> Option<(usize, char)> {{
    input.char_indices().find(|(_, c)| !c.is_whitespace())
}}
```

"""


def essay(sections: int, first: int = 0) -> str:
    return "".join(SECTION.format(n=first + n) for n in range(sections))


def code(lines: int) -> str:
    return "".join(f'let value_{n} = parse("item {n}", {n})?; // checked\n' for n in range(lines))


def long_line(size: int) -> str:
    """Like minified JSON, it has no space to wrap at. Its numbers keep it from repeating."""
    return "".join(f'{{"id":{n},"ok":true}},' for n in range(size // 18))[:size]


def log(size: int) -> str:
    lines = (f"{n:09} INFO request served in 12 ms from the cache\n" for n in range(size // 50))
    return "".join(lines)[:size]


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_tree(folder: Path, files: int) -> None:
    for n in range(files):
        write(folder / f"pkg{n // 2000}/mod{n // 40}/file{n}.py", f"VALUE = {n}\n" * 20)


def commit_all(folder: Path) -> None:
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "gc.auto=0"]
    # The user's own configuration might sign, or run hooks.
    env = {"PATH": os.environ["PATH"]}
    for arguments in ("init -q", "add -A", "commit -q --allow-empty -m start"):
        subprocess.run([*git, *arguments.split()], cwd=folder, env=env, check=True)
