"""A teacher narrow enough that a design within `--max-luts` can follow its uncertainty."""

from demur.settings import Settings
from demur_runtime.schema import Schema

# On MAGIC, a design needs about this many LUTs for each weight of a narrow teacher. From the widest
# on, the usual teacher does as well, since its training leaves many weights idle.
_LUTS_FOR_A_WEIGHT = 8
_NARROWEST, _WIDEST = 4, 20


def with_widths_for_luts(settings: Settings, schema: Schema) -> Settings:
    """Two hidden layers of `2 * w` and `w` units, for a small budget on a table with no widths."""
    if not settings.max_luts or settings.has_hidden or settings.network != "auto":
        return settings
    inputs, outputs = len(schema.columns), max(len(schema.classes), 1)
    widths = range(_NARROWEST, _WIDEST + 1)
    most = settings.max_luts / _LUTS_FOR_A_WEIGHT
    width = max(
        (w for w in widths if w * (2 * inputs + 2 * w + outputs) <= most), default=widths[0]
    )
    if schema.spatial_shape or width == _WIDEST:
        return settings
    return settings.model_copy(update={"hidden": (2 * width, width)})
