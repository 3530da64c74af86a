"""Split a training text that holds a whole conversation, in a chat markup or under headings, into its turns."""

import re

_ROLES = {
    **dict.fromkeys(("instruction", "question", "q", "human", "prompter", "[inst]"), "user"),
    **dict.fromkeys(("response", "answer", "a", "output", "model", "chatbot", "[/inst]"), "assistant"),
    **dict.fromkeys(("input", "context"), "input"),
    "[system_prompt]": "system",
}
# What opens a turn in each markup. The group says whose turn it is.
_TOKENS = [
    re.compile(pattern)
    for pattern in (
        r"<\|im_start\|>(\w+)(?:<\|im_sep\|>)?",  # ChatML, Phi-4
        r"<\|(?:start_header_id|header_start|start_of_role)\|>(\w+)<\|\w+\|>",  # Llama 3 and 4, Granite
        r"(?:<start_of_turn>|<\|turn>)(\w+)",  # Gemma
        r"<\|start\|>(\w+)(?:<\|channel\|>final)?<\|message\|>",  # gpt-oss
        r"<[|｜]((?i:system|user|assistant|prompter))[|｜]>",  # Zephyr, Phi-3, DeepSeek
        r"<\|(SYSTEM|USER|CHATBOT)_TOKEN\|>",  # Command R
        r"(\[/?INST\]|\[SYSTEM_PROMPT\])",  # Llama 2, Mistral
    )
]
_HEADINGS = [
    re.compile(pattern)
    for pattern in (
        r"(?i)### ?(system|instruction|input|context|response|human|user|assistant|question|answer|output)(?::|\n)",
        r"(?<![^\s>])(SYSTEM|USER|HUMAN|ASSISTANT):",
        r"(?m)^(System|User|Human|Assistant):",
        r"(?m)^(Instruction|Input|Context|Response|Output|Question|Answer):",
        r"(?m)^(Q|A):",
    )
]
_OTHER_MARKS = re.compile(
    r"<\|(im_end|eot_id|eot|end|end_of_text|endoftext|begin_of_text|startoftext|return|(START|END)_OF_TURN_TOKEN)\|>"
    r"|<(/?s|bos|eos|end_of_turn|turn\||BOS_TOKEN)>|<｜(begin|end)▁of▁sentence｜>|\[/SYSTEM_PROMPT\]"
)
_ANALYSIS = re.compile(r"(?s)<\|start\|>assistant<\|channel\|>analysis<\|message\|>.*?(<\|end\|>|\Z)")
_LLAMA_SYSTEM = re.compile(r"(?s)\A((?:<s>)?\s*\[INST\])\s*<<SYS>>(.*?)<</SYS>>")
_STOCK_OPENING = re.compile(r"Below (is|are) (an|some) instruction|A chat between ")
_CONTROL_TOKEN = re.compile(r"<[|｜][^\s|｜<>]{1,40}[|｜]>")


def has_markup(text: str) -> bool:
    """Say whether a text looks like a conversation in some markup, whether or not it can be split."""
    return bool(_CONTROL_TOKEN.search(_OTHER_MARKS.sub("", text))) or any(one.search(text) for one in _TOKENS)


def turns_in(text: str) -> list[dict[str, str]] | None:
    """Give the turns as messages, or None if the text is not a question with its answer."""
    text = _LLAMA_SYSTEM.sub(r"[SYSTEM_PROMPT]\2\1", _ANALYSIS.sub("", text))
    for opener in (*_TOKENS, *_HEADINGS):
        opening, *parts = (_OTHER_MARKS.sub("", part).strip() for part in opener.split(text))
        turns = _turns(parts[::2], parts[1::2])
        if [turn["role"] for turn in turns[-2:]] != ["user", "assistant"] or not turns[-1]["content"]:
            continue
        if not opening or _STOCK_OPENING.match(opening):
            return turns
        # Prose may quote an exchange, but it has no control tokens or ### headings.
        if opener in _TOKENS or opener is _HEADINGS[0]:
            return [{"role": "system", "content": opening}, *turns]
    return None


def _turns(names: list[str], texts: list[str]) -> list[dict[str, str]]:
    turns: list[dict[str, str]] = []
    previous = ""
    for name, text in zip(names, texts, strict=True):
        role = _ROLES.get(name.lower(), name.lower())
        if "input" in (role, previous) and role in ("input", "user") and previous in ("input", "user"):
            # Alpaca's fields are joined in this way.
            turns[-1]["content"] = f"{turns[-1]['content']}\n\n{text}".strip()
        else:
            turns.append({"role": "user" if role == "input" else role, "content": text})
        previous = role
    if len(turns) > 2 and not turns[-1]["content"]:  # a template may open one more turn
        turns.pop()
        if turns[-1]["role"] == "user":
            return []
    return turns
