"""A source with its imports, parsed only when the cache cannot answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tdsl.api.compiling import COMPILING
from tdsl.backends import cache
from tdsl.frontend import sources
from tdsl.frontend.interface import Calling, Signature, Source
from tdsl.lowering.errors import Error

if TYPE_CHECKING:
    from tdsl.lowering.ir.program import Program


class SourceFile:
    """With no source, the standard library."""

    signatures: dict[str, Signature]
    files: dict[str, str]  # the text of each import, by path

    def __init__(self, source: Source | None) -> None:
        self.source = source
        self._parsed: Any = None
        self._key = cache.key("source file", cache.installation(), source)

    @staticmethod
    def read(source: Source | None) -> SourceFile:
        """With its signatures, and with none of its functions checked."""
        file = SourceFile(source)
        with COMPILING:
            if not file.recall():
                file.parse()
                file.remember()
        return file

    def recall(self) -> bool:
        """Takes the signatures from the cache, if they are there and no import has changed."""
        entry = cache.get(self._key)
        if entry is None or not all(sources.contents(path) == text for path, text in entry.notes[1].items()):
            return False
        self.signatures, self.files = entry.notes
        return True

    def parse(self) -> None:
        from tdsl.frontend.entry import signature

        self._parsed = self._load()
        self.signatures = {name: signature(self._parsed, name) for name in self._parsed.names}
        self.files = dict(self._parsed.files)

    def remember(self) -> None:
        cache.put(self._key, b"", (self.signatures, self.files))

    @property
    def identity(self) -> str:
        """Changes with anything that could change a program."""
        return cache.key(self._key, self.files)

    @property
    def texts(self) -> list[str]:
        """What the user wrote, wherever the files lie."""
        return [self.source.text, *self.files.values()] if self.source else []

    def elaborate(self, name: str, examples: Mapping[str, Any], target: str) -> tuple[Program, Calling]:
        from tdsl.frontend.entry import elaborate

        if self._parsed is None:
            parsed = self._load()
            for path, text in self.files.items():
                if parsed.files.get(path) != text:
                    raise Error(f"{path} has changed since it was compiled", hint="call tdsl.compile() again")
            self._parsed = parsed
        return elaborate(self._parsed, name, examples, target)

    def _load(self) -> Any:
        from tdsl.frontend import namespaces

        return namespaces.load(self.source) if self.source else namespaces.library()
