"""A job's summary in sentences, for the terminal and for the report's banner."""

from collections.abc import Iterator

from dfunnel.results import OK, POOR, UNREADABLE, Summary, tally
from dfunnel.text import count

_CAUSES = {"--mirror": "be mirror images of the others", "--rotation 180": "lie at other angles than the rest"}


def sentences(summary: Summary) -> list[str]:
    if not summary.counts:
        return summary.notes
    return [*(_of_training if summary.landmarks else _of_images)(summary), *_of_alignment(summary), *summary.notes]


def _of_images(summary: Summary) -> list[str]:
    lines = [f"{tally(summary.counts)}.", *(f"Unreadable: {name}: {reason}." for name, reason in summary.faults)]
    if others := summary.counts[UNREADABLE] - len(summary.faults):
        lines.append(f"The table gives the reasons for the other {others:,}.")
    return lines


def _of_training(summary: Summary) -> list[str]:
    lost = count(summary.counts[UNREADABLE], "example")
    return [
        f"Learned {count(summary.landmarks, 'landmark')} from {count(summary.counts[OK], 'example')}.",
        *(f"Left out {lost} that cannot be read, such as {name}: {reason}." for name, reason in summary.faults[:1]),
    ]


def _of_alignment(summary: Summary) -> Iterator[str]:
    if summary.aligned is False:
        yield (
            "Not aligned: no common structure was found. Images must show one kind of object, roughly framed; "
            "if they do, try --rotation 180, --views or --boxes."
        )
    elif summary.aligned and summary.counts[OK] < summary.counts[POOR]:
        yield "Most images are poor. They may show another object than the funnel's, or be framed otherwise."
    for option in summary.advice:
        yield f"Many images seem to {_CAUSES[option]}, and are not aligned with them: run again with {option}."
    if summary.views:
        sizes = ", ".join(f"{size:,}" for size in summary.views)
        yield f"Found {len(summary.views)} of the {summary.views_wanted} views asked for, with {sizes} images."
    if summary.scales:
        low, high = summary.scales
        scales = f"{low:.2f} to {high:.2f} times"
        yield f"Images were rescaled, nine in ten by {scales}; --transform rigid keeps their sizes."
