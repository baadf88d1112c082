"""All that is known of each candidate box before any learning: how well it fits the words, and what it looks like."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kpukit.core.geometry import Floats, Xyxy
from kpukit.labelling.cache import CandidateCache
from kpukit.labelling.candidates import Embeddings, Finder
from kpukit.labelling.words import Words, with_synonyms

# The model was trained on phrases set in such sentences, and their mean finds more than any one.
_SENTENCES = (
    "a photo of a {}",
    "itap of a {}.",
    "a bad photo of the {}.",
    "a photo of the large {}.",
    "a photo of the small {}.",
    "a {} in a video game.",
    "art of the {}.",
)
_FEATURES = 160  # of an embedding's principal components, which hold nearly all that tells boxes apart
_BEST_A_PICTURE = 10  # boxes from which the components are worked out
_OTHERS_A_PICTURE = 5


class Evidence(NamedTuple):
    """One picture's candidates, with a row for each.

    Attributes:
        xyxy: The boxes, in fractions of the picture.
        word_logits: How well each fits the words of each class.
        features: What each looks like, in a few numbers whose squares add up to about 1.
    """

    xyxy: Xyxy
    word_logits: Floats
    features: NDArray[np.float16]


def embed_words(words: Words, finder: Finder) -> list[Embeddings]:
    """Describe each class's phrases.

    Raises:
        KpukitError: If one is too long for the model.
    """
    by_class = [with_synonyms(own) for own in words.values()]
    phrases = [phrase for own in by_class for phrase in own]
    sentences = finder.embed([sentence.format(phrase) for phrase in phrases for sentence in _SENTENCES])
    means = sentences.reshape(len(phrases), len(_SENTENCES), -1).mean(axis=1)
    ends = np.cumsum([len(own) for own in by_class])
    return np.split(means, ends[:-1])


def gather(pictures: Sequence[Path], cache: CandidateCache, phrases: Sequence[Embeddings]) -> list[Evidence]:
    """Read some pictures' candidates from the cache.

    Args:
        pictures: At least one, all in the cache.
        cache: It is read twice, so that the whole embeddings are never all in memory.
        phrases: What `embed_words` gave. A class's logit is that of its best phrase.
    """
    random = np.random.default_rng(0)
    word_logits, typical = [], []
    for picture in pictures:
        candidates = cache[picture]
        logits = np.column_stack([candidates.logits(own).max(axis=1) for own in phrases])
        best = np.argsort(-logits.max(axis=1))[:_BEST_A_PICTURE]
        others = random.choice(len(logits), _OTHERS_A_PICTURE)
        word_logits.append(logits)
        typical.append(candidates.embeddings[np.concatenate([best, others])])
    mean, axes = _principal_axes(np.concatenate(typical))

    evidence = []
    for picture, logits in zip(pictures, word_logits, strict=True):
        candidates = cache[picture]
        features = (candidates.embeddings - mean) @ axes
        evidence.append(Evidence(candidates.xyxy.copy(), logits, features.astype(np.float16)))
    return evidence


def _principal_axes(embeddings: Embeddings) -> tuple[Floats, Floats]:
    """The mean, and the directions in which they differ most, scaled so that the variances add up to 1."""
    mean = embeddings.mean(axis=0)
    centred = embeddings - mean
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    spread = np.sqrt(max(variances[-_FEATURES:].sum(), 1e-12))
    return mean, axes[:, -_FEATURES:] / spread
