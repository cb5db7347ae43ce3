"""`mflctl data`"""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from mfl_base.errors import InputError


def command(
    name: Annotated[
        str | None, typer.Argument(help="crema-d, iemocap, mnist, hapt or spoken-digits.")
    ] = None,
    source: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Your copy, as folders or archives. Without it, a free set is fetched."
        ),
    ] = None,
    four_classes: Annotated[
        bool, typer.Option("--four-classes", help="IEMOCAP: keep the usual four emotions of ten.")
    ] = False,
    word_vectors: Annotated[
        Path | None, typer.Option(help="IEMOCAP: a text file of word vectors, such as GloVe's.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Prepare a public data set for --task NAME, or list the sets."""
    from workloads.datasets import catalog

    if name is None:
        listing = {each: _described(each) for each in catalog.NAMES}
        lines = (
            f"{each:14} {about['about']:50} {_state(about)}" for each, about in listing.items()
        )
        print(json.dumps(listing) if as_json else "\n".join(lines))
        return
    name = catalog.known_name(name)
    if (four_classes or word_vectors) and not (name == "iemocap" and source):
        raise InputError("--four-classes and --word-vectors go with `mflctl data iemocap SOURCE`.")
    if source or not catalog.cache_file(name).is_file():
        from workloads.datasets.preparing import prepare

        prepare(name, source or [], _say, four_classes=four_classes, word_vectors=word_vectors)
    about = _described(name)
    text = f"{name}: {_state(about)}\nFile: {about['file']}\nCredit: {about['credit']}"
    print(json.dumps(about) if as_json else f"{text}\nUse it with --task {name}")


def _say(line: str) -> None:
    print(line, file=sys.stderr)


def _described(name: str) -> dict[str, Any]:
    from workloads.datasets import catalog
    from workloads.datasets.contents import contents

    entry, file = catalog.SETS[name], catalog.cache_file(name)
    return {
        "name": name,
        "about": entry.about,
        "credit": entry.credit,
        "apply_at": entry.apply_at,
        "release_samples": entry.samples,
        "prepared": file.is_file(),
        **({"file": str(file), **contents(file)} if file.is_file() else {}),
    }


def _state(about: dict[str, Any]) -> str:
    if not about["prepared"]:
        return f"not prepared ({'licensed' if about['apply_at'] else 'free to download'})"
    count, whole = about["samples"], about["release_samples"]
    samples = f"{count:,} of {whole:,}" if count < whole else f"{count:,}"
    shapes = (f"{name} {'x'.join(map(str, shape))}" for name, shape in about["modalities"].items())
    return f"{samples} samples; {', '.join(shapes)}"
