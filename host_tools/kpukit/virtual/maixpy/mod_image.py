"""`image`. An image has pixels, which are drawn on and shown, and apart from them `pix_ai`, which the KPU reads."""

import io
import posixpath
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import PIL.Image

from kpukit.virtual.maixpy import drawing, pixels
from kpukit.virtual.maixpy.binding import Buffered, buffer_of, integer, integers, real, require, string, unsimulated
from kpukit.virtual.maixpy.canvas import Canvas, gathered
from kpukit.virtual.maixpy.halts import Crash, Unsimulated, not_simulated
from kpukit.virtual.maixpy.pixels import GREY, RGB565
from kpukit.virtual.maixpy.screen import LCD_SIZE

if TYPE_CHECKING:
    from kpukit.virtual.maixpy.board import Board

FORMAT_RGB565, FORMAT_GRAYSCALE, FORMAT_JPEG = 2, 4, 5
PIXEL_TIME = 25e-9  # an assumption: ten cycles for each pixel that a conversion writes
_REDUCE = "Please reduce the resolution of the image you are running this algorithm on to bypass this issue!"
OUT_OF_HEAP, OUT_OF_SCRATCH = f"Out of normal MicroPython Heap Memory! {_REDUCE}", f"Out of Memory! {_REDUCE}"
FILE_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".ppm": "PPM", ".pgm": "PPM"}

_ON_EVERY_BUILD = """
    mean_pool mean_pooled midpoint_pool midpoint_pooled to_bitmap to_rgb565 to_rainbow compress_for_ide
    compressed_for_ide draw_ellipse draw_font draw_arrow lens_corr dump_roi conv3 stretch
"""
_OPENMV_ONLY = """
    flood_fill draw_keypoints binary b_and nand b_nand b_or nor b_nor xor b_xor xnor b_xnor erode dilate open close
    top_hat black_hat gamma_corr negate assign replace set add sub mul div min max difference blend histeq mean median
    mode midpoint morph blur gaussian gaussian_blur laplacian bilateral cartoon remove_shadows chrominvar illuminvar
    linpolar logpolar get_similarity get_hist get_histogram histogram get_stats get_statistics statistics
    get_regression find_blobs find_lines find_line_segments find_circles find_rects find_qrcodes find_apriltags
    find_datamatrices find_barcodes find_displacement find_template find_features find_eye find_lbp find_keypoints
    find_domain find_edges find_hog selective_search
"""


