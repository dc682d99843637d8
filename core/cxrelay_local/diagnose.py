"""Files through stem, codec and ensemble, with no services between them."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue

from cxrelay.bundle import Bundle
from cxrelay.errors import RefusedError
from cxrelay.files import walk_files
from cxrelay.film import read_film
from cxrelay.result import Result
from cxrelay_cloud.ensemble import Ensemble
from cxrelay_edge.encoder import Encoder, case_key, open_encoder

MAX_THREADS = 4  # a quarter of the work holds the interpreter lock, so more would only wait


def files_in(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (walk_files(path) if path.is_dir() else [path])]


def diagnose_files(files: list[Path], bundle: Bundle, backend: str) -> Iterator[Result]:
    """In the files' order, on a thread a core. No two threads share a model at one time."""
    idle: SimpleQueue[tuple[Encoder, Ensemble]] = SimpleQueue()

    def diagnose(file: Path) -> Result:
        encoder, ensemble = models = idle.get()
        try:
            film = read_film(file)
            # Nothing leaves this machine, so the case key needs no secret.
            return ensemble.diagnose(
                encoder.encode(case_key(film, b""), encoder.frame(film))
            ).result
        except RefusedError as refusal:
            return Result.refusal(str(refusal))
        finally:
            idle.put(models)

    threads = min(len(files), os.cpu_count() or 1, MAX_THREADS)
    with ExitStack() as stack:
        for _ in range(threads):
            idle.put((stack.enter_context(open_encoder(bundle, backend)), Ensemble(bundle)))
        yield from stack.enter_context(ThreadPoolExecutor(threads)).map(diagnose, files)


def describe(name: str, result: Result) -> str:
    """A result for people: the headline, and under it the reason or the scores."""
    detail = result.reason
    if result.probabilities:
        scores = ", ".join(f"{label} {share:.1%}" for label, share in result.probabilities.items())
        detail = f"{scores}; {result.payload_bytes:,} bytes"
    return f"{name if name.isprintable() else ascii(name)}: {result.headline}\n    {detail}"
