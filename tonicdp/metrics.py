"""Scores of a model's results."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tonicdp._base import checks
from tonicdp.batch import run_indices
from tonicdp.datasets.sequences.prophesee import _SKIPPED_US, Gen1, Gen4
from tonicdp.datasets.targets.results import gathered, joined_by_time
from tonicdp.datasets.targets.truths import whole_times

__all__ = ["detection_ap"]

BoxesBySequence = Mapping[str, np.ndarray]

_LIMITS = {"gen1": Gen1._evaluation_limits, "gen4": Gen4._evaluation_limits}
_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_AT_IOU_50 = 0
_AT_IOU_75 = 5
_RECALLS = np.linspace(0, 1, 101)
#: So many detections of one class count in a picture.
_MOST_DETECTIONS = 100
#: If both lists have less than this share of their times in common, those few are a coincidence.
_LEAST_COMMON_SHARE = 0.1

_TRUTH_FIELDS = ("t", "x", "y", "w", "h", "class_id")
_DETECTED_FIELDS = (*_TRUTH_FIELDS, "class_confidence")
#: A box as it is scored. A *picture* is one time of one sequence's truth, and all pictures are numbered in order.
_SCORED = np.dtype([("t", "i8"), *((name, "f8") for name in _DETECTED_FIELDS[1:]), ("picture", "i8")])


def detection_ap(
    detected: BoxesBySequence | Iterable[BoxesBySequence],
    truth: BoxesBySequence | Iterable[BoxesBySequence],
    protocol: str | None = None,
    tolerance_us: int = 0,
) -> dict[str, float]:
    """Return COCO's average precision of detected boxes, as Prophesee's and RVT's evaluators compute it.

    Each time of a sequence's truth is a picture, in which the 100 most confident detections of each class count. The
    result has `"AP"`, the mean over the IoU thresholds 0.5, 0.55, ... 0.95, and `"AP50"` and `"AP75"` at those two
    thresholds. Each is from 0 to 1, and is the mean over the classes that have a true box.

    It refuses lists that do not belong together: a sequence that only one of them has, next to no times in common, or
    a window that is in two batches.

    Args:
        detected: A dict from each sequence's name to its detections, or a list of such dicts, one for each batch, as
            `datasets.boxes_by_sequence` gives them. Boxes are a structured array with the fields `t` (µs), `x`, `y`,
            `w`, `h` (the sensor's pixels), `class_id` and `class_confidence`.
        truth: The true boxes in the same form, as `dataset.boxes(name)` gives them for each name. For a part of
            a split, take them from `boxes_by_sequence(target)` of each batch. They need no `class_confidence`.
        protocol: `"gen1"` or `"gen4"` leaves out of both lists what RVT's evaluator does: the first 0.5 s, and boxes
            with a side under 10 pixels or a diagonal under 30. For `"gen4"` those are 20 and 60.
        tolerance_us: A detection counts in every picture that is at most this far from it in time. Prophesee's
            evaluator has 50,000, which counts a detection several times if the labels are closer together than that.

    >>> from tonicdp.datasets import BOX_DTYPE
    >>> truth = np.array([(1000, 10, 10, 40, 40, 0, 1, 0)], BOX_DTYPE)
    >>> detected = np.array([(1000, 10, 18, 40, 40, 0, 0.9, 0)], BOX_DTYPE)  # The IoU is 2/3.
    >>> detection_ap({"drive": detected}, {"drive": truth})
    {'AP': 0.4, 'AP50': 1.0, 'AP75': 0.0}
    """
    checks.one_of("protocol", protocol, (None, *_LIMITS))
    tolerance_us = checks.whole("tolerance_us", tolerance_us, minimum=0)
    detected = _checked("detected", detected, _DETECTED_FIELDS)
    truth = _checked("truth", truth, _TRUTH_FIELDS)
    _require_same_sequences(detected, truth)
    _require_common_times(detected, truth, tolerance_us)

    detections, true_boxes = _in_pictures(detected, truth, protocol, tolerance_us)
    if len(true_boxes) == 0:
        which = f" that protocol={protocol!r} counts, which is one after 0.5 s and large enough" if protocol else ""
        raise ValueError(f"There is nothing to score, as truth has no box{which}.")
    by_class = []
    for class_id in np.unique(true_boxes["class_id"]):
        own_detections = detections[detections["class_id"] == class_id]
        own_truth = true_boxes[true_boxes["class_id"] == class_id]
        by_class.append(_class_ap(own_detections, own_truth))
    by_threshold = np.mean(by_class, axis=0)
    return {
        "AP": float(by_threshold.mean()),
        "AP50": float(by_threshold[_AT_IOU_50]),
        "AP75": float(by_threshold[_AT_IOU_75]),
    }


# Checking the two lists.


def _checked(
    argument: str, given: BoxesBySequence | Iterable[BoxesBySequence], fields: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return each sequence's boxes from all the batches, as one array of `_SCORED` in order of time."""
    batches = [given] if isinstance(given, Mapping) else given
    parts = gathered(_scored_batch(argument, batch, fields) for batch in batches)
    for name, arrays in parts.items():
        times_of_batches = np.concatenate([np.unique(boxes["t"]) for boxes in arrays])
        times, n_batches = np.unique(times_of_batches, return_counts=True)
        if (n_batches > 1).any():
            raise ValueError(
                f"{argument} has the boxes of {name!r} at {times[n_batches > 1][0]:,} µs in several batches, so they "
                "would count twice. Gather one epoch, of clips that do not overlap, with Loader(exactly_once=True)."
            )
    return {name: joined_by_time(arrays) for name, arrays in parts.items()}


def _scored_batch(argument: str, batch: BoxesBySequence, fields: Sequence[str]) -> dict[str, np.ndarray]:
    """Return a checked copy of one batch's boxes."""
    if not isinstance(batch, Mapping):
        raise TypeError(
            f"{argument} must be a dict of box arrays by the sequence's name, or a list of such dicts, but it "
            f"holds a {type(batch).__name__}. For one sequence, pass {{'name': boxes}}."
        )
    return {name: _as_scored(f"{argument}[{name!r}]", boxes, fields) for name, boxes in batch.items()}


def _as_scored(what: str, boxes: np.ndarray, fields: Sequence[str]) -> np.ndarray:
    """Return a checked copy of some boxes as `_SCORED`. `what` names them in errors."""
    present = (boxes.dtype.names or ()) if isinstance(boxes, np.ndarray) else ()
    absent = [name for name in fields if name not in present]
    if absent:
        raise ValueError(
            f"{what} lacks the fields {absent}. It must be a structured array, as datasets.boxes_by_sequence gives."
        )
    scored = np.zeros(boxes.size, _SCORED)
    for name in fields:
        column = boxes[name].reshape(-1)
        if not np.isfinite(column).all():
            raise ValueError(f"{what} has a NaN or an infinity in {name!r}. Leave those boxes out.")
        scored[name] = whole_times(column) if name == "t" else column
    return scored


def _require_same_sequences(detected: BoxesBySequence, truth: BoxesBySequence) -> None:
    unknown = [name for name in detected if name not in truth]
    if unknown:
        raise ValueError(
            f"detected has the sequence {unknown[0]!r}, which truth lacks. The names in truth begin with "
            f"{list(truth)[:3]}. Use the same names in both."
        )
    unseen = [name for name, boxes in truth.items() if len(boxes) and name not in detected]
    if unseen:
        raise ValueError(
            f"detected lacks {len(unseen):,} of truth's sequences, such as {unseen[0]!r}. Gather the batches of all "
            "ranks, or leave those sequences out of truth. If the model found nothing in one, give it an empty array."
        )


def _require_common_times(detected: BoxesBySequence, truth: BoxesBySequence, tolerance_us: int) -> None:
    """Raise if the detections miss the truth's times, as those of a grid of windows do."""
    detections_met = [np.zeros(0, bool)]
    labels_met = [np.zeros(0, bool)]
    for name, boxes in detected.items():
        if len(boxes) == 0 or len(truth[name]) == 0:
            continue
        detection_times = np.unique(boxes["t"])
        label_times = np.unique(truth[name]["t"])
        detections_met.append(np.less(*_near(label_times, detection_times, tolerance_us)))
        labels_met.append(np.less(*_near(detection_times, label_times, tolerance_us)))
    of_detections = np.concatenate(detections_met)
    of_labels = np.concatenate(labels_met)
    if len(of_labels) and max(of_detections.mean(), of_labels.mean()) < _LEAST_COMMON_SHARE:
        raise ValueError(
            f"Only {of_labels.sum():,} of the truth's {len(of_labels):,} times have a detection within "
            f"tolerance_us={tolerance_us:,}. A detection has the time of its window's end, so use windows that end at "
            'the labels: leave out stride_us, or add align="targets". Or else pass a larger tolerance_us. Both lists '
            "have to be in microseconds on the sequence's own clock."
        )


# Sorting the boxes into pictures.


def _in_pictures(
    detected: BoxesBySequence, truth: BoxesBySequence, protocol: str | None, tolerance_us: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the detections and the true boxes that count, by `picture`. A detection is there once for each."""
    no_boxes = np.zeros(0, _SCORED)
    all_detections = [no_boxes]
    all_true_boxes = [no_boxes]
    n_pictures = 0
    for name in sorted(truth, key=str):  # Equal confidences go by this order, so the batches' must not decide it.
        true_boxes = _counted(truth[name], protocol)
        times, pictures = np.unique(true_boxes["t"], return_inverse=True)
        true_boxes["picture"] = n_pictures + pictures
        all_true_boxes.append(true_boxes)

        detections = _counted(detected.get(name, no_boxes), protocol)
        pictures, rows = _runs(*_near(detections["t"], times, tolerance_us))
        detections = detections[rows]
        detections["picture"] = n_pictures + pictures
        all_detections.append(detections)
        n_pictures += len(times)
    return np.concatenate(all_detections), np.concatenate(all_true_boxes)


def _counted(boxes: np.ndarray, protocol: str | None) -> np.ndarray:
    if protocol is None:
        return boxes
    return boxes[(boxes["t"] > _SKIPPED_US) & _LIMITS[protocol].are_met_by(boxes)]


def _near(ordered: np.ndarray, values: np.ndarray, tolerance: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of `values`, where the run of `ordered` that is within `tolerance` of it starts and stops."""
    return ordered.searchsorted(values - tolerance), ordered.searchsorted(values + tolerance, "right")


def _runs(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for every index in the runs from `starts` to `stops`, the number of its run and the index itself."""
    lengths = stops - starts
    return np.arange(len(starts)).repeat(lengths), run_indices(starts, lengths)


# Scoring one class.


def _class_ap(detections: np.ndarray, true_boxes: np.ndarray) -> np.ndarray:
    """Return the average precision at each threshold, for boxes of one class in order of `picture`."""
    detections = detections[np.lexsort((-detections["class_confidence"], detections["picture"]))]
    pictures = detections["picture"].copy()
    ranks = np.arange(len(pictures)) - pictures.searchsorted(pictures)
    counts = ranks < _MOST_DETECTIONS
    detections = detections[counts]

    is_hit = _hits(detections, ranks[counts], true_boxes)
    by_confidence = np.argsort(-detections["class_confidence"], kind="stable")
    return np.array([_average_precision(hits[by_confidence], len(true_boxes)) for hits in is_hit])


def _hits(detections: np.ndarray, ranks: np.ndarray, true_boxes: np.ndarray) -> np.ndarray:
    """Return whether each detection takes a true box, with the shape (thresholds, detections).

    `ranks` has each one's place by confidence in its picture. Those of one rank are all in different pictures, so they
    can choose at the same time.
    """
    is_hit = np.zeros((len(_IOU_THRESHOLDS), len(detections)), bool)
    is_taken = np.zeros((len(_IOU_THRESHOLDS), len(true_boxes)), bool)
    starts, stops = _near(true_boxes["picture"], detections["picture"], 0)
    for rank in range(ranks.max(initial=-1) + 1):
        choosers = np.flatnonzero(ranks == rank)
        numbers, candidates = _runs(starts[choosers], stops[choosers])
        choosers = choosers[numbers]
        ious = _ious(detections[choosers], true_boxes[candidates])

        # Each detection's pairs, from the best on. Of two equal ones, COCO takes the later true box.
        pairs = np.flatnonzero(ious >= _IOU_THRESHOLDS[0])
        pairs = pairs[np.lexsort((-candidates[pairs], -ious[pairs], choosers[pairs]))]
        for row, threshold in enumerate(_IOU_THRESHOLDS):
            free = pairs[(ious[pairs] >= threshold) & ~is_taken[row, candidates[pairs]]]
            best = free[np.diff(choosers[free], prepend=-1) != 0]
            is_hit[row, choosers[best]] = True
            is_taken[row, candidates[best]] = True
    return is_hit


def _ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over the union of each pair of boxes. It is 0 if they share no area."""
    shared = np.ones(len(first))
    for corner, side in ("x", "w"), ("y", "h"):
        near = np.maximum(first[corner], second[corner])
        far = np.minimum(first[corner] + first[side], second[corner] + second[side])
        shared *= np.maximum(far - near, 0)
    union = first["w"] * first["h"] + second["w"] * second["h"] - shared
    return np.divide(shared, union, out=np.zeros(len(first)), where=shared > 0)


def _average_precision(is_hit: np.ndarray, n_true: int) -> float:
    """Return the mean precision at `_RECALLS`, for detections from the most confident on."""
    # Precision peaks only at hits, and recall rises only there, so the other places can be left out.
    places = np.flatnonzero(is_hit)
    n_hits = np.arange(1, len(places) + 1)
    precisions = n_hits / (places + 1)
    best_from_here = np.maximum.accumulate(precisions[::-1])[::-1]
    reached_at = (n_hits / n_true).searchsorted(_RECALLS)
    return float(np.append(best_from_here, 0)[reached_at].mean())
