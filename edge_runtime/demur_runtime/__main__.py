"""`python -m demur_runtime MODEL`: answers JSON lines from standard input as they come."""

import argparse
import json
import os
import sys
from typing import TYPE_CHECKING, Any

from demur_runtime.errors import DemurError
from demur_runtime.interrupts import ending_on_interrupt

if TYPE_CHECKING:
    from demur_runtime.predictor import Predictor
    from demur_runtime.schema import Schema


@ending_on_interrupt(status=130)
def main() -> int:
    # Imported here, so that Ctrl-C while NumPy loads leaves no traceback.
    from demur_runtime.backends import BACKENDS
    from demur_runtime.predictor import Predictor

    parser = argparse.ArgumentParser(
        prog="python -m demur_runtime",
        description="Answer each line of standard input, a JSON object or array, with a JSON line.",
    )
    parser.add_argument("model", metavar="MODEL", help="a model folder, such as run/model")
    parser.add_argument(
        "--backend", default="auto", help=f"auto (the default), {', '.join(BACKENDS)}"
    )
    arguments = parser.parse_args()
    try:
        predictor = Predictor(arguments.model, arguments.backend)
        for number, line in enumerate(sys.stdin.buffer, start=1):
            if line.strip():
                print(json.dumps(_reply(predictor, line, number), allow_nan=False), flush=True)
    except BrokenPipeError:
        # The reader has left. This spares Python's last flush the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (DemurError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0


def _reply(predictor: "Predictor", line: bytes, number: int) -> dict[str, Any]:
    try:
        answer = predictor.predict(_row(line, predictor.schema))
    except DemurError as error:
        return {"error": str(error), "line": number}
    reply = {name: _plain(getattr(answer, name)) for name in predictor.graph.task.printed}
    novelty = {} if answer.novelty is None else {"novelty": round(answer.novelty, 6)}
    return reply | novelty | {"reason": answer.reason}


def _plain(value: Any) -> Any:
    """Through text, each float32 of an array keeps just the digits that it has."""
    return [float(str(each)) for each in value] if getattr(value, "ndim", 0) else value


def _row(line: bytes, schema: "Schema") -> Any:
    remedy = 'write one row a line, as {"column": value, ...} or [value, ...]'
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise DemurError(f"the line is not JSON ({error}); {remedy}") from None
    # Keys that the model does not use may hold anything.
    cells = [row[name] for name in schema.find(row)] if isinstance(row, dict) else row
    if not isinstance(cells, list) or not cells or any(isinstance(c, list | dict) for c in cells):
        raise DemurError(f"the line is not one row; {remedy}")
    return row


if __name__ == "__main__":
    sys.exit(main())
