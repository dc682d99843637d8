"""Names burnt into full-size films, against Tesseract reading the pictures that would be sent.

The reader is told where each word is and in which script, and gets it level, enlarged and with
the film's shading taken out. The typefaces are none that the text finder learnt from.
"""

import os
import statistics
import subprocess
from collections import defaultdict
from difflib import SequenceMatcher
from io import BytesIO
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from benchmarks.rig.figures import json_option, show
from benchmarks.rig.servers import MissingProgramError, program
from cxrelay.errors import RefusedError
from cxrelay.imaging.film import Film
from cxrelay.imaging.framing import WHOLE, Box, Frame, crop
from cxrelay.model.bundle import Bundle
from cxrelay_edge.analysis.encoder import open_encoder
from cxrelay_edge.analysis.picture import PictureMaker, Pictures

SIDE = 1024
SIZES = (14, 80)  # of the type, in the film's pixels
MIN_OPACITY = 0.2
CONTROLS = 100  # of the names, which are also read with nothing hidden
MIN_LIKENESS = 0.7  # a word counts as read with three letters in ten wrong
NAMES = {  # by Tesseract's name for the language
    "eng": "Okonkwo Haddad Fernandez Nguyen Kowalski Mwangi Sharma Amina Joseph Beatriz Tendai",
    "rus": "Иванова Петров Смирнов Наталья Дмитрий Юсупов",
    "ara": "فاطمة إبراهيم الحسيني مصطفى خديجة",
    "hin": "सुनीता कुमार राजेश वर्मा अनिता",
}
# Files under /usr/share/fonts, which the names take in turn.
TYPEFACES = [
    *[("eng", each) for each in ("Carlito-*", "B612-*", "B612Mono-*", "Go-*", "OCRB.otf")],
    *[("eng", each) for each in ("PTF*", "PTN*")],
    *[("rus", "PT[SM]*"), ("ara", "KacstOne*"), ("hin", "Lohit-Devanagari*")],
]
VALIDATION_TYPEFACES = [
    *[("eng", each) for each in ("Cantarell-*", "Vollkorn-*", "Inconsolata*", "Jura-*")],
    *[("eng", "Quicksand-*"), ("eng", "Tuffy*"), ("rus", "Jura-*"), ("rus", "Vollkorn-*")],
    *[("ara", "Amiri-*"), ("hin", "Gargi.ttf")],
]


class Word(NamedTuple):
    text: str
    language: str
    corners: list[tuple[float, float]]  # on the film, in fractions, anticlockwise from top left


def with_name(
    film: Image.Image, where: Box, language: str, typeface: Path, rng: Generator
) -> tuple[Image.Image, Image.Image, list[Word]]:
    """Also gives the ink. The name lies wholly inside the box."""
    texts = [str(each) for each in rng.choice(NAMES[language].split(), 2, replace=False)]
    texts = [each.upper() for each in texts] if rng.random() < 0.6 else texts
    left, top, right, bottom = np.multiply(where, SIDE)
    size = np.exp(rng.uniform(*np.log(SIZES)))
    size = min(
        size,
        0.9 * (right - left) / ImageFont.truetype(typeface, 100).getlength(" ".join(texts)) * 100,
    )
    font = ImageFont.truetype(typeface, size)
    x = rng.uniform(left, right - font.getlength(" ".join(texts)))
    y = rng.uniform(top + size, bottom - size)
    tilt = rng.choice((0, rng.normal(0, 4), 90), p=(0.6, 0.33, 0.07))
    centre = np.array([x + font.getlength(" ".join(texts)) / 2, y])
    cos, sin = np.cos(np.radians(tilt)), np.sin(np.radians(tilt))

    ink, words = Image.new("L", film.size), []
    for text in texts:
        ImageDraw.Draw(ink).text((x, y), text, 255, font, "lm")
        x0, y0, x1, y1 = np.add(font.getbbox(text, anchor="lm"), (x, y, x, y))
        x0, y0, x1, y1 = x0 - size / 5, y0 - size / 4, x1 + size / 5, y1 + size / 4
        level = np.array([(x0, y0), (x0, y1), (x1, y1), (x1, y0)]) - centre
        corners = (level @ [[cos, -sin], [sin, cos]] + centre) / SIDE
        words.append(Word(text, language, corners.tolist()))
        x += font.getlength(f"{text} ")
    ink = ink.rotate(tilt, Image.Resampling.BICUBIC, center=tuple(centre))
    ink = ink.filter(ImageFilter.GaussianBlur(rng.uniform(0, size / 14)))
    under = np.average(np.asarray(film), weights=np.asarray(ink))
    shade = 0 if under > rng.uniform(120, 230) else 255
    opacity = min(1, rng.uniform(MIN_OPACITY, 1.3))  # solid ink is the commonest
    written = film.copy()
    written.paste(shade, mask=ink.point([round(level * opacity) for level in range(256)]))
    return written, ink, words