class Image(Canvas, Buffered):
    """Unknown keywords are ignored throughout, as on the board."""

    def __init__(self, board: "Board", array: np.ndarray, ai: np.ndarray | None = None) -> None:
        """Over memory that is already accounted for, such as the camera's."""
        super().__init__(array)
        self._board, self._ai = board, ai
        self._ai_is_garbage = False
        self._blocks: list[object] = []

    @classmethod
    def _allocated(cls, board: "Board", width: int, height: int, kind: np.dtype, fill: Any = None) -> Self:
        """On the GC heap: black, or with the pixels that `fill()` gives."""
        block = board.gc_heap.claim(width * height * kind.itemsize, MemoryError(OUT_OF_HEAP))
        if width < 1 or height < 1:
            raise Crash(f"An image cannot be {width}x{height}, and the board would not check it.")
        image = cls(board, np.ascontiguousarray(fill()) if fill else np.zeros((height, width), kind))
        image._blocks.append(block)
        image._work()
        return image

    def __getattr__(self, name: str) -> Any:
        if self._board.build.openmv and name in ("invert", "rotation_corr"):
            return getattr(self, f"_{name}")
        if name in _ON_EVERY_BUILD.split() or (self._board.build.openmv and name in _OPENMV_ONLY.split()):
            return Unsimulated(f"Image.{name}")
        raise AttributeError(f"'Image' object has no attribute '{name}'")

    def __repr__(self) -> str:
        kind = {FORMAT_RGB565: "rgb565", FORMAT_GRAYSCALE: "grayscale", FORMAT_JPEG: "jpeg"}[self.format()]
        return f'{{"w":{self.width()}, "h":{self.height()}, "type"="{kind}", "size":{self.size()}}}'

    def __getitem__(self, *_: object) -> NoReturn:
        not_simulated("Indexing an Image")

    __setitem__ = __getitem__

    def width(self) -> int:
        return self._array.shape[1]

    def height(self) -> int:
        return self._array.shape[0]

    def format(self) -> int:
        return FORMAT_JPEG if self._jpeg else FORMAT_GRAYSCALE if self._array.dtype == GREY else FORMAT_RGB565

    def size(self) -> int:
        return len(self._buffer())

    def to_bytes(self, **_: object) -> memoryview:
        return self._buffer()

    @gathered(2, after=1)
    def draw_image(
        self,
        other: object,
        point: Sequence[int],
        /,
        x_scale: float = 1.0,
        y_scale: float = 1.0,
        alpha: int = 256,
        mask: object = None,
        **_: object,
    ) -> Self:
        """Pixel values are copied as they are, even between grey and colour."""
        if alpha != 256 or mask is not None:
            not_simulated("draw_image with alpha or a mask")
        source = _scaled(as_image(other)._pixels, x_scale, y_scale)
        drawing.paste(self._pixels, source.astype(self._pixels.dtype), *integers(point))
        return self

    def resize(self, width: int, height: int, /) -> Self:
        size = integer(width), integer(height)
        return self._allocated(self._board, *size, self._pixels.dtype, lambda: pixels.resize(self._pixels, size))

    def cut(self, x: int, y: int, width: int, height: int, /) -> Self:
        if min(integer(x), integer(y)) < 0:
            raise Crash(f"cut({x}, {y}, ...) starts outside the image, where the board would read stray memory.")
        piece = self._allocated(self._board, integer(width), integer(height), self._pixels.dtype)
        drawing.paste(piece._pixels, self._pixels, -x, -y)
        return piece

    def copy(self, roi: object = None, x_scale: float = 1.0, y_scale: float = 1.0, **options: object) -> Self:
        if options.get("copy_to_fb"):
            not_simulated("copy_to_fb")
        part = _scaled(self._region(roi), x_scale, y_scale)
        require(part.size, "Output image width is 0!")
        copied = self._allocated(self._board, part.shape[1], part.shape[0], part.dtype, part.copy)
        copied._ai_is_garbage, copied._texts = True, list(self._texts)
        return copied

    def crop(self, roi: object = None, x_scale: float = 1.0, y_scale: float = 1.0, copy: bool = False) -> Self:
        if copy:
            return self.copy(roi, x_scale, y_scale)
        part = _scaled(self._region(roi), x_scale, y_scale)
        require(part.nbytes <= self.size(), "The new image won't fit in the target frame buffer!")
        self._array = part.copy()
        cropped = self._alias()
        cropped._ai_is_garbage = True
        return cropped

    def to_grayscale(self, copy: bool = False, **_: object) -> Self:
        """`pix_ai` is not converted: it keeps the old planes, or is blank in a copy."""
        grey = pixels.to_grey(self._pixels)
        if copy:
            copied = self._allocated(self._board, self.width(), self.height(), GREY, grey.copy)
            copied._allocate_ai(3 * grey.size)
            return copied
        self._work()
        self._array = grey
        return self._alias()

    def pix_to_ai(self) -> None:
        planes = self._pixels if self._pixels.dtype == GREY else pixels.to_rgb(self._pixels).transpose(2, 0, 1)
        ai = self._pix_ai()
        if ai is None:  # colour rows are padded to 64 bytes in the allocation, though not in use
            ai = self._allocate_ai(planes.size if planes.ndim == 2 else -(-self.width() // 64) * 192 * self.height())
        ai[: planes.size] = planes.ravel()
        self._work()

    def ai_to_pix(self) -> None:
        if (ai := self._pix_ai()) is not None:
            planes = ai[: self._pixels.size * (1 if self._pixels.dtype == GREY else 3)].reshape(-1, *self._pixels.shape)
            self._pixels[...] = planes[0] if len(planes) == 1 else pixels.from_rgb(planes.transpose(1, 2, 0))
            self._work()

    def strech_char(self, darken_corners: int, /) -> None:
        if self._pixels.dtype != GREY:
            return self._board.print("only support grayscale now\n")
        grey, (height, width) = self._pixels.astype(int), self._pixels.shape
        mean = grey.sum() // grey.size
        stretched = np.clip((grey - mean) * 255 // max(grey.max() - mean, 1), 0, 255)
        y, x = np.ogrid[-(height // 2) : height - height // 2, -(width // 2) : width - width // 2]
        self._pixels[...] = stretched / (1 + bool(integer(darken_corners)) * 32 * ((x * x + y * y) / grey.size) ** 2)

    def compress(self, quality: int = 50, **_: object) -> Self:
        jpeg = _encoded(self._pixels, "JPEG", quality)
        require(len(jpeg) <= self.size(), "Can't compress in place!")
        self._work()
        self._jpeg = jpeg
        return self

    def compressed(self, quality: int = 50, **_: object) -> Self:
        twin = type(self)(self._board, self._pixels).compress(quality)
        twin._blocks.append(self._board.gc_heap.claim(twin.size(), MemoryError(OUT_OF_HEAP)))
        return twin

    def save(self, path: str, /, roi: object = None, quality: int = 50, **_: object) -> Self:
        if (suffix := posixpath.splitext(string(path))[1].lower()) not in FILE_FORMATS:
            path += (suffix := ".jpg" if self._jpeg else ".bmp")
        self._board.filesystem.write(path, self._jpeg or _encoded(self._region(roi), FILE_FORMATS[suffix], quality))
        return self

    def _invert(self) -> Self:
        np.invert(self._pixels, out=self._pixels)
        return self

    def _rotation_corr(
        self,
        x_rotation: float = 0,
        y_rotation: float = 0,
        z_rotation: float = 0,
        x_translation: float = 0,
        y_translation: float = 0,
        zoom: float = 1,
        fov: float = 60,
        corners: object = None,
        **_: object,
    ) -> Self:
        """`pix_ai` is not turned with the pixels."""
        if real(x_rotation) or real(y_rotation) or corners is not None:
            not_simulated("rotation_corr out of the picture's plane")
        require(real(zoom) > 0, "Zoom must be > 0!")
        self._board.system_heap.claim(self.size(), MemoryError(OUT_OF_SCRATCH))
        shift = complex(real(x_translation), real(y_translation))
        self._pixels[...] = pixels.turned(self._pixels, real(z_rotation), shift, zoom)
        self._work()
        return self

    def _buffer(self) -> memoryview:
        return memoryview(self._jpeg or self._array.data).cast("B")

    def _pix_ai(self) -> np.ndarray | None:
        if self._ai_is_garbage:
            raise Crash(
                "This image came from copy() or crop(), which leave pix_ai pointing at random memory, so the board "
                "would crash or give nonsense. Use cut() or resize(), then pix_to_ai()."
            )
        return self._ai

    def _allocate_ai(self, size: int) -> np.ndarray:
        self._blocks.append(self._board.gc_heap.claim(size, MemoryError(OUT_OF_HEAP)))
        self._ai = np.zeros(size, np.uint8)
        return self._ai

    def _alias(self) -> Self:
        """Another object over the same memory."""
        twin = type(self)(self._board, self._array)
        vars(twin).update(vars(self))
        return twin

    def _work(self) -> None:
        self._board.clock.spend(self._array.size * PIXEL_TIME)


def as_image(value: object) -> Image:
    if not isinstance(value, Image):
        raise TypeError(f"Can't convert {type(value).__name__} to Image")
    return value


def _scaled(array: np.ndarray, x_scale: float, y_scale: float) -> np.ndarray:
    require(real(x_scale) >= 0, "Error: 0.0 <= x_scale!")
    require(real(y_scale) >= 0, "Error: 0.0 <= y_scale!")
    axes = zip(array.shape, (y_scale, x_scale), strict=True)
    return array[np.ix_(*((np.arange(int(length * scale)) / scale).astype(int) for length, scale in axes))]


def _encoded(array: np.ndarray, file_format: str, quality: int) -> bytes:
    require(1 <= integer(quality) <= 100, "Error: 1 <= quality <= 100!")
    file = io.BytesIO()
    PIL.Image.fromarray(array if array.dtype == GREY else pixels.to_rgb(array)).save(file, file_format, quality=quality)
    return file.getvalue()


def _decoded(board: "Board", data: bytes) -> Image:
    try:
        with PIL.Image.open(io.BytesIO(data), formats=sorted(set(FILE_FORMATS.values()))) as file:
            require(not file.info.get("progressive"), "progressive")
            image = Image._allocated(board, *file.size, GREY if file.mode == "L" else RGB565)
            image._pixels[...] = file if file.mode == "L" else pixels.from_rgb(np.asarray(file.convert("RGB")))
    except OSError:
        raise OSError("Unsupported format!") from None
    return image


def members(board: "Board") -> dict[str, Any]:
    def new_image(source: Any = None, /, *, size: object = LCD_SIZE, **options: object) -> Image:
        if options.get("copy_to_fb"):
            not_simulated("copy_to_fb")
        if source is None:
            width, height = integers(size, 2)
            return Image._allocated(board, width, height, RGB565)
        return _decoded(board, bytes(buffer_of(source)) if options.get("from_bytes") else board.filesystem.read(source))

    rest = """
        font_load font_free ImageWriter ImageReader rgb_to_lab lab_to_rgb rgb_to_grayscale grayscale_to_rgb
        get_affine_transform warp_affine_ai HaarCascade load_descriptor save_descriptor match_descriptor ASCII UTF8
    """
    return {"Image": new_image} | unsimulated("image", rest)
