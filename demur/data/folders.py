"""Data that is given as folders: their files, and the classes that subfolders stand for."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from demur_runtime.errors import DemurError

_NOTES = ("readme", "license", "licence", "thumbs", "desktop")  # first words of files' names


def files_in(paths: Sequence[Path]) -> list[Path]:
    """The paths, with each folder replaced by the files at any depth in it, in order of name."""
    return [file for path in paths for file in (_listed(path) if path.is_dir() else [path])]


def classes_of_folders(paths: Sequence[Path], files: Sequence[Path]) -> list[str]:
    """For each of some files in `paths`, its class; or none, unless folders show two or more.

    The class is the subfolder of a single folder, or else the folder that was named or holds it.
    """
    if len(paths) == 1:
        parts = [file.relative_to(paths[0]).parts for file in files]
        classes = [each[0] if each[1:] else "" for each in parts]
    else:
        named = set(paths)
        folders = (next(filter(named.__contains__, f.parents), f.parent) for f in files)
        classes = [folder.absolute().name for folder in folders]
    if len(set(classes) - {""}) < 2:
        return []
    if "" in classes:
        raise DemurError(f"{files[classes.index('')]} is in no class's subfolder; move it into one")
    return classes


def _listed(folder: Path) -> list[Path]:
    if not (files := sorted(_walked(folder, above=()))):
        raise DemurError(f"the folder {folder} holds no files; check the path")
    return files


def _walked(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, since a class is often a link to a folder, unless they lead back up."""
    if (real := folder.resolve()) in above:
        return
    for entry in folder.iterdir():
        if entry.name.startswith((".", "__")):
            continue
        if entry.is_dir():
            yield from _walked(entry, (*above, real))
        elif not entry.exists():
            raise DemurError(f"{entry} is a link to nothing; fetch its file, or remove it")
        elif entry.is_file() and entry.stem.lower() not in _NOTES:
            yield entry
