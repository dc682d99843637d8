"""Made-up writing in many typefaces and scripts, and the ways in which it gets onto a film."""

import string
import unicodedata
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from cxrelay.errors import CxrelayError

SIZES = (4, 96)  # of the type, in the picture's pixels
DRAWN_SIZES = (11, 16, 24, 40, 40)  # the small ones show their pixels when they are enlarged
MIN_CONTRAST = 8  # grey levels
LATIN_SHARE = 0.65
# Each script's letters, as a range of Unicode.
OTHER_SCRIPTS = {
    "Arabic": "\u0627\u063a",
    "Armenian": "\u0531\u0556",
    "Bengali": "\u0995\u09c8",
    "Chinese": "\u4e00\u9fa5",
    "Cyrillic": "\u0410\u044f",
    "Devanagari": "\u0915\u094c",
    "Ethiopic": "\u1200\u1357",
    "Georgian": "\u10d0\u10f0",
    "Greek": "\u0391\u03c9",
    "Hangul": "\uac00\ud7a3",
    "Hebrew": "\u05d0\u05ea",
    "Kana": "\u3041\u30f6",
    "Khmer": "\u1780\u17a2",
    "Myanmar": "\u1000\u1021",
    "Sinhala": "\u0d9a\u0dc6",
    "Tamil": "\u0b85\u0bb9",
    "Telugu": "\u0c15\u0c39",
    "Thai": "\u0e01\u0e39",
}
NO_LETTER = "\U0010ffff"
SCRIBBLE_SIZES = (6, 44)
SCRIBBLE_LETTERS = (string.ascii_uppercase, string.ascii_letters, string.digits + "-/:.")

_default_font = cache(ImageFont.load_default)


def lines_of_writing(fonts: Path, count: int, rng: Generator) -> list[Image.Image]:
    """The ink of each. Every subfolder of `fonts` counts alike, however many files it has."""
    alphabets = {name: _letters(*ends) for name, ends in OTHER_SCRIPTS.items()}
    alphabets["Latin"] = string.ascii_letters
    families = _families(fonts, alphabets)
    if not families.get("Latin"):
        raise CxrelayError(f"{fonts} holds no font with Latin letters.")
    others = sorted(families.keys() - {"Latin"})
    lines: list[Image.Image] = []
    while len(lines) < count:
        script = str(rng.choice(others)) if others and rng.random() > LATIN_SHARE else "Latin"
        family = families[script][rng.integers(len(families[script]))]
        font = ImageFont.truetype(family[rng.integers(len(family))], int(rng.choice(DRAWN_SIZES)))
        ink = _line(_words(alphabets[script], rng), font, rng)
        if ink.getbbox():
            lines.append(ink)
    return lines


def _letters(first: str, last: str) -> str:
    every = map(chr, range(ord(first), ord(last) + 1))
    return "".join(each for each in every if unicodedata.category(each)[0] in "LM")


def _families(fonts: Path, alphabets: dict[str, str]) -> dict[str, list[list[Path]]]:
    """For each script, the fonts that have it, by subfolder."""
    found: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in sorted(fonts.rglob("*.[ot]t[fc]")):
        try:
            font = ImageFont.truetype(file, min(DRAWN_SIZES))
        except OSError:  # a bitmap font has only sizes of its own
            continue
        missing = bytes(font.getmask(NO_LETTER))
        for script, letters in alphabets.items():
            if all(bytes(font.getmask(each)) != missing for each in (letters[0], letters[-1])):
                found[script][file.relative_to(fonts).parts[0]].append(file)
    return {script: list(by_folder.values()) for script, by_folder in found.items()}


def _words(letters: str, rng: Generator) -> str:
    is_latin = letters.isascii()
    if is_latin and rng.random() < 0.2:
        letters = string.digits * 2 + "-/:."
    words = [
        "".join(letters[at] for at in rng.integers(len(letters), size=rng.integers(2, 9)))
        for _ in range(rng.integers(1, 4))
    ]
    text = str(rng.choice((" ", " ", "^", ", ")) if is_latin else " ").join(words)
    return text.upper() if rng.random() < 0.55 else text.title()


def _line(text: str, font: ImageFont.FreeTypeFont, rng: Generator) -> Image.Image:
    """Twice as high as its type's size, with the writing in the middle."""
    size = int(font.size)
    if text.isascii() and rng.random() < 0.08:
        text = " ".join(text)
    ink = Image.new("L", (int(font.getlength(text)) + size, 2 * size))
    pen = ImageDraw.Draw(ink)
    pen.fontmode = "1" if rng.random() < 0.2 else "L"
    bold = size * rng.choice((0, 0, 0, 0, 0.02, 0.04))
    pen.text((size / 2, size), text, 255, font, "lm", stroke_width=bold)
    return ink


