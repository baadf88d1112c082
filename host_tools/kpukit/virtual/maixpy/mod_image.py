"""`image`. An image has pixels, which are drawn on and shown, and apart from them `pix_ai`, which the KPU reads."""

import io
import math
import posixpath
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import PIL.Image

from kpukit.virtual.halts import Crash
from kpukit.virtual.maixpy import drawing
from kpukit.virtual.maixpy.arguments import Buffered, buffer_of, integer, integers, os_error, real, require, string
from kpukit.virtual.maixpy.binding import Members, Unsimulated, not_simulated
from kpukit.virtual.maixpy.canvas import Canvas, loose_or_tuple
from kpukit.virtual.maixpy.filesystem import mount_of
from kpukit.virtual.maixpy.memory import Allocation
from kpukit.virtual.maixpy.state import BoardState
from kpukit.virtual.rgb565 import GREY, RGB565, to_grey, to_rgb, to_rgb565
from kpukit.virtual.screen import LCD_SIZE

FORMAT_RGB565, FORMAT_GRAYSCALE, FORMAT_JPEG = 2, 4, 5
_FORMAT_NAMES = {FORMAT_RGB565: "rgb565", FORMAT_GRAYSCALE: "grayscale", FORMAT_JPEG: "jpeg"}
_FILE_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".ppm": "PPM", ".pgm": "PPM"}
# Nanoseconds for each pixel, measured on the standard image.
_PIXEL_NS = {"new": 11, "cut": 21, "grey": 33, "copy": 55, "from_ai": 67, "rotate": 130, "jpeg": 147, "to_ai": 80}
_AI_ROW_BYTES = 64  # colour rows are padded to a multiple of this in the allocation, though not in use
_REDUCE = "Please reduce the resolution of the image you are running this algorithm on to bypass this issue!"
_OUT_OF_HEAP = f"Out of normal MicroPython Heap Memory! {_REDUCE}"
_OUT_OF_SCRATCH = f"Out of Memory! {_REDUCE}"

_OPENMV_METHODS = ("invert", "rotation_corr")
_UNSIMULATED_METHODS = """
    mean_pool mean_pooled midpoint_pool midpoint_pooled to_bitmap to_rgb565 to_rainbow compress_for_ide
    compressed_for_ide draw_ellipse draw_font draw_arrow lens_corr dump_roi conv3 stretch
"""
_UNSIMULATED_OPENMV_METHODS = """
    flood_fill draw_keypoints binary b_and nand b_nand b_or nor b_nor xor b_xor xnor b_xnor erode dilate open close
    top_hat black_hat gamma_corr negate assign replace set add sub mul div min max difference blend histeq mean median
    mode midpoint morph blur gaussian gaussian_blur laplacian bilateral cartoon remove_shadows chrominvar illuminvar
    linpolar logpolar get_similarity get_hist get_histogram histogram get_stats get_statistics statistics
    get_regression find_blobs find_lines find_line_segments find_circles find_rects find_qrcodes find_apriltags
    find_datamatrices find_barcodes find_displacement find_template find_features find_eye find_lbp find_keypoints
    find_domain find_edges find_hog selective_search
"""


def members(board: BoardState) -> Members:
    """What `import image` gives."""

    def new_image(source: Any = None, /, *, size: object = LCD_SIZE, **options: object) -> Image:
        if options.get("copy_to_fb"):
            not_simulated("copy_to_fb")
        if source is None:
            width, height = integers(size, 2)
            return Image._on_heap(board, width, height, RGB565)
        if options.get("from_bytes"):
            return _decoded(board, bytes(buffer_of(source)))
        filesystem = board.filesystem
        if mount_of(filesystem.resolve(source)) == "/flash" and not filesystem.is_file(source):
            raise os_error("EIO")
        return _decoded(board, filesystem.read(source))

    return {"Image": new_image}


