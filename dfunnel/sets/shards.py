"""A set as WebDataset shards: plain tar files, in which a sample's members lie together and share a name."""

import heapq
import json
import math
import posixpath
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter

from dfunnel.files.location import Location
from dfunnel.images.collection import Collection
from dfunnel.pipeline.delivery import Written
from dfunnel.pipeline.resampler import Resampler, from_own_pixels
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.writers import Data, checksum_of, rendered
from dfunnel.results import Alignments
from dfunnel.rows import Array, objects
from dfunnel.runtime.batch import Batch, power_of_two_within
from dfunnel.sets.fields import as_documents, sample_fields
from dfunnel.sets.formats import Format, SetWriter, as_files
from dfunnel.sets.layers import Layer
from dfunnel.sets.samples import Samples
from dfunnel.store.output import Output

SHARDS = 8  # at least, so that each of a loader's workers has one
MOST_SAMPLES = 2048  # in a shard, which is one task's work
MOST_PIXELS = 500e6  # likewise: some hundred megabytes


class Shards(Format):
    def __init__(self, session: Session, samples: Samples, resamplers: Mapping[str, Resampler]) -> None:
        """A shard's size does not depend on the workers."""
        most = min(len(samples.images) / SHARDS, MOST_SAMPLES, MOST_PIXELS / math.prod(samples.size))
        self.batch = session.engine.batch(samples.images, power_of_two_within(most))
        self.layers = as_files(session, samples, resamplers)
        self.fields = sample_fields(samples.images, samples.alignments, samples.annotations, samples.mirror)
        self._names = [*map(shard_name, range(len(self.batch.chunks())))]
        session.output.claim_missing(self._names)

    def writer(self, output: Output, resamplers: Mapping[str, Resampler]) -> SetWriter:
        return ShardWriter(output.staging, resamplers)

    def publish(self, output: Output, results: Alignments, present: Mapping[str, Array]) -> dict[str, Array]:
        output.expect(self._names)
        return {"key": objects([*map(sample_key, range(len(results)))])}


def shard_name(index: int) -> str:
    return f"shard-{index:06}.tar"


def sample_key(row: int) -> str:
    """Files' own names will not do, since a key ends at the first dot."""
    return f"{row:09}"


@dataclass(frozen=True)
class ShardWriter(SetWriter):
    """A shard to a chunk."""

    folder: Location
    resamplers: Mapping[str, Resampler]  # by the layers' names

    def write(
        self, batch: Batch[Collection], alignments: Alignments, fields: Array | None, layers: Sequence[Layer]
    ) -> list[Written]:
        assert fields is not None
        written = [Written.nothing(layer.names, alignments) for layer in layers]
        moments = [resampler.moments(batch) for resampler in self.resamplers.values()]
        documents = as_documents(fields)

        def members(at: int, name: str) -> Iterator[tuple[int, int, str, Data]]:
            layer, render = layers[at], partial(self.resamplers[name].encoded, moments[at])
            for row, (data,) in rendered(render, layer.images, alignments, written[at]):
                yield row, at, f".{name}" * bool(at) + posixpath.splitext(layer.names[row])[1].lower(), data

        streams = heapq.merge(*(members(at, name) for at, name in enumerate(self.resamplers)))
        with (self.folder / shard_name(batch.index)).writing() as file:
            for row, group in groupby(streams, itemgetter(0)):
                sample = {ending: data for _, _, ending, data in group}
                if written[0].faults[row]:
                    continue
                if (written[0].sizes[row] != alignments.sizes[row]).any():
                    own = from_own_pixels(alignments[row : row + 1], written[0].sizes[row : row + 1])
                    documents[row]["matrix"] = own.matrices[0].tolist()
                for ending, data in (sample | {".json": json.dumps(documents[row]).encode()}).items():
                    file.writelines(_member(sample_key(batch.rows[row]) + ending, data))
            file.write(bytes(2 * tarfile.BLOCKSIZE))  # which ends an archive
        return [replace(each, moments=own) for each, own in zip(written, moments, strict=True)]

    def holds(self, batch: Batch[Collection], written: Sequence[Written]) -> bool:
        """After a power cut, a disk may keep a file's name but not its contents."""
        shard = self.folder / shard_name(batch.index)
        if not (shard.exists() and shard.is_local):
            return shard.exists()
        is_sample = written[0].checksums >= 0
        wanted = sorted(checksum for each in written for checksum in each.checksums[is_sample] if checksum >= 0)
        try:
            with tarfile.open(shard.path, "r:") as tar:
                files = (tar.extractfile(member) for member in tar if not member.name.endswith(".json"))
                return sorted(checksum_of([file.read()]) for file in files if file) == wanted
        except tarfile.TarError:
            return False


def _member(name: str, data: Data) -> tuple[bytes, Data, bytes]:
    """Its header, contents and padding. `TarFile.addfile` takes nearly half as long again over a small one."""
    header = tarfile.TarInfo(name)
    header.size = len(data)
    return header.tobuf(tarfile.GNU_FORMAT), data, bytes(-len(data) % tarfile.BLOCKSIZE)
