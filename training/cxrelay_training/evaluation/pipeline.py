"""An evaluation from end to end: it scores the films, prints the figures and writes the report."""

import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

import click

from cxrelay.calibration.fitting import Fitter, Goal, TooFewLabelsError
from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import Bundle
from cxrelay.runtime.parallel import in_parallel
from cxrelay_training.data.dataset import Example, in_words
from cxrelay_training.evaluation import report, site_profile, summary
from cxrelay_training.evaluation.evaluated_film import EvaluatedFilm, FilmsByModel, Model
from cxrelay_training.evaluation.inference import BundleInference, Encoder, Inference, RunInference
from cxrelay_training.evaluation.selection import (
    Plan,
    Selection,
    in_half,
    in_names_of,
    plan,
    read_selected,
)
from cxrelay_training.evaluation.wording import terminal_lines
from cxrelay_training.metrics import Json

type OpenEncoder = Callable[[Bundle], AbstractContextManager[Encoder]]

ONLY_SPUTUM = (
    "Only the sputum threshold was set, as these films show too little other disease. To let more "
    "normal films pass, add such films, or choose --screen-for tuberculosis."
)


class SiteRequest(NamedTuple):
    """A request for a copy of the bundle, with a profile that reaches this goal."""

    goal: Goal
    new_bundle: Path


class Evaluation:
    """Making one checks the data and the models, so that a mistake shows before the long wait."""

    def __init__(self, folders: Sequence[Path], selection: Selection) -> None:
        self._selection = selection
        self._examples = read_selected(selection)
        self._plans = [plan(folder, self._examples, selection) for folder in folders]

    def run(self, out: Path, open_encoder: OpenEncoder, site: SiteRequest | None) -> None:
        models = []
        for each in self._plans:
            figures, illustrations = self._evaluate(each, open_encoder, site)
            click.echo("\n".join(terminal_lines(figures)))
            models.append((figures, illustrations))
        report.write_report(out, models)

    def _evaluate(
        self, plan: Plan, open_encoder: OpenEncoder, site: SiteRequest | None
    ) -> tuple[Json, report.Illustrations]:
        with ExitStack() as encoders:
            inferences: dict[Model, Inference] = {
                model: BundleInference(encoders.enter_context(open_encoder(model)))
                if isinstance(model, Bundle)
                else RunInference(model)
                for model in plan.examples
            }
            fitter: Fitter | None
            if site:
                (inference,) = inferences.values()
                films, fitter, set_on = self._for_site(plan, inference, site)
                inferences = dict.fromkeys(films, inference)
            else:
                films = {each: _infer(inferences[each], its) for each, its in plan.examples.items()}
                fitter, set_on = _fitter(films), None
            illustrations = report.illustrate(films, inferences)
        goal = site.goal if site else Goal()
        figures = summary.summarise(films, site.new_bundle if site else plan.folder) | {
            "data": in_words(self._selection.data_sets),
            "split": plan.split,
            "source": self._selection.source,
            "half": self._selection.half,
            "wanted_sensitivity": goal.sensitivity,
            "thresholds_set_on": set_on,
            "threshold_table": site_profile.threshold_table(fitter, goal) if fitter else None,
        }
        return figures, illustrations

    def _for_site(
        self, plan: Plan, inference: Inference, site: SiteRequest
    ) -> tuple[FilmsByModel, Fitter, str]:
        """The new bundle's results, and which films its thresholds were set on."""
        ((bundle, chosen),) = plan.examples.items()
        assert isinstance(bundle, Bundle)
        val = [each for each in self._examples if each.split == "val"]
        val = in_names_of(bundle, in_half(val, self._selection.half))
        films = _infer(inference, chosen)
        tuning = _infer(inference, val) if val and val != chosen else films
        fitter = site_profile.fitter_for(bundle, tuning)
        try:
            profile = site_profile.fit_profile(fitter, site.goal)
        except TooFewLabelsError as error:
            counted = "the val split" if val else "the report"
            raise CxrelayError(f"{error} Only the readable films of {counted} count.") from None
        new = site_profile.write_for_site(bundle, profile, site.goal, len(tuning), site.new_bundle)
        _announce(new, bundle)
        if not site.goal.screen_for and not fitter.knows_other_disease(site.goal):
            click.echo(ONLY_SPUTUM)
        decided_anew = [
            EvaluatedFilm.decided(film.example, film.output, new.manifest, profile)
            if film.output
            else film
            for film in films
        ]
        return {new: decided_anew}, fitter, "val" if val and set(val).isdisjoint(chosen) else "same"


def _infer(inference: Inference, examples: Sequence[Example]) -> list[EvaluatedFilm]:
    work = in_parallel(inference, examples)
    with click.progressbar(work, len(examples), "Reading films", file=sys.stderr) as progress:
        films = list(progress)
    if not any(film.predictions for film in films):
        raise CxrelayError(f"Every film was refused. {examples[0].path}: {films[0].result.reason}")
    return films


def _fitter(films: FilmsByModel) -> Fitter | None:
    """Folds and research runs have no one set of thresholds."""
    (model, its), *others = films.items()
    return site_profile.fitter_for(model, its) if isinstance(model, Bundle) and not others else None


def _announce(new: Bundle, old: Bundle) -> None:
    click.echo(f"Wrote bundle {new.id} to {new.folder}, with these thresholds:")
    before, after = (
        {"abnormality": each.abnormality, **each.findings, "sputum test": each.sputum}
        for each in (old.rules.thresholds, new.rules.thresholds)
    )
    for name, threshold in after.items():
        if threshold is not None:
            was = "none" if before[name] is None else f"{before[name]:.3g}"
            click.echo(f"    {name}: {threshold:.3g} (was {was})")
    click.echo(f"It corrects: {', '.join(new.starting_profile.ensemble.corrections) or 'nothing'}.")
    click.echo(f"It names: {', '.join(new.rules.named) or 'nothing'}.")
    if only := new.rules.thresholds.screen_for:
        click.echo(f"It screens for {only} only, so films with other disease may pass.")
    click.echo(f"To use it: cxrelay publish {shlex.quote(str(new.folder))} --site SITE")