def burn_in(
    pixels: NDArray[np.float32], line: Image.Image, rng: Generator
) -> NDArray[np.bool_] | None:
    """Writes the line somewhere on the square. Gives its box, or None if it fell outside."""
    # Large writing is rarer, as one line of it fills many cells.
    size = float(np.exp(rng.triangular(*np.log([SIZES[0], 11, SIZES[1]]))))
    ink, box = _placed(line, size, len(pixels), rng)
    if not ink.any():
        return None
    if rng.random() < 0.08:  # on a label of its own
        pixels[box] = rng.choice((0, 255, rng.uniform(0, 255)))
    under = float(np.average(pixels, weights=ink))
    # Writing that is fainter than the film's own detail at its scale cannot be read, or learnt.
    step = 1 + round(size / 8)
    detail = np.average(abs(pixels - np.roll(pixels, step, (0, 1))), weights=ink)
    least = min(MIN_CONTRAST + 1.5 * float(detail), 120)
    is_light = under < 255 - least and (under < least or rng.random() < 0.7)
    sign, room = (1, 255 - under) if is_light else (-1, under)
    contrast = room if rng.random() < 0.35 else np.exp(rng.uniform(np.log(least), np.log(room)))
    if rng.random() < 0.1:  # with a shadow, as viewers draw it
        shadow = np.roll(ink, max(1, round(size / 16)), (0, 1))
        pixels -= sign * contrast * shadow
    way = rng.random()
    if way < 0.2:  # added to the film, as lead letters are
        pixels += sign * contrast * ink
    elif way < 0.45 and contrast > 2 * least:  # in a solid grey
        pixels += (under + sign * contrast - pixels) * ink
    else:  # in white or black that the film shows through
        pixels += (255 * is_light - pixels) * ink * (contrast / room)
    return box


def _placed(
    line: Image.Image, size: float, side: int, rng: Generator
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """The line's ink, from 0 to 1, and its box: scaled, turned, moved and blurred."""
    scale = 2 * size / line.height
    width = max(1, round(line.width * scale * rng.lognormal(0, 0.15)))
    resampling = Image.Resampling(int(rng.choice((1, 2, 3, 4))))  # all the usual ones but "nearest"
    line = line.resize((width, round(2 * size)), resampling)
    box = Image.new("L", line.size)
    box.paste(255, Image.fromarray(np.asarray(line) > 24).getbbox() or (0, 0, 0, 0))

    turn = rng.choice((0, rng.normal(0, 0.08), rng.uniform(0, 2 * np.pi)), p=(0.6, 0.3, 0.1))
    turn += rng.choice(4, p=(0.85, 0.06, 0.03, 0.06)) * np.pi / 2
    matrix = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    matrix[0] *= -1 if rng.random() < 0.06 else 1  # a film that was scanned from behind
    held = np.array([rng.uniform(0.15, 0.85) * line.width, size])
    shift = (held - matrix @ rng.uniform(0.05, 0.95, 2) * side).round()
    affine = np.column_stack([matrix, shift]).ravel().tolist()
    ink = line.transform((side, side), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    box = box.transform((side, side), Image.Transform.AFFINE, affine)
    if rng.random() < 0.65:
        ink = ink.filter(ImageFilter.GaussianBlur(rng.uniform(0, min(0.11 * size, 1 + size / 16))))
    levels = np.asarray(ink, np.float32)
    return levels / max(float(levels.max()), 96), np.asarray(box) > 0


def scribble(side: int, rng: Generator) -> Image.Image:
    """The ink of one line on a square, with no font file. Strokes stand for other scripts."""
    # Drawn at twice the size, as a film's writing is shrunk with the film.
    height = round(2 * np.exp(rng.uniform(*np.log(SCRIBBLE_SIZES))))
    ink = Image.new("L", (2 * side, 2 * side))
    pen = ImageDraw.Draw(ink)
    corner = rng.uniform((-0.4, -0.1), (1.4, 1.8)) * side
    length = int(rng.integers(3, 14))
    if rng.random() < 0.8:
        text = "".join(
            rng.choice([*SCRIBBLE_LETTERS[rng.integers(len(SCRIBBLE_LETTERS))], " "], length)
        )
        bold = height * rng.choice((0, 0, 0.02, 0.05))
        pen.text(tuple(corner), text, 255, _default_font(height), stroke_width=bold)
    else:
        for place in range(length):
            for stroke in rng.integers(0, 5, (rng.integers(2, 6), 2, 2)) / 6:
                ends = corner + (stroke + np.array([place * 0.85, 0])) * height
                pen.line(ends.ravel().tolist(), 255, max(1, height // 12))
    return ink.reduce(2)
