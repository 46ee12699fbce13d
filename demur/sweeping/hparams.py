"""Writes a run for each candidate that TensorBoard's HParams page can compare."""

from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from demur.sweeping.ranking import Standing


def write_logs(standings: Sequence[Standing], folder: Path) -> None:
    for each in standings:
        name = each.trials[0]
        values = {key: getattr(each.settings, key) for key in each.varied}
        # Numbers stay numbers, so that the page can sort and filter by them.
        plain = {k: v if isinstance(v, int | float) else each.varied[k] for k, v in values.items()}
        summaries = [hparams_pb(plain, trial_id=name)]
        summaries += [scalar_pb(k, v) for k, v in each.metrics.items() if v is not None]
        writer = EventFileWriter(str(folder / name))
        for summary in summaries:
            writer.add_event(Event(summary=summary))
        writer.close()
