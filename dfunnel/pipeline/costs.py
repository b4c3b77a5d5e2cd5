"""The passes that congealing expects, with rough costs. They shape the progress bar and the time left, and tell
how many workers a job can use."""

from dfunnel.dense import learn as dense
from dfunnel.runtime.progress import Cost, Forecast
from dfunnel.semantic.learn import STARTED, TURN_TRIALS
from dfunnel.settings import CongealSettings

# Seconds of one thread, for an image
READ = 0.5e-3  # of a small file
LEVELS = 0.4e-3, 0.5e-3, 0.8e-3  # in each level's first iteration, which describes it; a later one takes a third
SECOND_PASS = 0.5e-3
FUNNEL = 1.2e-3
DENSE = 1e-3  # in each pass of dense congealing; a new image takes as long as all of them
LOOK = 0.1  # through the network

LOOKS = 2.5  # that place an image
WRITING = 1.5  # times as long as reading it
DENSE_ITERATIONS = 5
TRIALS, BETWEEN = 2.0, 0.3  # seconds of the client: to choose a strategy, and to prepare a level or a dense stage


def congealing(settings: CongealSettings, images: int, learned: int, writes: bool) -> Forecast:
    """For `learned` of so many images. With `--features auto`, SIFT is taken to serve."""
    read = Cost("read", READ * learned, again=WRITING * writes)
    if settings.features == "dino":
        main = on_network(images, learned)
    else:
        main = Forecast(_on_fields(learned), images * (SECOND_PASS if learned == images else FUNNEL))
    fields = _densely(min(learned, dense.SAMPLE)) if settings.dense else []
    applying = main.applying + images * (READ * WRITING * writes + DENSE * len(fields))
    return Forecast([read, *main.learning, *fields], applying)


def on_network(images: int, learned: int) -> Forecast:
    surveyed = min(learned, STARTED)
    looks = {
        "survey": surveyed,
        "network pass 1": learned - surveyed,
        "turn trial": 4 * TURN_TRIALS,
        "network pass 2": learned,
        "network pass 3": 0.3 * learned,  # most images have not moved, and need none
        "second look": 0.1 * learned,
    }
    passes = [Cost(name, LOOK * number, BETWEEN) for name, number in looks.items()]
    return Forecast(passes, LOOK * LOOKS * (images - learned))


def _on_fields(images: int) -> list[Cost]:
    """A level usually settles in two iterations."""
    passes = []
    for level, work in enumerate(LEVELS, 1):
        passes.append(Cost(f"level {level} iteration 1", work * images, TRIALS if level == 1 else BETWEEN))
        passes.append(Cost(f"level {level} iteration 2", work * images / 3))
    return passes


def _densely(images: int) -> list[Cost]:
    passes = []
    for number in range(1, DENSE_ITERATIONS + 1):
        passes += [Cost(f"dense template {number}", DENSE * images, BETWEEN), Cost("dense iteration", DENSE * images)]
    return passes
