"""A site's profile from evaluated films: the table of thresholds, and a bundle that carries one."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cxrelay.calibration.films import SiteFilm, SiteFilms, Truth
from cxrelay.calibration.fitting import SENSITIVITIES, Fitter, Goal, Option, TooFewLabelsError
from cxrelay.findings import TUBERCULOSIS
from cxrelay.model.bundle import Bundle
from cxrelay.model.bundle_copy import copy_for_site
from cxrelay.model.decision import DOUBTS
from cxrelay.model.manifest import Manifest
from cxrelay.model.profile import ABNORMALITY, Profile, pooled
from cxrelay_training.data.ground_truth import known_findings
from cxrelay_training.evaluation.evaluated_film import EvaluatedFilm
from cxrelay_training.metrics import Json

CHANGE = (
    "It carries profile {profile}, which was fitted on {count:,} films for a sensitivity of "
    "{sensitivity:.1%}{only}. The figures below were measured without it."
)


def site_films(films: Sequence[EvaluatedFilm], manifest: Manifest) -> list[SiteFilm]:
    """Without those that were refused."""

    def truth(film: EvaluatedFilm) -> Truth:
        findings = known_findings(film.example, manifest.outputs)
        is_sick = film.example.label != manifest.normal
        is_tuberculosis = findings.get(TUBERCULOSIS) or film.example.label == TUBERCULOSIS
        return Truth(is_sick, findings, is_sick and not is_tuberculosis)

    return [
        SiteFilm(
            pooled(output.features),
            output.ensemble.stacked,
            output.head,
            truth(film),
            group=film.example.patient,
            is_doubtful=not DOUBTS.isdisjoint(film.result.review_reasons),
        )
        for film in films
        if (output := film.output)
    ]


def fitter_for(bundle: Bundle, films: Sequence[EvaluatedFilm]) -> Fitter:
    return Fitter(SiteFilms(site_films(films, bundle.manifest)), bundle.starting_profile)


def fit_profile(fitter: Fitter, goal: Goal) -> Profile:
    """Where the films show whether a name holds, they decide it."""
    profile = fitter.fit(goal).profile
    named = set(profile.named)
    # Labels of tuberculosis alone move only the sputum threshold.
    for score, evidence in fitter.evidence().items() if fitter.knows_other_disease(goal) else ():
        holds = evidence.supports_name(corrected=score in profile.ensemble.corrections)
        if score != ABNORMALITY and holds is not None:
            named = named | {score} if holds else named - {score}
    return profile.changed(named=tuple(sorted(named)))


def write_for_site(bundle: Bundle, profile: Profile, goal: Goal, count: int, to: Path) -> Bundle:
    only = f", to screen for {goal.screen_for} only" if goal.screen_for else ""
    change = CHANGE.format(profile=profile.id, count=count, sensitivity=goal.sensitivity, only=only)
    return copy_for_site(bundle, to, change, profile)


def threshold_table(fitter: Fitter, goal: Goal) -> list[Json]:
    """The bundle as it is, and then each sensitivity that the films can give."""
    options = [fitter.in_force()]
    for sensitivity in sorted({*SENSITIVITIES, *filter(None, [goal.sensitivity])}):
        with suppress(TooFewLabelsError):
            options.append(fitter.fit(Goal(sensitivity=sensitivity, screen_for=goal.screen_for)))
    return list(map(_row, options))


def _row(option: Option) -> Json:
    """Its shares and their intervals stand as all others in a report do."""
    ensemble, shares = option.profile.ensemble, dict(option.outcomes)
    return {
        "wanted_sensitivity": option.goal and option.goal.sensitivity,
        "thresholds": ensemble.thresholds.model_dump(),
        "corrected": list(ensemble.corrections),
        **{name: share and share.value for name, share in shares.items()},
        "intervals": {name: share and [share.low, share.high] for name, share in shares.items()},
    }