def cut_out(webp: bytes, frame: Frame, word: Word) -> Image.Image:
    """The word as Tesseract reads best: dark on a light, even ground, and 48 pixels high."""
    picture = Image.open(BytesIO(webp)).convert("L")
    origin, end = np.reshape(frame.box, (2, 2))
    quad = (np.array(word.corners) - origin) / (end - origin) * picture.size
    height, width = np.linalg.norm(quad[[1, 3]] - quad[0], axis=1)
    size, corners = (round(48 * width / height), 48), quad.ravel().tolist()
    cut = picture.transform(size, Image.Transform.QUAD, corners, Image.Resampling.BICUBIC)
    detail = np.asarray(cut, np.float32) - np.asarray(cut.filter(ImageFilter.GaussianBlur(12)))
    detail *= -1 if (detail**3).mean() > 0 else 1
    even = ImageOps.autocontrast(Image.fromarray((128 + detail / 2).astype(np.uint8)), (1, 45))
    return ImageOps.expand(even, 10, 255)


def words_read(cuts: list[tuple[Word, Image.Image]]) -> list[bool]:
    texts: dict[int, str] = {}
    for language in {word.language for word, _ in cuts}:
        its = {at: cut for at, (word, cut) in enumerate(cuts) if word.language == language}
        with TemporaryDirectory() as folder:
            first, *rest = its.values()
            first.save(pages := Path(folder, "words.tiff"), save_all=True, append_images=rest)
            command = [program("tesseract"), str(pages), "-", "-l", language, "--psm", "7"]
            one_thread = os.environ | {"OMP_THREAD_LIMIT": "1"}
            done = subprocess.run(command, env=one_thread, capture_output=True, check=True)
        texts |= dict(zip(its, done.stdout.decode().split("\f"), strict=True))
    return [
        SequenceMatcher(
            None, word.text.lower(), "".join(filter(str.strip, texts[at].lower()))
        ).ratio()
        >= MIN_LIKENESS
        for at, (word, _) in enumerate(cuts)
    ]


def typeface(pattern: str, rng: Generator) -> Path:
    if not (files := sorted(Path("/usr/share/fonts").rglob(pattern))):
        raise MissingProgramError(f"No font is named {pattern}. `.ci/run` shows how to get it.")
    return files[rng.integers(len(files))]


