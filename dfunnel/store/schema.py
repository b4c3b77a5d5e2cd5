"""What a saved funnel and a saved landmark model hold, and how each earlier format version becomes this one.

Either is a *tree* of JSON values and arrays, in which every object has a "type", and a table of the constants that
give its numbers their meaning. To change any of this after a release, raise VERSION and add a migration.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfunnel.congeal import background, field, noise, quality, region, search, window
from dfunnel.congeal.coarse_search import CoarseSearch
from dfunnel.congeal.family import Family
from dfunnel.congeal.funnel import PEAK_SHIFT, Funnel, FunnelLevel, View
from dfunnel.congeal.level import Level
from dfunnel.congeal.preparation import Preparation
from dfunnel.dense import levels, stage
from dfunnel.dense.funnel import DenseFunnel
from dfunnel.dense.modes import Modes
from dfunnel.dense.prior import Prior
from dfunnel.dense.shapes import ShapeModel
from dfunnel.dense.template import DenseTemplate
from dfunnel.features import codebook, dino, histograms, intensity, sift
from dfunnel.ftsm import confidence, fit, heatmaps, learned, locator, measure, morphing, pose, shapes, texture
from dfunnel.ftsm.errors import ErrorModel
from dfunnel.ftsm.experts import Experts
from dfunnel.ftsm.initialiser import Initialiser
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.geometry import frame
from dfunnel.semantic import basis, cells, finder, glimpse, matching, template
from dfunnel.semantic.funnel import AnyFunnel, TemplateFunnel, TemplateView
from dfunnel.settings import CongealSettings, Framing, FtsmSettings
from dfunnel.store.nodes import Either, Many, Maybe, Node, Numbers, Object, Value

VERSION = 2
type Tree = dict[str, Any]

INT, FLOAT, BOOL, TEXT = Value(int), Value(float), Value(bool), Value(str)
SIZE = Many(INT)  # width, height
MATRIX = Numbers("float64", "3, 3")

# Both kinds

FRAME = Object("frame", frame.Frame, size=SIZE, rescales=BOOL)
GRID = Object("grid", frame.Grid, to_frame=MATRIX, size=SIZE)
LEVEL = Object(
    "level",
    Level,
    frame=FRAME,
    family=Object("family", Family, name=TEXT, rotation=FLOAT, wide=BOOL, mirror=BOOL),
    grid=GRID,
    window=Object(
        "window", window.Window, centre=Numbers("float64", "2"), covariance=Numbers("float64", "2, 2"), flat=BOOL
    ),
    features=Either(
        Object("sift", sift.Sift, centres=Numbers("float32", "clusters, 32")),
        Object("intensity", intensity.Intensity),
    ),
    damping=FLOAT,
)
FUNNEL_LEVEL = Object(
    "funnel level",
    FunnelLevel,
    level=LEVEL,
    fields=Numbers("uint16", "iterations, rows, columns, clusters"),
    recentring=MATRIX,
)
COARSE_SEARCH = Object("coarse search", CoarseSearch, level=LEVEL, field=Numbers("uint16", "rows, columns, clusters"))
SCENE = Object("scene", background.Scene, pixels=Numbers("uint8", "height, width"), side=FLOAT, contrast=FLOAT)
SHARED_CONSTANTS = {
    "frame.span": frame.SPAN,
    "histograms.orientations": histograms.ORIENTATIONS,
    "histograms.stride": histograms.STRIDE,
    "sift.floor": sift.FLOOR,
    "codebook.sharpness": codebook.SHARPNESS,
    "field.one": field.ONE,
    "window.cut": window.CUT,
    "search.softening": search.SOFTENING,
    "search.stiffness": search.STIFFNESS,
}

# A funnel

PICTURE = Numbers("float32", "height, width")
BACKGROUND = Maybe(
    Either(
        Object("overlay", background.Overlay, gain=PICTURE, offset=PICTURE, place=Maybe(Numbers("float64", "4"))),
        SCENE,
    )
)
SETTINGS = Object(
    "congeal settings",
    CongealSettings,
    family=TEXT,
    clusters=INT,
    window=TEXT,
    features=TEXT,
    rotation=Maybe(FLOAT),
    mirror=BOOL,
    views=INT,
    seed=INT,
    dense=BOOL,
)
FRAMING = Object("framing", Framing, size=Maybe(SIZE), crop=BOOL, fill=TEXT, interpolation=TEXT)
FIELDS = Numbers("float64", "components, coefficients")
DENSE_STAGE = Object(
    "dense stage",
    stage.Stage,
    sampler=Object(
        "sampler",
        stage.Sampler,
        level=Either(
            Object("gradients", levels.Gradients, finest=GRID, coarseness=INT),
            Object("tokens", levels.Tokens, grid=GRID, channels=INT),
        ),
        modes=Object("modes", Modes, half=Numbers("float64", "2"), size=SIZE),
    ),
    template=Object(
        "dense template",
        DenseTemplate,
        features=Numbers("float16", "channels, rows, columns"),
        precision=Numbers("float32", "rows, columns"),
    ),
    prior=Object("prior", Prior, variances=Numbers("float64", "coefficients"), components=FIELDS),
    steps=INT,
    recentring=Numbers("float32", "coefficients"),
)
SHAPE_MODEL = Object(
    "shape model", ShapeModel, components=FIELDS, projector=FIELDS, spreads=Numbers("float64", "components")
)
DENSE = Many(Object("dense funnel", DenseFunnel, stages=Many(DENSE_STAGE), shape=SHAPE_MODEL))
FIELD_FUNNEL = Object(
    "funnel",
    Funnel,
    settings=SETTINGS,
    framing=FRAMING,
    images=INT,
    preparation=Object(
        "preparation",
        Preparation,
        denoise=BOOL,
        background=BACKGROUND,
        region=Maybe(Object("region", region.Region, corner=Numbers("float64", "2"), whole=SIZE)),
    ),
    frame=FRAME,
    initialisation=Many(COARSE_SEARCH),
    views=Many(
        Object(
            "view",
            View,
            levels=Many(FUNNEL_LEVEL),
            coarse_search=COARSE_SEARCH,
            statistics=Object(
                "quality statistics",
                quality.QualityStatistics,
                median=FLOAT,
                aligned=BOOL,
                threshold=FLOAT,
                sure=FLOAT,
                min_peak=FLOAT,
                doubtful=FLOAT,
                middle=Numbers("float64", "4"),
                spread=Numbers("float64", "4"),
            ),
        )
    ),
    dense=DENSE,
)
TEMPLATE = Object(
    "template",
    template.Template,
    features=Numbers("float32", "rows, columns, features"),
    window=Numbers("float32", "rows, columns"),
)
DESCRIBER = Object(
    "describer",
    glimpse.Describer,
    weights=TEXT,
    basis=Object(
        "basis",
        basis.Basis,
        mean=Numbers("float32", "channels"),
        axes=Numbers("float32", "channels, features"),
        objectness=Numbers("float32", "terms"),
    ),
    background=BACKGROUND,
    window=Maybe(Numbers("float64", "4")),
    turns=INT,
)
TEMPLATE_FUNNEL = Object(
    "template funnel",
    TemplateFunnel,
    settings=SETTINGS,
    framing=FRAMING,
    images=INT,
    finder=Maybe(Object("finder", finder.Finder, describer=DESCRIBER, template=TEMPLATE)),
    describer=DESCRIBER,
    frame=FRAME,
    views=Many(
        Object(
            "template view",
            TemplateView,
            templates=Many(TEMPLATE),
            to_cells=MATRIX,
            aligned=BOOL,
            threshold=FLOAT,
            doubtful=FLOAT,
        )
    ),
    dense=DENSE,
)
FUNNEL_CONSTANTS = SHARED_CONSTANTS | {
    "intensity.blur": intensity.BLUR,
    "funnel.peak_shift": PEAK_SHIFT,
    "noise.noise_left": noise.NOISE_LEFT,
    "background.faint": background.FAINT,
    "region.side": region.SIDE,
    "quality.penalty": quality.PENALTY,
    "dino.early": dino.EARLY,
    "cells.cells": cells.CELLS,
    "basis.length": basis.LENGTH,
    "template.faint": template.FAINT,
    "matching.temperature": matching.TEMPERATURE,
    "matching.smoothing": matching.SMOOTHING,
    "levels.floor": levels.FLOOR,
    "levels.surround": levels.SURROUND,
    "levels.gradients.redundancy": levels.Gradients.redundancy,
    "levels.tokens.redundancy": levels.Tokens.redundancy,
    "stage.mismatch": stage.MISMATCH,
}

# A landmark model

PROTOTYPE = Numbers("complex128", "landmarks")
CASCADE_STAGE = Object(
    "cascade stage",
    learned.CascadeStage,
    resolution=FLOAT,
    experts=Object(
        "experts", Experts, weights=Numbers("float32", "points, 128, units"), biases=Numbers("float32", "points, units")
    ),
    weights=Numbers("float32", "inputs, coordinates"),
    bias=Numbers("float32", "coordinates"),
)
INITIALISER = Object(
    "initialiser",
    Initialiser,
    prototype=PROTOTYPE,
    usual=Numbers("float64", "3"),
    levels=Many(FUNNEL_LEVEL),
    coarse_search=COARSE_SEARCH,
    scene=Maybe(SCENE),
)
HEATMAPS = Object(
    "heatmaps", heatmaps.Heatmaps, weights=Numbers("float32", "channels, maps"), bias=Numbers("float32", "maps")
)
LOCATOR = Object(
    "locator",
    locator.Locator,
    viewer=Object("viewer", locator.Viewer, weights=TEXT, prototype=PROTOTYPE, mirrors=BOOL, scene=Maybe(SCENE)),
    ways=Numbers("int64", "ways"),
    whole=HEATMAPS,
    sizes=Numbers("float64", "2"),
    close=HEATMAPS,
    typical=FLOAT,
    covariance=Numbers("float64", "coordinates, coordinates"),
)
MODEL_TREE = Object(
    "landmark model",
    LandmarkModel,
    settings=Object("ftsm settings", FtsmSettings, matcher=TEXT, ks=FLOAT, kt=FLOAT, seed=INT),
    names=Many(TEXT),
    examples=INT,
    pose=Object(
        "pose model",
        pose.PoseModel,
        prototype=PROTOTYPE,
        segments=Numbers("int64", "segments, 2"),
        components=Numbers("complex128", "components, landmarks"),
        spreads=Numbers("float64", "components"),
    ),
    texture=Object(
        "texture model",
        texture.TextureModel,
        mask=Numbers("bool", "height, width"),
        mean=Numbers("float32", "pixels"),
        components=Numbers("float64", "components, pixels"),
        spreads=Numbers("float64", "components"),
    ),
    initialiser=Either(INITIALISER, LOCATOR),
    learned=Object("learned matcher", learned.LearnedMatcher, prototype=PROTOTYPE, stages=Many(CASCADE_STAGE)),
    confidence=Maybe(
        Object(
            "confidence model",
            confidence.ConfidenceModel,
            weights=Numbers("float32", "inputs"),
            bias=FLOAT,
            doubts=Numbers("float32", "inputs, landmarks"),
        )
    ),
    typical_feat=FLOAT,
    typical_text=FLOAT,
    errors=Maybe(
        Object("error model", ErrorModel, levels=Numbers("float64", "landmarks"), slopes=Numbers("float64", "signs"))
    ),
    checksums=Numbers("int64", "images"),
)
MODEL_CONSTANTS = SHARED_CONSTANTS | {
    "shapes.few": shapes.FEW,
    "morphing.softness": morphing.SOFTNESS,
    "pose.resolution": pose.RESOLUTION,
    "pose.margin": pose.MARGIN,
    "pose.step": pose.STEP,
    "pose.tilt_degrees": round(float(np.degrees(pose.TILT)), 6),
    "texture.contrast": texture.CONTRAST,
    "measure.edge_threshold": measure.EDGE_THRESHOLD,
    "measure.reach": measure.REACH,
    "learned.floor": learned.FLOOR,
    "learned.shape_weight": learned.SHAPE_WEIGHT,
    "confidence.stage": confidence.STAGE,
    "fit.min_quality": fit.MIN_QUALITY,
    "background.faint": background.FAINT,
    "dino.early": dino.EARLY,
    "cells.cells": cells.CELLS,
    "locator.margin": locator.MARGIN,
}


# From version 1, which had other names and no types or constants, and laid fields out in blocks of 32 clusters


def _funnel_from_1(old: Tree) -> Tree:
    settings, funnel = dict(old["settings"]), old["funnel"]
    views = [
        _typed("view", _levels_from_1(view), statistics=_statistics_from_1(view["norms"])) for view in funnel["views"]
    ]
    return _typed(
        "funnel",
        {"images": old["images"], "views": views, "dense": []},
        settings=_typed("congeal settings", settings, family=settings["transform"], dense=False),
        framing=_typed("framing", old["framing"], interpolation="linear"),
        preparation=_typed("preparation", {"denoise": False, "background": None, "region": None}),
        frame=_typed("frame", funnel["frame"]),
        initialisation=[_coarse_search_from_1(each) for each in funnel["entrance"]],
        constants=FUNNEL_CONSTANTS | _SHARED_CONSTANTS_1 | {"intensity.blur": 4, "quality.penalty": 0.2},
    )


def _model_from_1(old: Tree) -> Tree:
    stages = [
        _typed("cascade stage", each, experts=_typed("experts", each["experts"])) for each in old["learned"]["stages"]
    ]
    return _typed(
        "landmark model",
        old,
        settings=_typed("ftsm settings", old["settings"]),
        pose=_typed("pose model", old["pose"]),
        texture=_typed("texture model", old["texture"]),
        initialiser=_typed("initialiser", old["finder"] | _levels_from_1(old["finder"]), scene=None),
        learned=_typed("learned matcher", old["learned"], stages=stages),
        confidence=_typed(
            "confidence model", old["judge"], doubts=np.zeros((len(old["judge"]["weights"]), len(old["names"])))
        ),
        typical_feat=old["typical"]["feat"],
        typical_text=old["typical"]["text"],
        errors=None,
        checksums=np.empty(0),
        constants=MODEL_CONSTANTS | _SHARED_CONSTANTS_1 | _MODEL_CONSTANTS_1,
    )


def _statistics_from_1(old: Tree) -> Tree:
    threshold = 0.25 * old["median"]
    return _typed(
        "quality statistics", old, aligned=old["has_structure"], threshold=threshold, sure=threshold, min_peak=0
    )


def _levels_from_1(old: Tree) -> Tree:
    stages = [_typed("funnel level", each | _level_from_1(each, "fields")) for each in old["stages"]]
    return {"levels": stages, "coarse_search": _coarse_search_from_1(old["gate"])}


def _coarse_search_from_1(old: Tree) -> Tree:
    return _typed("coarse search", _level_from_1(old, "field"))


def _level_from_1(old: Tree, field_name: str) -> Tree:
    """An object's level, and its field or fields."""
    centres = old["level"]["codebook"]["centres"]
    features = _typed("intensity", {}) if centres is None else _typed("sift", {"centres": centres})
    parts = {name: _typed(name, old["level"][name]) for name in ("frame", "family", "grid", "window")}
    unblocked = np.concatenate(np.moveaxis(old[field_name], -4, 0), axis=-1)
    clusters = 2 if centres is None else len(centres)
    return {"level": _typed("level", parts, features=features, damping=1), field_name: unblocked[..., :clusters]}


