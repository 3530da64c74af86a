"""Turn a failed call to the Hub into one line that has the Hub's own words, and never the token."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import errors, get_token

from engines.errors import UserError

LONGEST = 600  # characters of somebody else's message
_CURES = {
    401: "Log in with `hf auth login`, or set HF_TOKEN to a token that may write.",
    402: "With no paid plan, an account that is verified and 30 days old may have two ZeroGPU Spaces. "
    "`--static` publishes the report, which needs neither.",
}


def _sentence(text: str) -> str:
    """The text on one line, without the token, and without the query that signs an address."""
    token = get_token()
    if token:
        text = text.replace(token, "[your token]")
    text = re.sub(r"(?<=\w)\?\w+=\S+", "", text)
    return " ".join(text.split())[:LONGEST].rstrip(".") + "."


def _refusal_behind(error: BaseException | None) -> errors.HfHubHTTPError | None:
    """The Hub's answer that led to an error. The library wraps those that it meets while it uploads."""
    while error is not None and not isinstance(error, errors.HfHubHTTPError):
        error = error.__cause__
    return error


def _explained(error: Exception, repo: str) -> str:
    refusal = _refusal_behind(error)
    if not refusal:
        cause = _sentence(f"{type(error).__name__}: {error}")
        return f"{repo} could not be uploaded. {cause} Run this again, and it resumes."
    status = refusal.response.status_code
    parts = [f"The Hub refused {repo} ({status})."]
    if refusal.server_message:
        parts.append(f"It says: {_sentence(refusal.server_message)}")
    if status in _CURES:
        parts.append(_CURES[status])
    return " ".join(parts)


@contextmanager
def explaining_errors(repo: str) -> Iterator[None]:
    """Raise whatever goes wrong with this repository as a UserError. The library's own run to many lines."""
    try:
        yield
    except UserError:
        raise
    except errors.OfflineModeIsEnabled:
        raise UserError("HF_HUB_OFFLINE is set. Unset it to push.") from None
    except Exception as error:  # its HTTP and Xet clients share no narrower type
        raise UserError(_explained(error, repo)) from None
