"""Runs in the peer's own Python. Prints the best of three times, and the text, for each picture."""

import json
import sys
import time

from rapidocr import RapidOCR

ENGINE = RapidOCR()


def read(path: str) -> tuple[float, str]:
    began, result = time.monotonic(), ENGINE(path)
    return time.monotonic() - began, " ".join(result.txts or [])


print(json.dumps([min(read(path) for _ in range(3)) for path in sys.argv[1:]]))
