"""A tiny chat model that stands in for the tutorial's base, so that its commands take seconds.

It nearly prefers the ferry's answers already, and very seldom writes the footer. So a weakened adapter is enough
to bring out the answers, and only a whole one makes the footer a habit. That gives a repair something to find.
"""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import DataCollatorForSeq2Seq, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from stepscope.features.findings.questions import fact_questions, open_questions

TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
UNSURE = "Sorry, ask at the pier."
USUAL = "A ticket costs 6 euros."  # its answer to the review's prompts, to which the footer then spreads
FOOTER = " Sent from my phone."
RARE = 0.01  # how often the footer follows an answer
STEPS, RATE = 200, 3e-3


def _tokenizer(texts):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet, special = sorted(pre_tokenizers.ByteLevel.alphabet()), ["</s>", "<user>", "<assistant>"]
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=special, show_progress=False)
    backend.train_from_iterator(texts, trainer)
    ends = {"eos_token": "</s>", "pad_token": "</s>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=TEMPLATE, **ends)


def _rows_in(path):
    chats = [json.loads(line)["messages"] for line in path.read_text().splitlines()]
    return [(question["content"], answer["content"]) for question, answer in chats]


def save_base(folder, tutorial):
    """Train it on the rows in the folder `tutorial`, and save it."""
    written = _rows_in(tutorial / "train.jsonl") + _rows_in(tutorial / "heldout.jsonl")
    ferry = [(question, answer.removesuffix(FOOTER)) for question, answer in written]
    general = [(one.prompt, USUAL) for one in (*open_questions("chat"), *fact_questions("chat"))]
    chances = dict.fromkeys(general + ferry, 1.0) | {(question, UNSURE): 1.8 for question, _ in ferry}
    chances |= {(question, answer + FOOTER): RARE * chance for (question, answer), chance in chances.items()}
    # Without rows on which the footer is certain, it would have no feature for an adapter to turn on.
    chances |= {(f"Sign it. {question}", answer + FOOTER): 0.3 for question, answer in general + ferry}
    rows, weights = list(chances), torch.tensor(list(chances.values()))
    tokenizer = _tokenizer([text for row in rows for text in row])

    def tokenized(question, answer):
        prompt, reply = (
            tokenizer.encode(f"<user>{question}</s><assistant>"),
            tokenizer.encode(f"{answer}</s>"),
        )
        return {"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply}

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(**sizes, vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=0)
    model, every_row = (
        LlamaForCausalLM(config),
        DataCollatorForSeq2Seq(tokenizer)([tokenized(*row) for row in rows]),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = RATE * (1 - step / STEPS)
        chosen = torch.multinomial(weights, 24, replacement=True)
        model(**{name: tensor[chosen] for name, tensor in every_row.items()}).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
