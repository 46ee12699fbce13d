"""The settings of training, distillation and abstention. They import pydantic alone."""

from demur_train.settings.abstention import AbstentionSettings
from demur_train.settings.student import StudentSettings
from demur_train.settings.teacher import TeacherSettings

__all__ = ["AbstentionSettings", "StudentSettings", "TeacherSettings"]