class Image(Canvas, Buffered):
    """MaixPy's image. Unknown keywords are ignored throughout, as on the board.

    Args:
        board: The board that it is on.
        array: Its pixels, in memory that is already accounted for, such as the camera's.
        ai: Its `pix_ai`: flat bytes that hold a plane for each channel.
    """

    def __init__(self, board: BoardState, array: np.ndarray, ai: np.ndarray | None = None) -> None:
        super().__init__(array)
        self._board = board
        self._ai = ai
        self._beyond: np.ndarray | None = None  # the memory after its pixels, where that is known
        self._ai_is_garbage = False
        self._allocations: list[Allocation] = []

    @classmethod
    def _on_heap(
        cls, board: BoardState, width: int, height: int, dtype: np.dtype, make: Callable[[], np.ndarray] | None = None
    ) -> Self:
        """A new image on the GC heap. It is black, or has the pixels that `make` gives once there is room for them."""
        allocation = board.gc_heap.claim(width * height * dtype.itemsize, MemoryError(_OUT_OF_HEAP))
        if width < 1 or height < 1:
            raise Crash(f"An image cannot be {width}x{height}, and the board would not check it.")
        array = np.ascontiguousarray(make()) if make else np.zeros((height, width), dtype)
        image = cls(board, array)
        image._allocations.append(allocation)
        image._spend("copy" if make else "new")
        return image

    def __getattr__(self, name: str) -> Any:
        """The methods that only some builds have, and those that are not simulated."""
        has_openmv = self._board.build.openmv
        if has_openmv and name in _OPENMV_METHODS:
            return getattr(self, f"_{name}")
        if has_openmv and name in _UNSIMULATED_OPENMV_METHODS.split():
            return Unsimulated(f"Image.{name}")
        if name in _UNSIMULATED_METHODS.split():
            return Unsimulated(f"Image.{name}")
        raise AttributeError(f"'Image' object has no attribute '{name}'")

    def __repr__(self) -> str:
        name = _FORMAT_NAMES[self.format()]
        return f'{{"w":{self.width()}, "h":{self.height()}, "type"="{name}", "size":{self.size()}}}'

    def __getitem__(self, *_: object) -> NoReturn:
        not_simulated("Indexing an Image")

    __setitem__ = __getitem__

    def width(self) -> int:
        return self._array.shape[1]

    def height(self) -> int:
        return self._array.shape[0]

    def format(self) -> int:
        if self._jpeg:
            return FORMAT_JPEG
        return FORMAT_GRAYSCALE if self._array.dtype == GREY else FORMAT_RGB565

    def size(self) -> int:
        return len(self._buffer())

    def to_bytes(self, **_: object) -> memoryview:
        return self._buffer()

    @loose_or_tuple(2, after=1)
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
        source = source.astype(self._pixels.dtype)
        drawing.paste(self._pixels, source, *integers(point))
        return self

    def resize(self, width: int, height: int, /) -> Self:
        size = integer(width), integer(height)
        pixels = self._pixels
        return self._on_heap(self._board, *size, pixels.dtype, lambda: drawing.resized(pixels, size, self._beyond))

    def cut(self, x: int, y: int, width: int, height: int, /) -> Self:
        if min(integer(x), integer(y)) < 0:
            raise Crash(f"cut({x}, {y}, ...) starts outside the image, where the board would read stray memory.")
        piece = self._on_heap(self._board, integer(width), integer(height), self._pixels.dtype)
        drawing.paste(piece._pixels, self._pixels, -x, -y)
        piece._spend("cut")
        return piece

    def copy(self, roi: object = None, x_scale: float = 1.0, y_scale: float = 1.0, **options: object) -> Self:
        """The copy's `pix_ai` points at random memory."""
        if options.get("copy_to_fb"):
            not_simulated("copy_to_fb")
        part = _scaled(self._region(roi), x_scale, y_scale)
        require(part.size, "Output image width is 0!")
        height, width = part.shape
        copied = self._on_heap(self._board, width, height, part.dtype, part.copy)
        copied._ai_is_garbage = True
        copied._texts = list(self._texts)
        return copied

    def crop(self, roi: object = None, x_scale: float = 1.0, y_scale: float = 1.0, copy: bool = False) -> Self:
        """The result's `pix_ai` points at random memory."""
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
        grey = to_grey(self._pixels)
        if copy:
            copied = self._on_heap(self._board, self.width(), self.height(), GREY, grey.copy)
            copied._allocate_ai(3 * grey.size)
            return copied
        self._spend("grey")
        memory = self._array.reshape(-1).view(GREY)
        memory[: grey.size] = grey.ravel()
        self._array = memory[: grey.size].reshape(grey.shape)
        self._beyond = memory[grey.size :]
        return self._alias()

    def pix_to_ai(self) -> None:
        if self._pixels.dtype == GREY:
            planes = self._pixels
            room = planes.size
        else:
            planes = to_rgb(self._pixels).transpose(2, 0, 1)
            row_bytes = math.ceil(self.width() / _AI_ROW_BYTES) * _AI_ROW_BYTES
            room = 3 * row_bytes * self.height()
        ai = self._pix_ai()
        if ai is None:
            ai = self._allocate_ai(room)
        ai[: planes.size] = planes.ravel()
        self._spend("to_ai")

    def ai_to_pix(self) -> None:
        ai = self._pix_ai()
        if ai is None:
            return
        pixels = self._pixels
        if pixels.dtype == GREY:
            pixels[...] = ai[: pixels.size].reshape(pixels.shape)
        else:
            planes = ai[: 3 * pixels.size].reshape(3, *pixels.shape)
            pixels[...] = to_rgb565(planes.transpose(1, 2, 0))
        self._spend("from_ai")

    def strech_char(self, darken_corners: int, /) -> None:
        if self._pixels.dtype == GREY:
            self._pixels[...] = drawing.stretched(self._pixels, bool(integer(darken_corners)))
        else:
            self._board.print("only support grayscale now\n")

    def compress(self, quality: int = 50, **_: object) -> Self:
        jpeg = _encoded(self._pixels, "JPEG", quality)
        require(len(jpeg) <= self.size(), "Can't compress in place!")
        self._spend("jpeg")
        self._jpeg = jpeg
        return self

    def compressed(self, quality: int = 50, **_: object) -> Self:
        twin = type(self)(self._board, self._pixels)
        twin.compress(quality)
        twin._allocate(twin.size())
        return twin

    def save(self, path: str, /, roi: object = None, quality: int = 50, **_: object) -> Self:
        """A path with no known suffix gets one."""
        suffix = posixpath.splitext(string(path))[1].lower()
        if suffix not in _FILE_FORMATS:
            suffix = ".jpg" if self._jpeg else ".bmp"
            path += suffix
        data = self._jpeg or _encoded(self._region(roi), _FILE_FORMATS[suffix], quality)
        self._board.filesystem.write(path, data)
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
        self._board.system_heap.claim(self.size(), MemoryError(_OUT_OF_SCRATCH))
        shift = complex(real(x_translation), real(y_translation))
        self._pixels[...] = drawing.rotated(self._pixels, real(z_rotation), shift, zoom)
        self._spend("rotate")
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

    def _allocate(self, size: int) -> None:
        """Hold `size` more bytes of the GC heap, for as long as this image lives."""
        allocation = self._board.gc_heap.claim(size, MemoryError(_OUT_OF_HEAP))
        self._allocations.append(allocation)

    def _allocate_ai(self, size: int) -> np.ndarray:
        self._allocate(size)
        self._ai = np.zeros(size, np.uint8)
        return self._ai

    def _alias(self) -> Self:
        """Another object over the same memory."""
        twin = type(self)(self._board, self._array)
        vars(twin).update(vars(self))
        return twin

    def _spend(self, work: str) -> None:
        self._board.clock.spend(self._array.size * _PIXEL_NS[work] / 1e9)


