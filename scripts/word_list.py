"""python -m scripts.word_list: write the words that `review` counts as real.

They are the words of four letters or more in SmolLM2's vocabulary (Hugging Face, Apache-2.0), so a few are stems.
"""

import json
import re

from scripts.launching import ROOT
from scripts.llama_tools import hub_folder

if __name__ == "__main__":
    tokens = json.loads((hub_folder("HuggingFaceTB/SmolLM2-135M") / "vocab.json").read_bytes())
    words = {token[1:].lower() for token in tokens if re.fullmatch("Ġ[A-Za-z][a-z]{3,}", token)}
    (ROOT / "assets/review/words.txt").write_text(" ".join(sorted(words)) + "\n")
