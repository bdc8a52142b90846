"""Rewords messages that were written for the command line or the API, for the dashboard."""

import re

_FLAGS = {
    r"(?:pass|use|with) --dim(?: NAME=SIZE)?": "fill in “Dynamic sizes”",
    r"pass --function": "fill in “Function”",
    r"^--dim\b": "Dynamic sizes:",
    r"--dim\b": "“Dynamic sizes”",
    r"--function\b": "“Function”",
    r"--budget\b": "“Budget in seconds”",
    r"--trials\b": "“Trials a dispatch”",
    r"--threads\b": "“Threads”",
    r"--search-on\b": "“Search on”",
    r"pass --parameters SCOPE=FILE": "an upload must hold its own weights",
    r"^--typical\b": "Typical sizes:",
    r"--typical\b": "“Typical sizes”",
    r"(?<![a-z] )--input\b": "the command line's --input",
}


def in_form_words(message: str) -> str:
    """Names the form's fields where a message names flags or the API's fields."""
    message = re.sub(r"^signatures\.(\d+)", lambda m: f"Signatures, item {int(m[1]) + 1}", message)
    for flag, words in _FLAGS.items():
        message = re.sub(flag, words, message)
    return message
