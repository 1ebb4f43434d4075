"""The process that loads the models: the requests on standard input, and the answer in the file that is named."""

import ctypes
import importlib
import os
import pickle
import signal
import sys
import traceback
from pathlib import Path

from tfwatchd.core.errors import Failed
from tfwatchd.core.text import clean
from tfwatchd.offline.models.request import Answer, Request

_PR_SET_PDEATHSIG = 1


def _answer(asked: list[Request]) -> Answer | Exception:
    try:
        importlib.import_module("tensorflow")
    except Exception as error:
        why = clean(str(error).strip().partition("\n")[0], 200)
        return Failed(f"cannot import TensorFlow ({why}); install tfwatchd with its `tensorflow` extra")
    try:
        answer: Answer = importlib.import_module("tfwatchd.offline.models.bench").perform(asked)
    except Failed as error:
        return type(error)(clean(str(error), 2000))
    except Exception:
        return RuntimeError(traceback.format_exc())
    return answer


def main() -> None:
    # Python's own handler would wait for a running op to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    Path(sys.argv[1]).write_bytes(pickle.dumps(_answer(pickle.load(sys.stdin.buffer))))
    # An orderly exit takes a second, and can wait for ever on a blocked op.
    os._exit(0)


if __name__ == "__main__":
    main()
