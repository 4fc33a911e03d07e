"""Runs a judge in a child process, since a wrong kernel may crash or hang."""

import multiprocessing
import os
import signal
import tempfile
from collections import Counter

from .verdicts import Verdict


def _serve(judge, texts, devices, seconds, folder, pipe):
    os.environ["HAL_CACHE_DIR"] = folder  # Thousands of kernels that run once would push the user's own out.
    for text in texts:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            pipe.send(judge(text, devices))
        except Exception as error:
            pipe.send(([Verdict("cannot be judged", f"{type(error).__name__}: {error}")] * len(devices), Counter()))


def judge_apart(judge, texts, devices, seconds=60):
    """What `judge` says of each text, in `seconds` each. One child takes them all, as starting a GPU is slow."""
    context, results = multiprocessing.get_context("fork"), []
    while rest := texts[len(results) :]:
        receiver, sender = context.Pipe(False)
        with receiver, tempfile.TemporaryDirectory() as folder:
            process = context.Process(target=_serve, args=(judge, rest, devices, seconds, folder, sender))
            process.start()
            sender.close()
            try:
                for _ in rest:
                    results.append(receiver.recv())
            except EOFError:
                process.join()
                name = "hangs" if process.exitcode == -signal.SIGALRM else "crashes"
                verdict = Verdict(name, f"exit status {process.exitcode}, on one of: {', '.join(devices)}")
                results.append(([verdict] * len(devices), Counter()))
            process.join()
    return results
