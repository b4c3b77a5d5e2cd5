"""A job's summary in sentences, for the terminal and for the report's banner."""

from collections.abc import Iterator

from dfunnel.results import MAX_ERROR, OK, POOR, UNREADABLE, Choice, Summary, tally
from dfunnel.text import count

_MEASURES = {
    "noise": "Noise was smoothed away for the search; the aligned images keep their own pixels.",
    "overlay": "The search ignored a border or mark that every image has in the same place.",
    "scene": "The camera is fixed, so the object that moves in front of its scene was aligned. "
    "--window none aligns the scene itself.",
    "region": "The object lies away from the centre, and was aligned there.",
    "rotation": "Every angle was tried, since that aligned a sample better. --rotation sets a limit.",
}
_CHOICES: dict[str, str] = {
    Choice.SIFT_SERVES: "Features: sift, which serves for these images and is the faster.",
    Choice.SIFT_FAILED: "Features: dino, the network, since sift did not align these images.",
    Choice.SIFT_WORSE: "Features: dino, the network, since sift left many more images poor.",
    Choice.DINO_NO_BETTER: "Features: sift, since dino, the network, did no better on a sample.",
    Choice.NO_WEIGHTS: "Features: sift. The network could not be tried; once it can, run again with --overwrite.",
}
_FTSM_CHOICES: dict[str, str] = _CHOICES | {
    Choice.SIFT_WORSE: "Features: dino, the network, since sift placed the points worse.",
    Choice.DINO_NO_BETTER: "Features: sift, since dino, the network, placed the points little better or worse.",
}


def sentences(summary: Summary) -> list[str]:
    if not summary.counts:
        return summary.notes
    if summary.landmarks:
        return [*_of_training(summary), *summary.notes]
    return [*_of_images(summary), *_of_alignment(summary), *summary.notes]


def _of_images(summary: Summary) -> list[str]:
    verdict = "" if summary.aligned is None else "Aligned. " if summary.is_aligned else "Not aligned. "
    lines = [
        f"{verdict}{tally(summary.counts)}.",
        *(f"Unreadable: {name}: {reason}." for name, reason in summary.faults),
    ]
    if others := summary.counts[UNREADABLE] - len(summary.faults):
        lines.append(f"The table gives the reasons for the other {others:,}.")
    return lines


def _of_training(summary: Summary) -> Iterator[str]:
    helpers = f" and {count(summary.unmarked, 'unmarked image')}" * bool(summary.unmarked)
    yield f"Learned {count(summary.landmarks, 'landmark')} from {count(summary.counts[OK], 'example')}{helpers}."
    if summary.error is not None:
        yield f"On examples that it had not seen, a point was off by {summary.error:.2f} % of the object's size."
    elif summary.features:
        yield "Its error is unknown: measuring that takes two examples that are not copies."
    if (slope := summary.shape_slope) is not None and slope < 0.5:
        yield f"The fits follow little of how the marked shapes vary: their slope on those is {slope:.2f}."
    if (summary.error or 0) >= 100 * MAX_ERROR:
        yield "That is too far to be of use. Check that the landmarks belong to these images, or mark more."
    yield from (f"Suspect: {name}: {reason}." for name, reason in summary.suspicions)
    if others := summary.suspects - len(summary.suspicions):
        yield f"validation.csv names {count(others, 'more suspect')}."
    if summary.choice:
        yield _FTSM_CHOICES[summary.choice]
    if summary.measures:
        yield "The camera is fixed, so fits start from what moves in front of its scene."
    lost = count(summary.counts[UNREADABLE], "example")
    yield from (
        f"Left out {lost} that cannot be used, such as {name}: {reason}." for name, reason in summary.faults[:1]
    )


def _of_alignment(summary: Summary) -> Iterator[str]:
    if summary.aligned is False:
        yield (
            (
                "Independent halves of the collection found no common structure to agree on, so every image is poor. "
                "Images must show one kind of object, seen from much the same side."
            )
            if not summary.advice
            else "As it was run, too many images are misaligned to tell which, so every image is poor."
        )
    elif summary.aligned and summary.counts[OK] < summary.counts[POOR]:
        yield "Most images are poor. They may show another object than was learned, or be framed otherwise."
    if summary.choice:
        yield _CHOICES[summary.choice]
    for option in summary.advice:
        yield f"A trial on a sample aligned it better with another option: run again with {option}."
    yield from (_MEASURES[name] for name in summary.measures if summary.aligned)
    if summary.views:
        sizes = ", ".join(f"{size:,}" for size in summary.views)
        yield f"Found {len(summary.views)} of the {summary.views_wanted} views asked for, with {sizes} images."
    if summary.scales:
        low, high = summary.scales
        scales = f"{low:.2f} to {high:.2f} times"
        yield f"Images were rescaled, nine in ten by {scales}; --transform rigid keeps their sizes."
