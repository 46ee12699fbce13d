import pytest
from pydantic import ValidationError

from demur_train.settings import AbstentionSettings, StudentSettings, TeacherSettings

GROUPS = (TeacherSettings, StudentSettings, AbstentionSettings)


class Merged(*GROUPS):
    pass


def test_the_groups_merge_without_a_clash_and_describe_each_field():
    described = [field for field in Merged.model_fields.values() if field.description]
    assert len(described) == sum(len(group.model_fields) for group in GROUPS)


@pytest.mark.parametrize(
    "bad",
    [
        {"hidden": ()},
        {"hidden": (8, 0)},
        {"epochs": 0},
        {"learning_rate": float("inf")},
        {"student_budget": 0},
        {"abstain_rate": 1},
        {"epoch": 3},
    ],
)
def test_a_bad_setting_is_refused_by_name(bad):
    with pytest.raises(ValidationError, match=next(iter(bad))):
        Merged(**bad)


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        ({"dropout": 0.3}, "dropout"),
        ({"dropout": TeacherSettings().dropout}, "dropout"),
        ({"ensemble_size": 3}, "ensemble"),
        ({"dropout": 0.3, "teacher": "vi"}, "vi"),
        ({"dropout": 0.3, "ensemble_size": 3}, "vi"),
    ],
)
def test_a_setting_of_one_teacher_chooses_it_unless_one_is_named(given, kind):
    assert TeacherSettings(**given).teacher == kind
