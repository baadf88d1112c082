"""What a script's calls of the camera, of pictures and of the KPU say about each of its models."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kpukit.core.geometry import FRAME_SIZE, Size
from kpukit.device.scripts.values import UNKNOWN, Library, Method, Variables, either, options

# The sizes at which the camera shows the same scene as in kpukit's frame.
_FRAME_SIZES = {"VGA": (640, 480), "QVGA": FRAME_SIZE, "QQVGA": (160, 120), "QQQVGA": (80, 60), "QQQQVGA": (40, 30)}
_MAIXPY_YOLO = ("task", "threshold", "nms_value", "anchor_number", "anchor")
_CANMV_SIZES = ("img_w", "img_h", "net_w", "net_h", "layer_w", "layer_h")
_CANMV_YOLO = ("anchor", "anchor_num", *_CANMV_SIZES, "threshold", "nms_value", "classes")
_CANMV_DEFAULTS = {"img_w": 320, "img_h": 240, "net_w": 320, "net_h": 240, "threshold": 0.7, "nms_value": 0.4}
# Methods that change what a model sees, and that a card cannot ask for.
_FILTERS = {"strech_char", "histeq", "binary", "lens_corr", "gamma_corr", "rotation_corr", "replace", "laplacian"}
_HALF_TURN = 180


@dataclass(frozen=True)
class ScriptView:
    """What a picture shows.

    Attributes:
        size: Its own width and height, if they are known.
        area: The x, y, width and height of the part of the 320x240 frame that it shows, if that is known.
        place: Where that part lies in the picture, if it was drawn on a blank one.
        hflip: Whether it is mirrored left to right.
        vflip: Whether it is mirrored top to bottom.
        invert: Whether dark and light are swapped.
        filters: The other methods that have changed it.
    """

    size: Size | None = None
    area: tuple[float, float, float, float] | None = None
    place: tuple[int, int, int, int] | None = None
    hflip: bool = False
    vflip: bool = False
    invert: bool = False
    filters: tuple[str, ...] = ()

    def cut(self, rectangle: Any) -> "ScriptView":
        """The view of a part of this picture."""
        match rectangle, self.size, self.area:
            case (int(x), int(y), int(w), int(h)), (width, height), (left, top, across, down) if not self.place:
                scale_x, scale_y = across / max(width, 1), down / max(height, 1)
                area = (left + x * scale_x, top + y * scale_y, w * scale_x, h * scale_y)
                return replace(self, size=(w, h), area=area)
        return replace(self, size=None, area=None, place=None)


@dataclass(eq=False)
class ScriptImage:
    """A picture in a script. The KPU reads its `planes`, which only the camera and `pix_to_ai` renew."""

    view: ScriptView
    planes: ScriptView | None = None
    is_blank: bool = False


class NamedList(NamedTuple):
    """A list of texts, and what the script calls it."""

    name: str
    texts: tuple[str, ...]


@dataclass(eq=False)
class ScriptTask:
    """One model, as a script uses it.

    Attributes:
        source: The path or the address that it is loaded from.
        yolo: The arguments of each `init_yolo2`, by the names that MaixPy and CanMV give them.
        views: The pictures that it is run on.
        lists: The lists of texts in which its answer is looked up.
        takes_best: Whether the script looks for the place of its highest score, as a classifier's does.
        is_yolo3: Whether it is decoded with `init_yolo3`.
    """

    source: Any = UNKNOWN
    yolo: list[Variables] = field(default_factory=list)
    views: list[ScriptView] = field(default_factory=list)
    lists: list[NamedList] = field(default_factory=list)
    takes_best: bool = False
    is_yolo3: bool = False


@dataclass(frozen=True)
class Answer:
    """A model's output, or anything that is worked out from it."""

    task: ScriptTask


@dataclass(frozen=True)
class _Decoder:
    """The `Yolo2` object of later CanMV builds."""

    task: ScriptTask


