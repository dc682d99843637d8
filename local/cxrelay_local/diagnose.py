"""Files through stem, codec and ensemble, with no services between them."""

from collections.abc import Iterator
from pathlib import Path

from cxrelay.errors import CxrelayError, RefusedError
from cxrelay.imaging.reading import read_film
from cxrelay.model.bundle import Bundle
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.next_step import next_step_words
from cxrelay.result import Result
from cxrelay.runtime.parallel import in_parallel
from cxrelay_edge.analysis.encoder import open_encoder
from cxrelay_training.papers.run import Run, RunScorer, is_run


def diagnose_with(
    folder: Path, files: list[Path], backend: str, serial_port: str | None, *, offline: bool
) -> Iterator[Result]:
    """With the bundle in the folder, or the research run, which may be one that reads CT."""
    if not is_run(folder):
        return diagnose_files(files, Bundle(folder), backend, serial_port, offline=offline)
    if offline:
        raise CxrelayError(f"{folder} is a research run, and has no device's result to give.")
    score = RunScorer(Run(folder))
    return in_parallel(lambda file: score(file).result, files)


def diagnose_files(
    files: list[Path],
    bundle: Bundle,
    backend: str,
    serial_port: str | None = None,
    *,
    offline: bool = False,
) -> Iterator[Result]:
    diagnoser = Diagnoser(bundle, offline=offline)
    with open_encoder(bundle, backend, serial_port) as encoder:

        def diagnose(file: Path) -> Result:
            try:
                film = read_film(file)
                return diagnoser.diagnose(encoder.encode(film, encoder.frame(film))).result
            except RefusedError as refusal:
                return Result.refusal(str(refusal))

        # There is only one board.
        yield from map(diagnose, files) if backend == "fpga" else in_parallel(diagnose, files)


def describe(name: str, result: Result) -> str:
    """A result for people: the headline, and under it the details."""
    title = f"{name if name.isprintable() else ascii(name)}: {result.marked_headline}"
    return "\n    ".join([title, *_details(result)])


def _details(result: Result) -> Iterator[str]:
    if result.probabilities and not result.findings:  # a research run, which decides nothing
        yield _percentages(result.probabilities)
        return
    if result.reason:
        yield result.reason
    if result.flagged and result.needs_review:
        yield f"Needs review: {result.review_words}"
    yield f"Next step: {next_step_words(result)}"
    if result.findings:
        # Only what is flagged: the score of a finding that is not named would read as a suspicion.
        scores = {each: result.findings[each] for each in result.flagged}
        scores["abnormality"] = result.abnormality or 0
        yield f"{_percentages(scores)}; {result.payload_bytes:,} bytes"


def _percentages(scores: dict[str, float]) -> str:
    return ", ".join(f"{key} {score:.1%}" for key, score in scores.items())