def measure(
    films: list[Image.Image], names: int, typefaces: list[tuple[str, str]] = TYPEFACES
) -> dict[str, float]:
    """First the films as they are, and then that many of them with a name."""
    rng, maker = np.random.default_rng(0), PictureMaker(Bundle())
    shares: dict[str, list[float]] = defaultdict(list)
    cuts: dict[tuple[str, int], list[tuple[Word, Image.Image]]] = defaultdict(list)
    with open_encoder(Bundle(), "cpu") as encoder:

        def framed(film: Image.Image) -> Frame | None:
            try:
                return encoder.frame(Film(np.asarray(film, np.float32)))
            except RefusedError:
                return None

        plain = [(film, frame) for film in films if (frame := framed(film))]
        for _, frame in plain:
            hidden, is_sure = maker.to_hide(frame)
            lungs = crop(Image.fromarray(frame.lungs), WHOLE, hidden.shape[::-1]) > 0.5
            from_left, from_right = (np.maximum.accumulate(lungs[:, ::way], 1) for way in (1, -1))
            between = from_left & from_right[:, ::-1] & ~lungs
            shares["plain_lungs_hidden"].append(hidden[lungs].mean())
            shares["plain_mediastinum_hidden"].append(
                hidden[between].mean() if between.any() else 0
            )
            shares["plain_withheld"].append(not is_sure)

        while (number := len(shares["named_withheld"])) < names:
            film, frame = plain[rng.integers(len(plain))]
            language, pattern = typefaces[number % len(typefaces)]
            film, ink, words = with_name(film, frame.box, language, typeface(pattern, rng), rng)
            if not (frame := framed(film)):
                continue
            hidden, is_sure = maker.to_hide(frame)
            shares["named_withheld"].append(not is_sure)
            showing = crop(ink, frame.box, hidden.shape[::-1])[~hidden].sum(dtype=float)
            whole = crop(ink, frame.box, hidden.shape[::-1]).sum(dtype=float)
            shares["named_sent_with_a_fifth_of_the_ink"].append(is_sure and showing > whole / 5)
            versions = {"sent": maker.hiding(frame, hidden, True)} if is_sure else {}
            if number < CONTROLS:
                versions["unhidden"] = maker.hiding(frame, np.zeros_like(hidden), True)
            for version, pictures in versions.items():
                for size, webp in zip(Pictures._fields, pictures, strict=True):
                    assert webp
                    key = f"names_read_{version}_{size}", number
                    cuts[key] = [(word, cut_out(webp, frame, word)) for word in words]

    figures = {
        "plain_films": float(len(plain)),
        "named_films": names,
        "controls": min(names, CONTROLS),
    }
    figures |= {f"{name}_percent": 100 * statistics.fmean(each) for name, each in shares.items()}
    for name in ("plain_lungs_hidden", "plain_mediastinum_hidden"):
        figures[f"{name}_at_most_percent"] = 100 * float(max(shares[name]))
    read = words_read([cut for each in cuts.values() for cut in each])
    for (name, _), words_of_name in zip(cuts, batched(read, 2, strict=True), strict=True):
        figures[name] = figures.get(name, 0) + any(words_of_name)
    return figures


def full_size(data: Path) -> list[Image.Image]:
    return [Image.open(each).convert("L") for each in sorted(data.glob("full_size/*/*"))]


def enlarged_validation(data: Path) -> list[Image.Image]:
    """Sharpened, and with grain, to stand in for full-size films."""
    rng, films = np.random.default_rng(0), []
    for path in sorted(data.glob("findings/val/*/*"))[::3]:
        small = Image.open(path).convert("L").filter(ImageFilter.UnsharpMask(1, 80, 0))
        large = np.asarray(small.resize((SIDE, SIDE), Image.Resampling.LANCZOS))
        grainy = large + 2 * rng.standard_normal(large.shape, np.float32)
        films.append(Image.fromarray(grainy.clip(0, 255).astype(np.uint8)))
    return films


@click.command(help=__doc__)
@json_option
@click.option("--data", envvar="CXRELAY_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--names", type=click.IntRange(1), default=500, show_default=True)
@click.option(
    "--validation", is_flag=True, help="Other films and typefaces, to choose settings on."
)
def main(as_json: bool, data: Path, names: int, validation: bool) -> None:
    if validation:
        show(measure(enlarged_validation(data), names, VALIDATION_TYPEFACES), as_json)
    else:
        show(measure(full_size(data), names), as_json)


if __name__ == "__main__":
    main()
