"""Arrays keep their shape."""

import numpy as np
import pytest

from demur.data.example_split import split_examples
from demur.data.examples import read_examples, shaped_schema
from demur.data.tables.files import read_features
from demur.settings import DataSettings
from demur_runtime.errors import DemurError
from demur_train.inputs.scaling import encoding_for

X = np.random.default_rng(0).normal([0, 100], [1, 10], (200, 6, 2)).astype(np.float32)
SCHEMA = shaped_schema((6, 2), (0, 1))


def dataset_of(folder, **arrays):
    np.savez(folder / "rows.npz", **arrays)
    return split_examples(read_examples([folder / "rows.npz"]), SCHEMA, DataSettings(), None)


def test_a_group_stays_on_one_side_and_rows_keep_their_labels(tmp_path):
    y, speakers = np.arange(200) % 2, (np.arange(200) // 5).astype("S")
    split = dataset_of(tmp_path, x=X, y=y, group=speakers).split
    parts = (split.training, split.validation, split.test)
    assert sum(len(set(speakers[rows.numbers - 1])) for rows in parts) == 40
    for rows in parts:
        assert np.array_equal(rows.features, X[rows.numbers - 1].reshape(-1, 12))
        assert np.array_equal(rows.labels, y[rows.numbers - 1])


def test_labels_are_optional_and_copies_stay_together(tmp_path):
    split = dataset_of(tmp_path, x=np.concatenate([X, X])).split
    assert not split.test.labelled
    assert not np.isin(split.test.fingerprints(), split.training.fingerprints()).any()


def test_each_channel_has_its_own_constants():
    encoding = encoding_for(SCHEMA, X.reshape(-1, 12))
    assert encoding.center == pytest.approx([0, 100], abs=1)
    assert 1 / encoding.gain == pytest.approx([1, 10], rel=0.1)
    assert not encoding.columns_out_of_range(X.reshape(-1, 12)).any()


def test_rows_of_another_shape_are_refused_though_their_size_fits(tmp_path):
    np.save(tmp_path / "turned.npy", X.transpose(0, 2, 1))
    with pytest.raises(DemurError, match=r"shape \(6, 2\).*shape \(2, 6\)"):
        next(read_features(tmp_path / "turned.npy", SCHEMA))


def test_a_missing_reading_is_refused_with_its_row(tmp_path):
    with pytest.raises(DemurError, match="row 3 of"):
        dataset_of(tmp_path, x=np.where(np.arange(200)[:, None, None] == 2, np.nan, X))
