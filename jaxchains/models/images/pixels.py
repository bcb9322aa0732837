"""Arrays and PNG files as black and white pixels. True is white."""

from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxchains import checks
from jaxchains.results.writing import writing

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

MOST_PIXELS = 2**21


def black_and_white(image: ArrayLike) -> np.ndarray:
    values = np.asarray(image)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"An image is an array of numbers, not of {values.dtype}. For a file use NoisyImage.from_png.")
    if values.ndim != 2 or not values.size:
        raise ValueError(f"An image has rows and columns of grey levels, and this has the shape {values.shape}.")
    _check_size(values.size)
    if not np.isfinite(values).all():
        raise ValueError(f"The image holds {values[~np.isfinite(values)][0]}.")
    levels = np.unique(values).astype(float)
    middle = (levels[0] + levels[-1]) / 2 if len(levels) > 1 else 0
    if len(levels) > 2:
        checks.notify(f"The image has {len(levels):,} grey levels. Those above {middle:g} are read as white.")
    return values > middle


def read_png(path: checks.FilePath) -> np.ndarray:
    """Grey levels, as they show on white paper."""
    from PIL import Image

    with open(path, "rb") as file:
        try:
            image = Image.open(file, formats=["PNG"])
            _check_size(image.width * image.height)
            clear = image.info.get("transparency")  # the one colour that stands for none
            if image.mode.startswith("I"):  # 16 bits, which a conversion would clip
                levels = np.asarray(image)
                return np.where(levels == clear, 2**16 - 1, levels)
            if clear is not None and image.tile[0].args == "RGB;16B":
                is_clear = (_deep_colours(image, file) == clear).all(axis=2)
                return np.where(is_clear, 255, np.asarray(image.convert("L")))
            paper = Image.new("RGBA", image.size, "white")
            return np.asarray(Image.alpha_composite(paper, image.convert("RGBA")).convert("L"))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise ValueError(f"{Path(path).name} is not a whole PNG file of at most {MOST_PIXELS:,} pixels.") from error


def _deep_colours(image: "ImageFile", file: IO[bytes]) -> np.ndarray:
    """All 16 bits of each colour. Pillow keeps the high byte, or the low one if told that they are the other way."""
    from PIL import Image

    high = np.asarray(image, np.uint16)
    swapped = Image.open(file, formats=["PNG"])
    swapped.tile = [tile._replace(args="RGB;16L") for tile in swapped.tile]
    return high << 8 | np.asarray(swapped)


def write_png(path: checks.FilePath, white: np.ndarray) -> None:
    from PIL import Image

    with writing(path) as file:
        Image.fromarray(white).save(file, format="PNG")


def _check_size(pixels: int) -> None:
    if pixels > MOST_PIXELS:
        raise ValueError(f"The image has {pixels:,} pixels, and the limit is {MOST_PIXELS:,}. Restore it in parts.")
