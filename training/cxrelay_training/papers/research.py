"""A paper's recipe, from labelled images to a research run."""

from pathlib import Path

from cxrelay.findings import screen_names
from cxrelay.model.bundle import member_file
from cxrelay_training.fitting.job import Job
from cxrelay_training.models import convert
from cxrelay_training.papers.committees import fit_committees
from cxrelay_training.papers.ct_bagging import train_on_slices
from cxrelay_training.papers.ensembles import train_whole
from cxrelay_training.papers.run import BACKBONE, Run, combiner_file, write_run
from cxrelay_training.recipe import Ensemble, Textures


def write_research_run(job: Job, name: str, recipe: Ensemble | Textures, out: Path) -> Run:
    """With every combiner of the recipe, so that a report can set them side by side."""
    if isinstance(recipe, Textures):
        trained = train_on_slices(job, recipe)
    else:
        trained = train_whole(job, recipe)
    committees = list(fit_committees(recipe, trained.logits, trained.truth, job.labels))
    files = {member_file(member): file for member, file in trained.members.items()}
    files |= {combiner_file(each.name): convert.to_float(each.combiner) for each in committees}
    return write_run(
        out,
        files | ({BACKBONE: trained.backbone} if trained.backbone else {}),
        name=name,
        recipe=recipe,
        labels=screen_names(job.labels),
        normal=job.normal if job.normal in job.labels else None,
        members=trained.origins,
        committees={each.name: each.members for each in committees},
    )
