"""An evaluation from end to end: it scores the films, prints the figures and writes the report."""

import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

import click

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import Bundle
from cxrelay.model.manifest import Thresholds
from cxrelay.runtime.parallel import in_parallel
from cxrelay_training.data.dataset import Example, in_words
from cxrelay_training.evaluation import report, site_thresholds, summary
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


class SiteRequest(NamedTuple):
    """A request for a copy of the bundle, with thresholds that reach this sensitivity."""

    sensitivity: float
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
            if site:
                (inference,) = inferences.values()
                films, set_on = self._for_site(plan, inference, site)
                inferences = dict.fromkeys(films, inference)
            else:
                films = {each: _infer(inferences[each], its) for each, its in plan.examples.items()}
                set_on = None
            illustrations = report.illustrate(films, inferences)
        figures = summary.summarise(films, site.new_bundle if site else plan.folder) | {
            "data": in_words(self._selection.data_sets),
            "split": plan.split,
            "source": self._selection.source,
            "half": self._selection.half,
            "wanted_sensitivity": site.sensitivity if site else None,
            "thresholds_set_on": set_on,
        }
        return figures, illustrations

    def _for_site(
        self, plan: Plan, inference: Inference, site: SiteRequest
    ) -> tuple[FilmsByModel, str]:
        """The new bundle's results, and which films its thresholds were set on."""
        ((bundle, chosen),) = plan.examples.items()
        assert isinstance(bundle, Bundle)
        val = [each for each in self._examples if each.split == "val"]
        val = in_names_of(bundle, in_half(val, self._selection.half))
        labels = [each.label for each in val or chosen]
        site_thresholds.check_enough(labels, bundle.manifest.normal, site.sensitivity)
        films = _infer(inference, chosen)
        tuning = _infer(inference, val) if val and val != chosen else films
        new = site_thresholds.write_for_site(bundle, tuning, site.sensitivity, site.new_bundle)
        _announce(new, bundle.manifest.thresholds)
        decided_anew = [
            EvaluatedFilm.decided(film.example, film.output, new.manifest) if film.output else film
            for film in films
        ]
        return {new: decided_anew}, "val" if val and set(val).isdisjoint(chosen) else "same"


def _infer(inference: Inference, examples: Sequence[Example]) -> list[EvaluatedFilm]:
    work = in_parallel(inference, examples)
    with click.progressbar(work, len(examples), "Reading films", file=sys.stderr) as progress:
        films = list(progress)
    if not any(film.predictions for film in films):
        raise CxrelayError(f"Every film was refused. {examples[0].path}: {films[0].result.reason}")
    return films


def _announce(new: Bundle, old: Thresholds) -> None:
    click.echo(f"Wrote bundle {new.id} to {new.folder}, with these thresholds:")
    before, after = (
        {"abnormality": each.abnormality, **each.findings, "sputum test": each.sputum}
        for each in (old, new.manifest.thresholds)
    )
    for name, threshold in after.items():
        if threshold is not None:
            click.echo(f"    {name}: {threshold:.3g} (was {before[name]:.3g})")
    click.echo(f"To use it: cxrelay publish {shlex.quote(str(new.folder))} --site SITE")