class Hardware:
    """Follows the calls that a script makes of the firmware.

    Attributes:
        tasks: Each model that it has loaded.
        camera: The argument of each `sensor.set_...` so far, by the rest of that name.
    """

    def __init__(self) -> None:
        self.tasks: list[ScriptTask] = []
        self.camera: Variables = {}

    def call(self, callee: Any, arguments: list[Any], keywords: Variables) -> Any:
        """Note a call, and give what it returns. That is UNKNOWN for a call of anything else."""
        match callee:
            case Library("maix.KPU" | "Maix.KPU" | "KPU"):
                return ScriptTask()
            case Library("KPU.load" | "KPU.load_flash" | "Maix.KPU.load"):
                return self._load(ScriptTask(), [*arguments, *keywords.values()])
            case Library(name) if name.startswith(("KPU.", "Maix.KPU.")):
                return self._maixpy_kpu(name.rpartition(".")[2], arguments, keywords)
            case Library("sensor.snapshot"):
                view = self._camera_view()
                return ScriptImage(view, view)
            case Library("image.Image"):
                size = _size(keywords.get("size"))
                return ScriptImage(ScriptView(size), is_blank=size is not None)
            case Method(ScriptTask() as task, name):
                return self._canmv_kpu(task, name, arguments, keywords)
            case Method(_Decoder(task), "init"):
                task.yolo.append(_named(("anchor", "threshold", "nms_value"), arguments, keywords))
            case Method(_Decoder(task), "run"):
                return Answer(task)
            case Method(ScriptImage() as image, name):
                return _image_method(image, name, arguments, keywords)
        return UNKNOWN

    def _load(self, task: ScriptTask, arguments: list[Any]) -> ScriptTask:
        task.source = arguments[0] if arguments else UNKNOWN
        self.tasks.append(task)
        return task

    def _maixpy_kpu(self, name: str, arguments: list[Any], keywords: Variables) -> Any:
        given = options(arguments[0] if arguments else keywords.get("task", UNKNOWN))
        tasks = [task for task in given if isinstance(task, ScriptTask)] or self.tasks[-1:]
        for task in tasks:
            if name == "init_yolo2":
                task.yolo.append(_named(_MAIXPY_YOLO, arguments, keywords))
            elif name == "init_yolo3":
                task.is_yolo3 = True
            elif name in ("run_yolo2", "forward"):
                _show(task, [*arguments, *keywords.values()])
        return either(Answer(task) for task in tasks)

    def _canmv_kpu(self, task: ScriptTask, name: str, arguments: list[Any], keywords: Variables) -> Any:
        if name in ("load_kmodel", "load"):
            self._load(task, [*arguments, *keywords.values()])
        elif name == "init_yolo2":
            task.yolo.append(_CANMV_DEFAULTS | _named(_CANMV_YOLO, arguments, keywords))
        elif name == "Yolo2":
            return _Decoder(task)
        elif name in ("run_with_output", "run"):
            _show(task, [*arguments, *keywords.values()])
        return Answer(task)

    def _camera_view(self) -> ScriptView:
        """The view of a snapshot. A setting that could be several things counts as the first of them."""
        settings = {name: values[0] for name, value in self.camera.items() if (values := options(value))}
        view = ScriptView(hflip=bool(settings.get("hmirror")), vflip=bool(settings.get("vflip")))
        framesize = settings.get("framesize") or Library("sensor.QVGA")
        size = _FRAME_SIZES.get(framesize.name.removeprefix("sensor.")) if isinstance(framesize, Library) else None
        if size is None:
            return view
        view = replace(view, size=size, area=(0, 0, *FRAME_SIZE))
        if self.camera.get("windowing") is None:
            return view
        window = settings.get("windowing")
        if centred := _size(window):
            width, height = centred
            window = ((size[0] - width) // 2, (size[1] - height) // 2, width, height)
        return view.cut(window)


def _named(names: tuple[str, ...], arguments: list[Any], keywords: Variables) -> Variables:
    return dict(zip(names, arguments, strict=False)) | keywords


def _size(value: Any) -> Size | None:
    match value:
        case (int(width), int(height)):
            return width, height
    return None


def _images(arguments: list[Any]) -> list[ScriptImage]:
    return [option for argument in arguments for option in options(argument) if isinstance(option, ScriptImage)]


def _show(task: ScriptTask, arguments: list[Any]) -> None:
    task.views += [image.planes or image.view for image in _images(arguments)]


def _image_method(image: ScriptImage, name: str, arguments: list[Any], keywords: Variables) -> Any:
    view = image.view
    if name in ("width", "height"):
        width, height = view.size or (UNKNOWN, UNKNOWN)
        return width if name == "width" else height
    if name == "resize":
        area = None if view.place else view.area
        return ScriptImage(replace(view, size=_size(arguments), area=area, place=None))
    if name == "cut":
        return ScriptImage(view.cut(arguments))
    if name == "copy":
        rectangle = arguments[0] if arguments else keywords.get("roi")
        return ScriptImage(view if rectangle is None else view.cut(rectangle))
    if name.startswith("to_") and name != "to_bytes":
        return ScriptImage(view)
    if name.startswith(("find_", "get_")):
        return UNKNOWN

    if name == "pix_to_ai":
        image.planes = view
    elif name in ("invert", "negate"):
        image.view = replace(view, invert=not view.invert)
    elif name == "rotation_corr" and not arguments and keywords == {"z_rotation": _HALF_TURN}:
        image.view = replace(view, hflip=not view.hflip, vflip=not view.vflip)
    elif name in _FILTERS:
        image.view = replace(view, filters=(*view.filters, name))
    elif name == "draw_image" and image.is_blank and (drawn := _images(arguments)):
        corner = arguments[1] if len(arguments) == 2 else arguments[1:3]
        image.view = _drawn_on(view, drawn[0].view, _size(corner), is_scaled=bool(keywords))
    return image


def _drawn_on(blank: ScriptView, drawn: ScriptView, corner: Size | None, is_scaled: bool) -> ScriptView:
    if is_scaled or corner is None or drawn.size is None:
        return replace(drawn, size=blank.size, area=None)
    return replace(drawn, size=blank.size, place=(*corner, *drawn.size))
