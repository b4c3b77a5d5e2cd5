"""A set as a folder of files for each layer."""

from collections.abc import Mapping

import numpy as np

from dfunnel.images.naming import ALIGNED
from dfunnel.pipeline.resampler import Resampler
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.writers import AlignedFileWriter
from dfunnel.results import Alignments
from dfunnel.rows import Array, objects
from dfunnel.sets.formats import Format, LayerWriters, SetWriter, as_files
from dfunnel.sets.samples import Samples
from dfunnel.store.output import Output
from dfunnel.text import unicode_name


class Folders(Format):
    def __init__(self, session: Session, samples: Samples, resamplers: Mapping[str, Resampler]) -> None:
        self.batch, self.layers = session.engine.batch(samples.images), as_files(session, samples, resamplers)
        self.image_names = self.layers[ALIGNED].names
        self._paths = {name: f"{name}/" + layer.names for name, layer in self.layers.items()}
        for name, layer in self.layers.items():
            session.output.claim_missing(self._paths[name][layer.present])

    def writer(self, output: Output, resamplers: Mapping[str, Resampler]) -> SetWriter:
        return LayerWriters([AlignedFileWriter(output.staging / name, each) for name, each in resamplers.items()])

    def publish(self, output: Output, results: Alignments, present: Mapping[str, Array]) -> dict[str, Array]:
        columns = {}
        for name, paths in self._paths.items():
            output.expect(paths[present[name]])
            columns[f"{name}_file"] = objects([*map(unicode_name, np.where(present[name], paths, ""))])
        return columns
