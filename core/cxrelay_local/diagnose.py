"""Files through stem, codec and ensemble, with no services between them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cxrelay.bundle import Bundle
from cxrelay.errors import RefusedError
from cxrelay.files import walk_files
from cxrelay.film import read_film
from cxrelay.result import Result
from cxrelay_cloud.ensemble import Ensemble
from cxrelay_edge.encoder import case_key, open_encoder


def files_in(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (walk_files(path) if path.is_dir() else [path])]


def diagnose_files(files: list[Path], bundle: Bundle, backend: str) -> Iterator[Result]:
    ensemble = Ensemble(bundle)
    with open_encoder(bundle, backend) as encoder:
        for file in files:
            try:
                film = read_film(file)
                # Nothing leaves this machine, so the case key needs no secret.
                features = encoder.encode(case_key(film, b""), encoder.frame(film))
                yield ensemble.diagnose(features).result
            except RefusedError as refusal:
                yield Result.refusal(str(refusal))


def describe(name: str, result: Result) -> str:
    """A result for people: the headline, and under it the reason or the scores."""
    detail = result.reason
    if result.probabilities:
        scores = ", ".join(f"{label} {share:.1%}" for label, share in result.probabilities.items())
        detail = f"{scores}; {result.payload_bytes:,} bytes"
    return f"{name if name.isprintable() else ascii(name)}: {result.headline}\n    {detail}"
