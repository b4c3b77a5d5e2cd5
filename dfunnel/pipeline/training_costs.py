"""The passes that `ftsm train` expects, with rough costs. They only shape the progress bar and the time left."""

from dfunnel.ftsm import locator
from dfunnel.ftsm.samples import STAGES
from dfunnel.ftsm.training import FULL, QUICK, Effort
from dfunnel.ftsm.validation import FOLDS
from dfunnel.pipeline.costs import FUNNEL, LOOK, LOOKS, READ, congealing
from dfunnel.pipeline.lessons import FIRST
from dfunnel.runtime.progress import Cost, Forecast
from dfunnel.settings import CongealSettings

# Seconds of one thread
DESCRIBE = 0.4, 7e-5  # for a stage; and for each of its samples
EXPERT = 0.02, 1.6e-6  # for a landmark; and for each of its samples
TRIAL = 6e-4
# Seconds of the client
REGRESSION = 0.2, 0.015  # for a stage; and for each of its landmarks
FOLD = 1.0  # for a model's other parts

FEWEST = 22  # landmarks that a stage costs, roughly: few get points of context


def training(examples: int, unmarked: int, landmarks: int, features: str) -> Forecast:
    """With `--features auto`, SIFT is taken to serve."""
    images, is_dino = examples + unmarked, features == "dino"
    passes = [Cost("survey", READ * examples, again=0)]
    if unmarked:
        passes += congealing(CongealSettings(features=features, dense=True), images, images, False).learning
    passes += [Cost("read", READ * images, FOLD, again=0), *[_looking(examples, images)] * is_dino]

    lessons = [(f"fold {number} ", QUICK, examples - examples // FOLDS) for number in range(1, FOLDS + 1)]
    for name, _, marked in [*lessons, ("", FULL, examples)] if unmarked and not is_dino else ():
        passes += _matcher(f"{name}first ", FIRST, marked, landmarks)
    for name, effort, marked in [*lessons, ("", FULL, examples)]:
        passes += _matcher(name, effort, marked + unmarked, landmarks)
        passes += [Cost(f"{name}trials", TRIAL * effort.trials, FOLD)] * (not is_dino)
        passes += [_validation(examples, is_dino)] * bool(name)
    return Forecast(passes)


def trying_network(examples: int, images: int) -> Forecast:
    """When SIFT does not serve. Each fold has its matcher already."""
    return Forecast([_looking(examples, images), *[_validation(examples, True)] * FOLDS])


def _matcher(name: str, effort: Effort, images: int, landmarks: int) -> list[Cost]:
    landmarks = max(landmarks, FEWEST)
    samples, passes = effort.samples_for(images), []
    describing, learning = _linear(DESCRIBE, samples), landmarks * _linear(EXPERT, samples)
    for stage in range(1, STAGES + 1):
        passes.append(Cost(f"{name}stage {stage} descriptors", describing, _linear(REGRESSION, landmarks)))
        passes.append(Cost(f"{name}stage {stage} experts", learning))
    return passes


def _looking(examples: int, images: int) -> Cost:
    return Cost("network", LOOK * min(images, locator.EXAMPLES) * (1 + locator.looks_each(examples)))


def _validation(examples: int, is_dino: bool) -> Cost:
    return Cost("validation", (LOOK * LOOKS if is_dino else FUNNEL) * examples / FOLDS, FOLD)


def _linear(cost: tuple[float, float], number: int) -> float:
    return cost[0] + cost[1] * number
