"""What a site's own labels gain, on Indiana's films, against each BUNDLE as it is.

By default it measures every shipped bundle. `ratio` is the bundle's error (1 - AUC) over the
profile's, for the first of them. No network is trained.
"""

import json
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the commands run it

import click
import numpy as np

from benchmarks.rig.figures import json_option, seconds, show
from cxrelay.calibration import drift
from cxrelay.calibration.films import SiteFilm, SiteFilms, Truth
from cxrelay.calibration.fitting import Fitter, Goal, TooFewLabelsError
from cxrelay.calibration.outcomes import told
from cxrelay.errors import RefusedError
from cxrelay.findings import OTHER
from cxrelay.imaging.reading import read_film
from cxrelay.model.bundle import DEFAULT_BUNDLE, MANIFEST, Bundle
from cxrelay.model.decision import DOUBTS
from cxrelay.model.diagnosis import Diagnoser, Diagnosis
from cxrelay.model.profile import ABNORMALITY, Profile, pooled
from cxrelay.protocol.messages import Features
from cxrelay.protocol.topics import Address, Identity
from cxrelay.result import Verdict
from cxrelay.runtime.parallel import in_parallel
from cxrelay.settings.options import BUNDLE
from cxrelay.settings.schema import Settings
from cxrelay_cloud.calibration.proposals import propose
from cxrelay_cloud.store import bundles, cases, open_store
from cxrelay_cloud.store.cases import NewCase, State
from cxrelay_cloud.store.database import schema
from cxrelay_edge.analysis.encoder import open_encoder
from cxrelay_training.data.dataset import NORMAL, Example, read_examples
from cxrelay_training.data.ground_truth import known_findings

DRAWS = 10
LABELS, FEW_LABELS, MANY_CASES = 300, 30, 10_000
DRIFT_CHECKS = 3_650  # a year's, at 100 films a day
GOAL = Goal(sensitivity=0.9)

type Scored = tuple[SiteFilm, Features, Diagnosis]


def scored(bundle: Bundle, examples: list[Example]) -> list[Scored]:
    ensemble, head = Diagnoser(bundle), Diagnoser(bundle, offline=True)

    def score(example: Example) -> Scored | None:
        try:
            film = read_film(example.path)
            message = encoder.encode(film, encoder.frame(film))
        except RefusedError:
            return None
        diagnosis, is_sick = ensemble.diagnose(message), example.label != NORMAL
        its = SiteFilm(
            pooled(bundle.codec.decode(message.coded)),
            diagnosis.scores.stacked,
            head.diagnose(message).scores.stacked,
            Truth(is_sick, known_findings(example, bundle.manifest.outputs), is_sick),
            example.patient,
            is_doubtful=not DOUBTS.isdisjoint(diagnosis.result.review_reasons),
        )
        return its, message, diagnosis

    with open_encoder(bundle, "cpu") as encoder:
        return list(filter(None, in_parallel(score, examples)))


def drawn(films: list[SiteFilm], count: int, seed: int) -> tuple[SiteFilms, SiteFilms]:
    """That many films to fit on, and the films of all other patients."""
    seen = [films[each] for each in np.random.default_rng(seed).permutation(len(films))[:count]]
    groups = {film.group for film in seen}
    return SiteFilms(seen), SiteFilms([film for film in films if film.group not in groups])


def on_unseen(profile: Profile, films: SiteFilms) -> dict[str, float]:
    labels = films.labels[ABNORMALITY]
    scores, heads = (
        its | getattr(profile, end).corrected(its, films.features)
        for end, its in films.scores.items()
    )
    limits = profile.ensemble.thresholds
    passes = told(scores, limits, profile.named, films.doubtful).passes
    reaches = scores[ABNORMALITY] >= limits.abnormality
    return {
        "auc": labels.auc(scores[ABNORMALITY]),
        "head_auc": labels.auc(heads[ABNORMALITY]),
        "threshold_sensitivity": float(np.average(reaches, weights=labels.cases)),
        "sensitivity": float(np.average(~passes, weights=labels.cases)),
        "normal_passing": float(np.average(passes, weights=labels.controls)),
    }


