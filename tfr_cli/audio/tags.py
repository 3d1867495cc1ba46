"""Copying tags as they are between two files of one kind.

FFmpeg carries tags through one common vocabulary, which suits conversion but loses iTunes' free-form atoms,
the frame types of ID3 comments and lyrics, and repeated Vorbis comments.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import mutagen
from mutagen.id3 import ID3

from tfr_cli.errors import OutputError

GAPLESS = "iTunSMPB"  # describes the old encoder's padding


def copy_tags(source: Path, target: Path) -> None:
    old: Any = None
    with suppress(mutagen.MutagenError):  # then what FFmpeg could read stands
        old = mutagen.File(source)
    if old is None or not old.tags:
        return
    new = type(old)(target)
    if new.tags is None:
        new.add_tags()
    new.tags.clear()
    for key, value in old.tags.items():
        if GAPLESS not in key:
            new.tags[key] = value
    options = {}
    if isinstance(old.tags, ID3) and old.tags.version < (2, 4):  # some players read only 2.3
        new.tags.update_to_v23()
        options["v2_version"] = 3
    try:
        new.save(**options)
    except mutagen.MutagenError as error:
        raise OutputError(f"its tags cannot be written: {error}") from error
