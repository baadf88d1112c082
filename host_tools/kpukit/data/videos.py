"""Videos as data: which class each shows, and which of its frames may judge a model that learnt the others."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from kpukit.core.errors import KpukitError
from kpukit.core.files import whole_folder
from kpukit.core.progress import Reporter
from kpukit.data import likeness
from kpukit.data.dataset import Member, Sample
from kpukit.data.formats import folders
from kpukit.data.formats.folders import SplitAndClass
from kpukit.data.names import is_camera_name, split_named
from kpukit.data.nearness import common_depth
from kpukit.data.tree import Tree
from kpukit.media.keyframes import keyframes, seconds_of
from kpukit.media.pictures import read_header
from kpukit.media.video import VIDEO_SUFFIXES

MOST_VIDEOS = 200

# The parts of a video that are held out, as shares of its frames. Neither end is, where a phone is raised or lowered.
_STRETCH_OF_SHORT = ((0.6, 0.8),)
_STRETCHES_OF_LONG = ((0.25, 0.35), (0.7, 0.8))
_LONG = 100  # frames
_FEWEST_TO_DIVIDE = 10  # frames
_GAP_SECONDS = 1.0  # on each side of a held-out stretch. Those frames are not used at all
_GAP_SHARE = 0.08  # of a video that is too short to spare that


def videos_in(tree: Tree) -> list[Path]:
    """The videos among a data set's files, less the moving half of each of a phone's live photos.

    Raises:
        KpukitError: If there are over `MOST_VIDEOS`.
    """
    stills = {picture.with_suffix("") for picture in tree.pictures}
    videos = sorted(video for video in tree.files(*VIDEO_SUFFIXES) if video.with_suffix("") not in stills)
    if len(videos) > MOST_VIDEOS:
        raise KpukitError(f"{tree.root} has {len(videos):,} videos, and the limit is {MOST_VIDEOS}. Use fewer.")
    return videos


def class_places(tree: Tree, videos: Sequence[Path]) -> dict[Path, SplitAndClass]:
    """Give each video and picture its split and class. A video in no class's folder is named after its class.

    Returns:
        Those that have a class. There are none unless there are two classes, or if such a video was named by a camera
        or lies among pictures.
    """
    found = {path: tree.folders_of(path) for path in (*tree.pictures, *videos)}
    top = common_depth(found.values())
    picture_folders = {found[picture] for picture in tree.pictures}
    for video in videos:
        if all(map(split_named, found[video][top:])):
            if is_camera_name(video.stem) or found[video] in picture_folders:
                return {}
            found[video] += (video.stem,)
    return folders.places_of(found)


def frames_of(videos: Mapping[Path, tuple[str, int | None]], reporter: Reporter) -> list[Member]:
    """Turn videos into samples.

    Args:
        videos: The split of each, and for a classifier its class.
        reporter: Hears of the progress.

    Returns:
        The frames, which are in kpukit's cache.

    Raises:
        KpukitError: If a video cannot be read or is too long.
    """
    members: list[Member] = []
    for video, (split, label) in videos.items():
        paths = keyframes(video, reporter)
        if len(paths) < _FEWEST_TO_DIVIDE:
            reporter.warn(
                f"Only {len(paths)} of the frames in {video.name} differ from each other. "
                "Film for 20 seconds or more, and keep moving the camera or the object."
            )
        members += [(split, Sample(path, read_header(path).size, label=label)) for path in paths]
    return members


def frames_folder(video: Path) -> Path:
    """Where a video's frames are put to be labelled."""
    return video.with_name(f"{video.stem}-frames")


def save_frames(video: Path, reporter: Reporter) -> Path:
    """Put a video's frames into its `frames_folder`, unless that is there already.

    Returns:
        The folder.

    Raises:
        KpukitError: If the video cannot be read or is too long, or the folder cannot be made.
    """
    folder = frames_folder(video)
    if not folder.is_dir():
        with whole_folder(folder) as scratch:
            for frame in keyframes(video, reporter):
                shutil.copyfile(frame, scratch / frame.name)
        reporter.say(f"The frames of {video.name} are now in {folder}")
    return folder


def with_stretches_held_out(members: Sequence[Member], kept: Collection[Sample] = ()) -> list[Member]:
    """Move whole stretches of each training video to "val", since frames taken at random would be near-copies.

    Args:
        members: Pictures of any kind. Only frames of videos are moved.
        kept: Frames that stay in "train" wherever they are.

    Returns:
        The members, less the frames just outside a stretch, and those inside it that look like a training picture.
    """
    clips = defaultdict(list)
    for split, sample in members:
        if split == "train" and _clip_of(sample):
            clips[_clip_of(sample)].append(sample)
    new_splits: dict[Sample, str | None] = {}
    for frames in clips.values():
        new_splits.update(zip(frames, _splits_by_time([seconds_of(each.path) or 0 for each in frames]), strict=True))
    new_splits.update(dict.fromkeys(kept, "train"))

    held = [sample for sample, split in new_splits.items() if split == "val"]
    trained = [sample for sample, split in new_splits.items() if split == "train"]
    thumbs = likeness.thumbnails([*held, *trained], [], detail=likeness.FINE)
    held, trained = ([sample for sample in samples if sample in thumbs] for samples in (held, trained))
    new_splits.update(dict.fromkeys(likeness.near_copies(held, trained, thumbs, likeness.NEAR_DUPLICATE)))
    if "val" not in new_splits.values():
        return list(members)
    return [(new_split, sample) for split, sample in members if (new_split := new_splits.get(sample, split))]


def shares_a_video(one: Iterable[Sample], other: Iterable[Sample]) -> bool:
    """Whether two sets of pictures both have frames of some video."""
    return any(set(map(_clip_of, one)) & set(map(_clip_of, other)))


def _clip_of(sample: Sample) -> Path | None:
    """What all the frames of one video have in common. None for a picture that is no frame."""
    if seconds_of(sample.path) is None:
        return None
    return sample.path.parent / sample.path.stem.rpartition("_")[0]


def _splits_by_time(times: Sequence[float]) -> list[str | None]:
    """The split of each frame of one video, from its time in seconds. It is None in the gaps between the splits."""
    count = len(times)
    splits: list[str | None] = ["train"] * count
    if count < _FEWEST_TO_DIVIDE:
        return splits
    gap_frames = max(1, round(_GAP_SHARE * count))
    for start_share, end_share in _STRETCHES_OF_LONG if count >= _LONG else _STRETCH_OF_SHORT:
        first, last = round(start_share * count), round(end_share * count) - 1
        for index in range(max(0, first - gap_frames), min(count, last + gap_frames + 1)):
            if first <= index <= last:
                splits[index] = "val"
            elif times[first] - _GAP_SECONDS < times[index] < times[last] + _GAP_SECONDS:
                splits[index] = None
    return splits
