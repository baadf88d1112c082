"""Reading pictures and videos of which some, or all, have no labels yet."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from kpukit.core.errors import KpukitError
from kpukit.core.progress import Reporter
from kpukit.data.dataset import Dataset, Member, by_split
from kpukit.data.formats import labelme
from kpukit.data.formats.base import Annotation
from kpukit.data.load import check_no_unread_boxes, detection_set
from kpukit.data.names import first_split_named
from kpukit.data.survey import Survey, survey
from kpukit.data.videos import frames_folder, frames_of, videos_in
from kpukit.media.video import is_video


@dataclass(frozen=True)
class PartlyLabelled:
    """A detector's data, and the pictures in it that still need boxes.

    Attributes:
        dataset: The pictures that have labels. There may be none.
        unlabelled: The others, each after the name of its split.
    """

    dataset: Dataset
    unlabelled: list[Member]

    @classmethod
    def load(cls, path: Path, reporter: Reporter) -> Self:
        """Read a folder, a zip, a data.yaml or a video. Every video gives frames, which have no labels.

        Raises:
            KpukitError: If it has no picture and no video, or labels that cannot be used.
        """
        source = Path(os.path.abspath(path.expanduser()))
        if is_video(source) and frames_folder(source).is_dir():
            path = frames_folder(source)
            reporter.say(f"Using the frames and labels in {path}, which `kpukit label` took from this video.")
        elif is_video(source) and source.is_file():
            return cls(Dataset("detector", "", source, (), {}), frames_of({source: ("train", None)}, reporter))

        found = survey(path)
        tree = found.tree
        if found.has_tags:
            raise KpukitError(f"{path} gives each picture a class, so it trains a classifier. Leave out `find`.")
        check_no_unread_boxes(found)
        picture_folders = {picture.parent for picture in tree.pictures}
        videos = [video for video in videos_in(tree) if frames_folder(video) not in picture_folders]
        if not tree.pictures and not videos:
            raise KpukitError(f"{path} holds no pictures and no videos. Give the folder that has them.")
        places = {video: (first_split_named(reversed(tree.folders_of(video))) or "train", None) for video in videos}
        pictures = cls.of_survey(found)
        return cls(pictures.dataset, pictures.unlabelled + frames_of(places, reporter))

    @classmethod
    def of_survey(cls, found: Survey) -> Self:
        """Sort a survey's pictures. Boxes that words found before are dropped, unless someone has changed them."""
        kept = {picture: labels for picture, labels in found.annotations.items() if not needs_boxes(labels)}
        faulty = {picture: labels for picture, labels in found.annotations.items() if labels.fault}
        found = replace(found, annotations=faulty | kept, problems=list(found.problems))
        every = detection_set(found, unlabelled_as_background=True)
        labelled = [(split, sample) for split, sample in every.members if sample.path in kept]
        unlabelled = [(split, sample) for split, sample in every.members if sample.path not in kept]
        return cls(replace(every, splits=by_split(labelled), problems=tuple(found.problems)), unlabelled)

    @property
    def shown(self) -> list[str]:
        """The classes that have a box."""
        numbers = {number for sample in self.dataset.samples for number in sample.classes.tolist()}
        return [self.dataset.labels[number] for number in sorted(numbers)]


def needs_boxes(annotation: Annotation) -> bool:
    """Whether a label file only lists its picture, or has just what words found, as it was written."""
    if annotation.from_words:
        return labelme.is_as_found(annotation.source)
    return bool(annotation.unfinished) and not annotation.fault
