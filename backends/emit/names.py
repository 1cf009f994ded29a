"""C identifiers for the user's names. Whatever a name holds, it never becomes anything but an identifier."""

import re
import unicodedata

_KEYWORDS = """auto break case char const continue default do double else enum extern float for goto if inline int long
    register restrict return short signed sizeof static struct switch typedef union unsigned void volatile while
    asm typeof typeof_unqual bool true false nullptr constexpr alignas alignof static_assert thread_local"""
_LIBRARY = """offsetof complex errno linux unix i386 main assert memcpy memset math_errhandling
    fma fmaf sqrt sqrtf fabs fabsf rint rintf floor floorf ceil ceilf trunc truncf"""
_GENERATED = "frame shared local start stop parallel pool scratch stream numbers"
RESERVED = frozenset(f"{_KEYWORDS} {_LIBRARY} {_GENERATED}".split())
# Macros are in capitals, types end in _t, NEON intrinsics end in a type, and the generated helpers start with tdsl.
_PLAIN = re.compile(r"(?!tdsl|.*_t$|v.*_[usf]\d+(_x\d)?$)([a-z]\w*|[A-HJ-Z]\d*)")


class Names:
    def __init__(self) -> None:
        self.taken: set[str] = set()
        self.counts: dict[str, int] = {}
        self.given: dict[str, str] = {}

    def of(self, name: str) -> str:
        """The identifier for a name of the IR, the same each time."""
        if name not in self.given:
            self.given[name] = self.fresh(name)
        return self.given[name]

    def fresh(self, hint: str) -> str:
        stem = re.sub(r"\W+", "_", unicodedata.normalize("NFKD", hint).encode("ascii", "ignore").decode())[:48]
        stem = stem if _PLAIN.fullmatch(stem) and stem not in RESERVED else f"u_{stem}".replace("_t", "t")
        name = stem
        while name in self.taken:
            self.counts[stem] = self.counts.get(stem, 0) + 1
            name = f"{stem}_{self.counts[stem]}"
        self.taken.add(name)
        return name

    def temporary(self) -> str:
        self.counts[""] = self.counts.get("", 0) + 1
        return self.fresh(f"t{self.counts['']}")
