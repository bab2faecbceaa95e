"""This module reads a prompt's `attach`: the stages and files whose images and PDFs go with it."""

from __future__ import annotations

from pathlib import Path

from headway.authoring.namespaces import Namespace
from headway.core.errors import UsageError
from headway.core.spec import INPUT, ITEM, Attached
from headway.core.suggestions import did_you_mean
from headway.runtime.option_errors import under

_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")


def attached_by(names: Namespace, folder: Path | None) -> tuple[Attached, ...]:
    """With `folder`, a file whose path is fixed must be there already."""
    found = []
    for index, written in enumerate(names.options.get("attach", ())):
        with under("attach", index):
            found.append(_attached(names.written_name(written), names, folder))
    return tuple(found)


def _attached(written: str, names: Namespace, folder: Path | None) -> Attached:
    stage, _, inside = written.partition("/")
    if (source := names.stage_called(stage)) is not None:
        if source == names.name:
            raise UsageError(f'a stage cannot attach its own output. For a file, write "./{written}".')
        return Attached(stage, inside)
    if "://" in written:
        raise UsageError("this is an address. Download the file in an earlier stage, and name that stage.")
    value, _, field = written.partition(".")
    is_field = field.replace(".", "_").isidentifier() and not written.lower().endswith(_SUFFIXES)
    if (value in (INPUT, ITEM) and is_field) or written == ITEM:
        return Attached(path=f"{{{{ {written} }}}}")
    if "{" not in written:
        if written.replace("-", "_").isidentifier():
            advice = did_you_mean(written, names.stages) or f' For a file, write "./{written}".'
            raise UsageError(f'there is no stage "{written}".{advice}')
        if folder is not None:
            from headway.models.media import read_media

            read_media(folder / Path(written).expanduser())
    return Attached(path=written)
