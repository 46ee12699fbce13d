"""Writes a run for each candidate that TensorBoard's HParams page can compare."""

from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from demur.sweeping.ranking import Standing


def write_logs(standings: Sequence[Standing], folder: Path) -> None:
    for each in standings:
        name = each.trials[0]
        values = {key: getattr(each.settings, key) for key in each.varied}
        # Numbers stay numbers, so that the page can sort and filter by them.
        plain = {k: v if isinstance(v, int | float) else each.varied[k] for k, v in values.items()}
        figures = [
            Summary.Value(tag=k, simple_value=v) for k, v in each.metrics.items() if v is not None
        ]
        (folder / name).mkdir(parents=True)
        # TensorBoard's own file writer would import TensorFlow.
        with (folder / name / "events.out.tfevents.demur").open("wb") as file:
            for summary in (hparams_pb(plain, trial_id=name), Summary(value=figures)):
                RecordWriter(file).write(Event(summary=summary).SerializeToString())
