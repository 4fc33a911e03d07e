"""What the writers of random kernels share: lines of source, fresh names and seeded choices."""

import contextlib
import random
import re


class Text:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.indent = 1
        self.count = 0

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def emit(self, *lines):
        self.lines += ["    " * self.indent + line for line in lines]

    @contextlib.contextmanager
    def under(self, header):
        self.emit(f"{header}:")
        self.indent += 1
        yield
        self.indent -= 1

    def pick(self, *options):
        return self.random.choice(options)

    def choose(self, rule):
        """A rule with each `[[a ; b]]` replaced by one of its options."""
        return re.sub(r"\[\[(?!\[)(.*?)\]\]", lambda found: self.pick(*found[1].split(" ; ")), rule)
