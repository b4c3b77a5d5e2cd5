"""Transform families: which way an image may move, how far, and what it means for a set of them to have drifted."""

from dataclasses import dataclass

import numpy as np

from dfunnel.geometry.matrices import MIRROR, angle_of, is_mirrored, scale_of, similarity
from dfunnel.rows import Array
from dfunnel.settings import CongealSettings

# Each generator is the top two rows of a small transform minus the identity.
_SHIFTS = [[0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]]
_TURN, _ZOOM = [0, -1, 0, 1, 0, 0], [1, 0, 0, 0, 1, 0]
_SHEARS = [[1, 0, 0, 0, -1, 0], [0, 1, 0, 1, 0, 0]]
MAX_ZOOM = 2.0  # an image that must be enlarged or shrunk by more than this was not roughly framed, but lost
MAX_STRETCH = 2.0  # likewise, of one axis against the other
UPRIGHT = 0.5  # length of the mean direction above which a collection has a way up
USUAL_LIMIT = 60.0  # degrees that a roughly upright image may end up turned by
ROUGHLY_UPRIGHT = 30.0  # degrees that Newton steps reach: beyond this, every angle is searched from the start


@dataclass(frozen=True)
class Family:
    name: str
    rotation: float  # degrees either way
    wide: bool  # whether every angle up to that must be tried
    mirror: bool

    @classmethod
    def of(cls, settings: CongealSettings) -> Family:
        limit = USUAL_LIMIT if settings.rotation is None else settings.rotation
        return cls(settings.family, limit, (settings.rotation or 0) > ROUGHLY_UPRIGHT, settings.mirror)

    @property
    def rescales(self) -> bool:
        return self.name in ("similarity", "affine")

    @property
    def turns(self) -> bool:
        return self.name != "translation" and self.rotation > 0

    @property
    def generators(self) -> Array:
        """(parameters, 6)."""
        return np.array(_SHIFTS + [_TURN] * self.turns + [_ZOOM] * self.rescales + _SHEARS * (self.name == "affine"))

    def confine(self, transforms: Array, centre: Array, half: Array) -> Array:
        """The nearest transforms within the limits on angle and scale that keep the point `centre` in the image."""
        angle, scale, limit = (
            angle_of(unmirrored(transforms)),
            scale_of(transforms),
            np.radians(self.rotation * self.turns),
        )
        zoom = MAX_ZOOM if self.rescales else 1
        confined = transforms @ similarity(0, 0, angle.clip(-limit, limit) - angle, scale.clip(1 / zoom, zoom) / scale)
        stretched = (transforms[:, :2, :2] ** 2).sum(axis=(1, 2)) / scale**2 > MAX_STRETCH + 1 / MAX_STRETCH
        confined[stretched] = np.where(is_mirrored(transforms[stretched])[:, None, None], MIRROR, np.eye(3))
        place = (transforms[:, :2, :2] * centre).sum(axis=2) + transforms[:, :2, 2]
        confined[:, :2, 2] = place.clip(-half, half) - (confined[:, :2, :2] * centre).sum(axis=2)
        return confined


def unmirrored(transforms: Array) -> Array:
    """The transforms that do the same to images which have first been mirrored back."""
    return np.where(is_mirrored(transforms)[..., None, None], MIRROR @ transforms, transforms)


def mean_direction(transforms: Array) -> complex:
    return complex(np.exp(1j * angle_of(unmirrored(transforms))).mean())


def recentring(transforms: Array) -> Array:
    """The transform C for which `transforms @ C` neither shift, turn, stretch nor resize the images on average."""
    plain = unmirrored(transforms)
    stretch = (similarity(angle=-angle_of(plain)) @ plain)[:, :2, :2].mean(axis=0)
    stretch *= np.exp(np.log(scale_of(plain)).mean()) / scale_of(stretch)
    direction = mean_direction(transforms)
    undo = np.eye(3)
    undo[:2, :2] = np.linalg.inv(stretch)
    undo[:2, 2] = np.linalg.inv(plain)[:, :2, 2].mean(axis=0)
    return undo @ similarity(angle=-np.angle(direction) if abs(direction) > UPRIGHT else 0)