def _typed(tag: str, old: Tree, **new: Any) -> Tree:
    return old | new | {"type": tag}


_SHARED_CONSTANTS_1 = {
    "frame.span": 250,
    "histograms.orientations": 8,
    "histograms.stride": 2,
    "sift.floor": 0.15,
    "codebook.sharpness": 12,
    "field.one": 65535,
    "window.cut": 2.3,
    "search.softening": 0.007,
    "search.stiffness": 0.16,
}
_MODEL_CONSTANTS_1 = {
    "shapes.few": 10,
    "morphing.softness": 0.01,
    "pose.resolution": 56,
    "pose.margin": 0.12,
    "pose.step": 4,
    "pose.tilt_degrees": 15,
    "texture.contrast": 45,
    "measure.edge_threshold": 70,
    "measure.reach": 5,
    "learned.floor": 0.15,
    "learned.shape_weight": 3,
    "confidence.stage": 1,
    "fit.min_quality": 0.59,
}


@dataclass(frozen=True)
class Kind[T]:
    name: str  # as stored
    noun: str
    command: str  # the one that uses it
    root: Node
    constants: dict[str, float]
    migrations: dict[int, Callable[[Tree], Tree]]  # from each earlier version to the next

    def encode(self, model: T) -> Tree:
        return dict(self.root.encode(model)) | {"constants": self.constants}

    def decode(self, tree: Tree, version: int) -> T:
        """Raises KeyError, TypeError or ValueError for a tree that does not follow the schema."""
        for earlier in range(version, VERSION):
            tree = self.migrations[earlier](tree)
        for name, value in self.constants.items():
            if tree["constants"][name] != value:
                raise ValueError(f"it was made with {name} = {tree['constants'][name]}, but this dfunnel has {value}")
        model: T = self.root.decode(tree)
        return model


FUNNEL_TREE = Either(FIELD_FUNNEL, TEMPLATE_FUNNEL)
FUNNEL: Kind[AnyFunnel] = Kind("funnel", "funnel", "dfunnel funnel", FUNNEL_TREE, FUNNEL_CONSTANTS, {1: _funnel_from_1})
LANDMARK_MODEL: Kind[LandmarkModel] = Kind(
    "ftsm", "landmark model", "dfunnel ftsm fit", MODEL_TREE, MODEL_CONSTANTS, {1: _model_from_1}
)
KINDS: dict[str, Kind[Any]] = {FUNNEL.name: FUNNEL, LANDMARK_MODEL.name: LANDMARK_MODEL}
