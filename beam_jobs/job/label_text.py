"""Puts a label's classes and options into words, for the summary, `inspect` and the report."""

from shardwright.errors import listed
from shardwright.example.schema import ClassLabel, Label
from shardwright.format.snapshot import Snapshot


def class_title(name: ClassLabel, label: Label | None) -> str:
    """Name a class. A bin is named by its edges, and only the last includes its upper one."""
    if not (label and label.bins):
        return str(name)
    number = int(name)
    low, high = (repr(float(edge)).removesuffix(".0") for edge in label.bins[number : number + 2])
    return f"[{low}, {high}{']' if number == len(label.bins) - 2 else ')'}"


def label_rules(label: Label) -> list[str]:
    """Say, in a sentence for each option that is set, how the label is counted."""
    rules = [
        (label.classes, "The recipe fixes the classes and their order."),
        (label.bins, "The classes are bins. A value outside them weighs 0."),
        (label.ignore, f"Ignored, so in no count and of weight 0: {listed(label.ignore)}."),
        (label.multilabel, "The label is multi-hot: each count is of the positives at one position."),
        (label.times, f"A sample weighs its '{label.times}' times its class's weight."),
    ]
    return [sentence for is_set, sentence in rules if is_set]


def about_renumbering(before: Snapshot, after: Snapshot) -> list[str]:
    """Warn if the numbers of text classes, which are their places in `Dataset.classes`, have shifted."""
    old, new = list(before.class_weights()), list(after.class_weights())
    numbers: dict[ClassLabel, int] = {
        name: number for number, name in enumerate(new) if isinstance(name, str)
    }
    if all(numbers.get(name, number) == number for number, name in enumerate(old)) or before.missing_tasks:
        return []
    if set(old) <= set(new):
        cause = (
            f"new classes change the numbers of old ones: the order was {listed(old)}, and is {listed(new)}"
        )
    else:  # The class that has gone is not named, since its name may be what was to be erased.
        cause = (
            f"a class has no sample left, which changes the numbers of others: the order is now {listed(new)}"
        )
    return [
        f"{cause}. A model that was trained before no longer fits. Fix the order with weights.classes, "
        "old ones first, and --overwrite."
    ]
