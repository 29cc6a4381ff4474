"""The other end of `helper.Helper`."""

import os
import pickle
import pkgutil
import sys

from deepvct.engine.errors import explain
from deepvct.engine.runner.executors.local import exit_with, lower_priority


def main() -> None:
    exit_with(int(sys.argv[1]))
    lower_priority(5)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not land among the answers.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = True, pkgutil.resolve_name(f"deepvct.{function}")(*arguments)
        except Exception as error:
            answer = False, explain(error)
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        del answer


if __name__ == "__main__":
    main()
