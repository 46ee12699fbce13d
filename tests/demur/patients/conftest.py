import pytest

import demur
from synthetic_patients import RECORDS


@pytest.fixture
def frame(tmp_path):
    def frame(table=RECORDS, **settings):
        table.to_csv(tmp_path / "records.csv", index=False)
        return demur.frame(tmp_path / "records.csv", tmp_path / "framed.csv", **settings).table

    return frame
