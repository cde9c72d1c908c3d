"""Defines the last step of a single-shot detector.

That step works boxes out from their anchors, and then does non-maximum suppression.
"""

from typing import Any

import numpy as np

from tpugen.compiler.graph.ir import Array
from tpugen.compiler.graph.operators.base import Call, Numeric


class Detect(Numeric, name="DETECT"):
    """Gives a row for each detection: its box's corners, class and score, and the count of boxes.

    The rows that are left over hold only zeros and the count.
    """

    classes: int
    most: int
    classes_per_box: int
    most_per_class: int
    class_by_class: bool
    least_score: float
    most_overlap: float
    scales: tuple[float, ...]

    def check(self, call: Call[Any]) -> None:
        encodings, scores, anchors = (list(tensor.shape) for tensor in call.operands)
        count, classes = anchors[0], self.classes
        if not (
            anchors == [count, 4]
            and encodings[:-1] == [1, count]
            and encodings[-1] >= 4
            and scores in ([1, count, classes], [1, count, classes + 1])
        ):
            raise call.node.refusal(
                f"boxes {encodings}, scores {scores} and anchors {anchors} do not suit "
                f"one image with {classes} classes"
            )
        if min(classes, self.most, self.classes_per_box) < 1:
            raise call.node.refusal("its numbers of classes and of detections must be at least 1")
        if not 0 < self.most_overlap <= 1:
            raise call.node.refusal("its nms_iou_threshold must be above 0, and at most 1")
        call.require_shape((1, self.most * self.classes_per_box, 7))

    def on_reals(self, call: Call[Any], encodings: Array, scores: Array, anchors: Array) -> Array:
        boxes = _corners(encodings[0, :, :4], anchors, self.scales)
        scores = scores[0, :, -self.classes :]  # without the background's
        choose = _class_by_class if self.class_by_class else _by_best_class
        chosen, classes = choose(self, boxes, scores)
        count, labels = classes.shape
        rows = np.zeros((self.most, 1 if self.class_by_class else self.classes_per_box, 7))
        rows[:count, :labels, :4] = boxes[chosen, None]
        rows[:count, :labels, 4] = classes
        rows[:count, :labels, 5] = scores[chosen[:, None], classes]
        table = np.zeros(call.result.shape[1:], np.float32)
        table[: rows.size // 7] = rows.reshape(-1, 7)
        table[:, 6] = count
        return table


def _corners(encodings: Array, anchors: Array, scales: tuple[float, ...]) -> Array:
    """Turns boxes encoded as (y, x, height, width) into (top, left, bottom, right).

    It rounds wherever TFLite rounds.
    """
    moves, anchors = encodings.astype(float) / np.array(scales, np.float32), anchors.astype(float)
    centres = (moves[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (np.exp(moves[:, 2:]) / 2 * anchors[:, 2:]).astype(np.float32)
    return np.concatenate([centres - halves, centres + halves], 1)


def _best_first(scores: Array) -> Array:
    """Returns the indices that order the scores along the last axis, with the best first.

    Of two scores that tie, the earlier comes first.
    """
    return np.argsort(-scores, kind="stable")


def _survivors(op: Detect, boxes: Array, scores: Array, most: int) -> Array:
    """Returns the indices of the best boxes, less any that overlap a better survivor too much."""
    left, areas = _best_first(scores), np.prod(boxes[:, 2:] - boxes[:, :2], 1)
    kept: list[int] = []
    left = left[scores[left] >= np.float32(op.least_score)]
    while len(left) and len(kept) < most:
        best, left = left[0], left[1:]
        kept.append(best)
        near = np.maximum(boxes[best, :2], boxes[left, :2])
        far = np.minimum(boxes[best, 2:], boxes[left, 2:])
        shared = np.prod(np.maximum(far - near, 0), 1)
        overlaps = shared / (areas[best] + areas[left] - shared)
        left = left[~(overlaps > np.float32(op.most_overlap))]
    return np.array(kept, int)


def _by_best_class(op: Detect, boxes: Array, scores: Array) -> tuple[Array, Array]:
    """Chooses boxes by their best scores, and returns their indices and the classes of each."""
    chosen = _survivors(op, boxes, scores.max(1), op.most)
    return chosen, _best_first(scores[chosen])[:, : op.classes_per_box]


def _class_by_class(op: Detect, boxes: Array, scores: Array) -> tuple[Array, Array]:
    most = min(op.most_per_class, op.most)
    each = [_survivors(op, boxes, column, most) for column in scores.T]
    chosen, classes = np.concatenate(each), np.arange(len(each)).repeat(list(map(len, each)))
    best = _best_first(scores[chosen, classes])[: op.most]
    return chosen[best], classes[best, None]
