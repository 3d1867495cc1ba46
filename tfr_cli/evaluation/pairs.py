"""Matching the files of clean, noisy and enhanced folders by name."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tfr_cli.audio.files import SUFFIX, find_audio
from tfr_cli.errors import UsageError

LAYOUTS = (("clean_testset_wav", "noisy_testset_wav"), ("clean", "noisy"))


def find_layout(folder: Path) -> tuple[Path, Path] | None:
    """The clean and noisy folders of a test set."""
    candidates = ((folder / clean, folder / noisy) for clean, noisy in LAYOUTS)
    return next((pair for pair in candidates if all(path.is_dir() for path in pair)), None)


def match(folders: Sequence[Path]) -> tuple[dict[str, list[Path]], list[str]]:
    """Return one file from each folder for each name, and a line for each name that cannot be matched.

    A name is a path below the folder without its extension, and without the suffix that `tfr enhance` adds.
    """
    found: dict[str, list[list[Path]]] = defaultdict(lambda: [[] for _ in folders])
    for index, folder in enumerate(folders):
        if not folder.is_dir():
            raise UsageError(f"{folder}: no such folder")
        for path in find_audio(folder):
            found[path.relative_to(folder).with_suffix("").as_posix().removesuffix(SUFFIX)][index].append(path)
    matched, problems = {}, []
    for name, columns in sorted(found.items()):
        faults = [
            f"{len(paths) or 'no'} files of this name in {folder}"
            for folder, paths in zip(folders, columns, strict=True)
            if len(paths) != 1
        ]
        if faults:
            problems.append(f"{name}: {'; '.join(faults)}")
        else:
            matched[name] = [paths[0] for paths in columns]
    return matched, problems


def find_folders(
    folder: Path | None, clean: Path | None, noisy: Path | None, enhanced: Path | None, dnsmos: bool
) -> dict[str, Path]:
    """The folder for each role. With DNSMOS, a folder that is no test set is taken as noisy recordings."""
    if folder:
        if not folder.is_dir():
            raise UsageError(f"{folder}: no such folder")
        found_clean, found_noisy = find_layout(folder) or (None, folder if clean or dnsmos else None)
        clean, noisy = clean or found_clean, noisy or found_noisy
    if not noisy or not (clean or dnsmos):
        raise UsageError(
            "give a folder that holds clean/ and noisy/ (or clean_testset_wav/ and noisy_testset_wav/), "
            "or --clean and --noisy; without clean references, use --dnsmos"
        )
    return {role: path for role, path in {"noisy": noisy, "clean": clean, "enhanced": enhanced}.items() if path}