def accuracy(bundle: Bundle, films: list[SiteFilm], count: int) -> dict[str, float]:
    """Means over the draws. A draw with too few diseased films keeps the bundle as it is."""
    rows = []
    for seed in range(DRAWS):
        seen, unseen = drawn(films, count, seed)
        try:
            profile = Fitter(seen, bundle.starting_profile).fit(GOAL).profile
        except TooFewLabelsError:
            profile = bundle.starting_profile
        before = on_unseen(bundle.starting_profile, unseen)
        rows.append(
            on_unseen(profile, unseen)
            | {f"bundle_{name}": value for name, value in before.items()}
            | {"profile_bytes": len(profile.pack())}
        )
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def drift_alarms(found: list[Scored], before: float, after: float) -> int:
    """In `DRIFT_CHECKS` draws of a device's films, with these shares of disease."""
    rng = np.random.default_rng(0)
    looks = np.array([np.frombuffer(it.appearance, "<f2") for *_, it in found], float)
    scores = np.array([film.ensemble.abnormality for film, *_ in found])
    is_sick = np.array([film.truth.is_sick for film, *_ in found])
    shares = np.repeat([before, after], [drift.MOST_PAST, drift.RECENT])
    alarms = 0
    for _ in range(DRIFT_CHECKS):
        kinds, chosen = rng.random(len(shares)) < shares, np.empty(len(shares), int)
        for kind in (True, False):
            its = rng.permutation(np.flatnonzero(is_sick == kind))
            chosen[kinds == kind] = its[: np.count_nonzero(kinds == kind)]
        alarms += drift.has_moved(looks[chosen], scores[chosen])
    return alarms


def timed(name: str, operation: Callable[[], object]) -> dict[str, float]:
    started = time.process_time()
    return {f"{name}_s": seconds(operation), f"{name}_cpu_s": time.process_time() - started}


def fit_seconds(bundle: Bundle, films: list[SiteFilm]) -> dict[str, float]:
    """The fit alone, on films that are already scored."""
    many = [replace(films[each % len(films)], group=str(each)) for each in range(MANY_CASES)]
    return timed("fit_10000", lambda: Fitter(SiteFilms(many), bundle.starting_profile).fit(GOAL))


def cloud_seconds(bundle: Bundle, found: list[Scored]) -> dict[str, float]:
    """All that the button on a site's page does, for a store of cases that each have a verdict."""
    address = Address("Indiana", "1")
    with TemporaryDirectory() as folder, open_store(Settings(state=Path(folder))) as store:
        bundles.publish(store, bundle)
        for first in range(0, MANY_CASES, len(found)):
            keys = (f"{number:032x}" for number in range(first, MANY_CASES))
            batch = list(zip(keys, found, strict=False))
            new = [NewCase(Identity(address, key), it[1].pack(), it[2]) for key, it in batch]
            cases.add(store, new)
            with store.writing() as db:
                for key, (film, *_) in batch:
                    values = {"state": State.REVIEWED, "verdict": _verdict(film.truth)}
                    db.execute(schema.cases.update().filter_by(key=key), values)
        return timed("cloud_fit_10000", lambda: propose(store, address.site, bundle.id, GOAL, ""))


def _verdict(truth: Truth) -> str:
    found = [*filter(truth.findings.get, truth.findings)] or [OTHER] * bool(truth.is_sick)
    blanks = dict.fromkeys(("headline", "model_headline", "note", "by"), "")
    fields = blanks | {"outcome": "confirmed", "label": None, "findings": found, "at": 0}
    return Verdict.model_validate(fields).model_dump_json()


def measure(bundle: Bundle, examples: list[Example]) -> dict[str, float]:
    found = scored(bundle, examples)
    films = [film for film, *_ in found]
    figures, few = (accuracy(bundle, films, count) for count in (LABELS, FEW_LABELS))
    return {
        "ratio": (1 - figures["bundle_auc"]) / (1 - figures["auc"]),
        "films": len(films),
        **figures,
        "auc_with_30": few["auc"],
        "bundle_auc_with_30": few["bundle_auc"],
        "false_alarms_a_year": drift_alarms(found, 0.2, 0.2),
        "alarms_at_twice_the_disease": drift_alarms(found, 0.2, 0.4),
        **fit_seconds(bundle, films),
        **cloud_seconds(bundle, found),
    }


@click.command(help=__doc__)
@click.argument("folders", metavar="[BUNDLE]...", nargs=-1, type=BUNDLE)
@click.option(
    "--data",
    envvar="CXRELAY_DATA",
    show_envvar=True,
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that holds findings/.",
)
@json_option
def main(folders: tuple[Path, ...], data: Path, as_json: bool) -> None:
    # In reverse, `default` sorts before any version.
    shipped = sorted(DEFAULT_BUNDLE.parent.glob(f"*/{MANIFEST}"), reverse=True)
    examples = [each for each in read_examples(data / "findings") if each.source == "indiana"]
    chosen = map(Bundle, folders or [manifest.parent for manifest in shipped])
    measured = {bundle.id: measure(bundle, examples) for bundle in chosen}
    if as_json:
        click.echo(json.dumps(next(iter(measured.values())) | {"bundles": measured}))
        return
    for bundle_id, figures in measured.items():
        click.echo(f"Bundle {bundle_id}")
        show(figures, as_json=False)


if __name__ == "__main__":
    main()
