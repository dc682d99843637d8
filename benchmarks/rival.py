"""Train the rival of `benchmarks.bytes`, and store its scores on the test split.

It is the standard recipe's teacher, trained first on lung frames, and then on frames that went
through a picture codec. DATA holds xray/.
"""

import json
from io import BytesIO
from itertools import product
from pathlib import Path
from typing import NamedTuple

import click
import keras
import numpy as np
from numpy.random import Generator
from PIL import Image

from benchmarks.bytes import RIVAL_SCORES, films_to_compare
from cxrelay.model.scoring import pool
from cxrelay_training.data.batches import Batches
from cxrelay_training.data.dataset import NORMAL
from cxrelay_training.data.frames import Frames, Pixels
from cxrelay_training.data.training_set import read_training_set
from cxrelay_training.fitting.pipeline import BundleJob
from cxrelay_training.fitting.stem_job import SETTINGS
from cxrelay_training.fitting.teacher import Teacher
from cxrelay_training.loop import Batch, progress
from cxrelay_training.recipe import BundleRecipe, Stage, read_recipe

ON_FRAMES, ON_PICTURES = Stage(epochs=9, rate=1e-3), Stage(epochs=14, rate=6e-4)
SIDES = (48, 64, 96, 128, 160, 224)
QUALITIES = {"JPEG": (20, 75), "WEBP": (5, 25, 60), "AVIF": (20, 35, 55)}


class Setting(NamedTuple):
    codec: str
    side: int
    quality: int

    def send(self, frame: Pixels, *, hurry: bool = False) -> tuple[Pixels, int]:
        """The frame as it arrives, and its bytes."""
        small = Image.fromarray(frame).resize((self.side, self.side), Image.Resampling.LANCZOS)
        effort = {"method": 2, "speed": 10} if hurry else {"method": 6, "speed": 5}
        sent = BytesIO()
        small.save(sent, self.codec, quality=self.quality, optimize=True, **effort)
        arrived = Image.open(sent).convert("L").resize(frame.shape, Image.Resampling.BICUBIC)
        return np.asarray(arrived), len(sent.getvalue())


GRID = [Setting(codec, *rest) for codec in QUALITIES for rest in product(SIDES, QUALITIES[codec])]


class SentBatches(Batches):
    def draw(self, rng: Generator, size: int) -> Batch:
        frames, *truth = super().draw(rng, size)
        arrived = [
            GRID[rng.integers(len(GRID))].send(frame, hurry=True)[0] for frame in frames[..., 0]
        ]
        return np.stack(arrived)[..., None], *truth


def trained(job: BundleJob) -> Teacher:
    frames, normal = job.frames(job.train), job.labels.index(NORMAL)
    teacher = Teacher(job.pretrained(job.recipe.teachers[0]), job.recipe.teacher_side, job.outputs)
    teacher.train(Batches(frames, normal, SETTINGS), ON_FRAMES, job.work / "rival-on-frames")
    teacher.train(SentBatches(frames, normal, SETTINGS), ON_PICTURES, job.work / "rival")
    return teacher


def scored(teacher: Teacher, frames: Frames, label_count: int) -> list[dict[str, object]]:
    frame = keras.Input((*frames.pixels.shape[1:], 1))
    model, rows = keras.Model(frame, teacher(frame)), []
    with progress("scoring", len(GRID)) as bar:
        for setting in GRID:
            arrived, sizes = zip(*map(setting.send, frames.pixels), strict=True)
            maps = model.predict(np.stack(arrived)[..., None] / np.float32(255), verbose=0)
            scores = (pool(maps, label_count)[:, -1] * 100).round().astype(int).tolist()
            rows.append(setting._asdict() | {"bytes": round(np.mean(sizes)), "scores": scores})
            bar.update()
    return rows


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--checkpoints",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="Where a run resumes from.",
)
@click.option("--bfloat16", is_flag=True)
def main(data: Path, checkpoints: Path, bfloat16: bool) -> None:
    examples = read_training_set(data / "xray")
    recipe = read_recipe("standard")
    assert isinstance(recipe, BundleRecipe)
    job = BundleJob(
        train=[each for each in examples if each.split == "train"],
        val=[each for each in examples if each.split == "val"],
        views=[],
        left_out=None,
        unseen=[],
        recipe=recipe,
        checkpoints=checkpoints,
        bfloat16=bfloat16,
    )
    keras.config.set_dtype_policy("mixed_bfloat16" if bfloat16 else "float32")
    frames = job.frames([each for each in examples if each.split == "test"])
    frames = frames[np.isin(frames.sources, [each.source for each in films_to_compare(data)])]
    stored = {
        "sources": frames.sources.tolist(),
        "sick": (frames.labels != job.labels.index(NORMAL)).astype(int).tolist(),
        "settings": scored(trained(job), frames, len(job.labels)),
    }
    RIVAL_SCORES.write_text(json.dumps(stored, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
