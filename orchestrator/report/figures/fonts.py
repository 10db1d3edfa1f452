"""The figures' fonts."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

from fontTools import subset
from matplotlib import font_manager

_FULL, _LATIN = "DejaVu Sans", "DejaVu Sans Latin"
_EAST_ASIAN = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Droid Sans Fallback")


@functools.cache
def families() -> list[str]:
    """Font families in fallback order: each character comes from the first that has it."""
    installed = set(font_manager.get_font_names())
    _register_latin()
    return [_LATIN, _FULL, *[name for name in _EAST_ASIAN if name in installed][:1]]


def _register_latin() -> None:
    """Register a Latin-only copy of the default font.

    matplotlib subsets a TrueType font anew for each PDF, and has no option to cache that. Starting
    from the full font makes drawing about 70% slower.
    """
    options = subset.Options(layout_features=[], notdef_outline=True)
    options.drop_tables += ["GPOS", "GSUB", "GDEF", "MATH", "FFTM"]
    options.legacy_kern = options.glyph_names = True
    subsetter = subset.Subsetter(options)
    subsetter.populate(unicodes=[*range(0x20, 0x100), *map(ord, "…−–")])
    folder = Path(tempfile.mkdtemp(prefix="sweep-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    full = font_manager.findfont(font_manager.FontProperties(family=[_FULL]))
    with subset.load_font(str(full), options) as font:
        subsetter.subset(font)
        for record in font["name"].names:
            if record.nameID == 6:  # the PostScript name, by which a PDF tells fonts apart
                record.string = _LATIN.replace(" ", "")
        font.save(folder / "latin.ttf")
    entry = font_manager.FontEntry(str(folder / "latin.ttf"), name=_LATIN, size="scalable")
    font_manager.fontManager.ttflist.append(entry)
