"""The settings of an export."""

from pydantic import BaseModel, ConfigDict, Field, field_validator

# A header with one of these names would hide the toolchain's own, and make would overwrite
# its Makefile with the program of a Makefile.c.
_TAKEN_NAMES = """
    alloca arduino assert complex ctype endian errno fcntl features fenv float immintrin inttypes
    limits locale makefile malloc math memory newlib pthread sched setjmp signal stdarg stdbool
    stddef stdint stdio stdlib string strings time unistd wchar wctype
"""


class ExportSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(
        "demur_model",
        pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$",
        description="Prefix of the generated C and HLS names.",
    )

    @field_validator("name")
    @classmethod
    def _is_free(cls, name: str) -> str:
        if name.lower() in _TAKEN_NAMES.split():
            raise ValueError(f'the C toolchain has a file called "{name}"; try {name}_model')
        return name
