"""What the formats of a set have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dfunnel.images.collection import Collection
from dfunnel.images.naming import ALIGNED
from dfunnel.pipeline.aligned_output import headers_of, require_png
from dfunnel.pipeline.delivery import Writer, Written
from dfunnel.pipeline.resampler import Resampler
from dfunnel.pipeline.session import Session
from dfunnel.results import Alignments
from dfunnel.rows import Array
from dfunnel.runtime.batch import Batch
from dfunnel.sets.layers import Layer
from dfunnel.sets.samples import Samples
from dfunnel.store.output import Output


class SetWriter(ABC):
    """The part of a format that goes to the workers."""

    @abstractmethod
    def write(
        self, batch: Batch[Collection], alignments: Alignments, fields: Array | None, layers: Sequence[Layer]
    ) -> list[Written]:
        """A chunk of samples; one whose image cannot be read gets no companions. Returns what each layer wrote."""

    @abstractmethod
    def holds(self, batch: Batch[Collection], written: Sequence[Written]) -> bool:
        """As for a `Writer`."""


class Format(ABC):
    """Making one refuses what it cannot hold, and claims its files."""

    batch: Batch[Collection]  # of all the samples
    layers: dict[str, Layer]  # the images first
    fields: Array | None = None  # if the workers write those too
    image_names: Array | None = None  # if each image is a file

    @abstractmethod
    def __init__(self, session: Session, samples: Samples, resamplers: Mapping[str, Resampler]) -> None: ...

    @abstractmethod
    def writer(self, output: Output, resamplers: Mapping[str, Resampler]) -> SetWriter: ...

    @abstractmethod
    def publish(self, output: Output, results: Alignments, present: Mapping[str, Array]) -> dict[str, Array]:
        """`present` says which samples each layer has. Returns columns for the table, that lead to the pixels."""


@dataclass(frozen=True)
class LayerWriters(SetWriter):
    """Each layer goes to a folder or an array of its own."""

    writers: Sequence[Writer[Alignments]]

    def write(
        self, batch: Batch[Collection], alignments: Alignments, fields: Array | None, layers: Sequence[Layer]
    ) -> list[Written]:
        written = [self.writers[0].write(batch, layers[0].names, alignments)]
        for writer, layer in zip(self.writers[1:], layers[1:], strict=True):
            paired = alignments.with_faults(written[0].faults + layer.faults)
            written.append(writer.write(replace(batch, items=layer.images), layer.names, paired))
        return written

    def holds(self, batch: Batch[Collection], written: Sequence[Written]) -> bool:
        return all(writer.holds(batch, each) for writer, each in zip(self.writers, written, strict=True))


def as_files(session: Session, samples: Samples, resamplers: Mapping[str, Resampler]) -> dict[str, Layer]:
    """The layers, with their files' names."""
    layers = dict[str, Layer]()
    for name, layer in samples.layers.items():
        if (format := resamplers[name].format) == "png":
            present = session.engine.batch(layer.images[layer.present])
            require_png(present.items, headers_of(session, present, name), "--image-format")
        layers[name] = layer.named(format, session.output.is_caseless, layers.get(ALIGNED))
    return layers