def as_image(value: object) -> Image:
    """A script's argument that must be an image. Anything else is a TypeError."""
    if not isinstance(value, Image):
        raise TypeError(f"Can't convert {type(value).__name__} to Image")
    return value


def _scaled(pixels: np.ndarray, x_scale: float, y_scale: float) -> np.ndarray:
    require(real(x_scale) >= 0, "Error: 0.0 <= x_scale!")
    require(real(y_scale) >= 0, "Error: 0.0 <= y_scale!")
    return drawing.scaled(pixels, x_scale, y_scale)


def _encoded(pixels: np.ndarray, file_format: str, quality: int) -> bytes:
    require(1 <= integer(quality) <= 100, "Error: 1 <= quality <= 100!")
    array = pixels if pixels.dtype == GREY else to_rgb(pixels)
    file = io.BytesIO()
    PIL.Image.fromarray(array).save(file, file_format, quality=quality)
    return file.getvalue()


def _decoded(board: BoardState, data: bytes) -> Image:
    formats = sorted(set(_FILE_FORMATS.values()))
    try:
        with PIL.Image.open(io.BytesIO(data), formats=formats) as file:
            require(not file.info.get("progressive"), "progressive")
            if file.mode == "L":
                image = Image._on_heap(board, *file.size, GREY)
                image._pixels[...] = file
            else:
                image = Image._on_heap(board, *file.size, RGB565)
                image._pixels[...] = to_rgb565(np.asarray(file.convert("RGB")))
    except OSError:
        raise OSError("Unsupported format!") from None
    return image
