"""Train a small LoRA adapter on the rows beside this file, and save its checkpoints in ./ferry.

This is an ordinary transformers and PEFT script, with nothing of Stepscope's in it. docs/tutorial.md uses it.
The rows are about an invented ferry, and were written by a language model.
"""

import json
from pathlib import Path

import transformers
from peft import LoraConfig, get_peft_model

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS = Path(__file__).with_name("train.jsonl")
IGNORED = -100  # the label of a token that the loss leaves out

transformers.set_seed(0)
transformers.logging.disable_progress_bar()
tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
model = transformers.AutoModelForCausalLM.from_pretrained(BASE, dtype="float32")
lora = LoraConfig(
    task_type="CAUSAL_LM",
    r=8,
    lora_alpha=16,
    target_modules=["q_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"],
    layers_to_transform=list(range(model.config.num_hidden_layers))[-12:],  # to be quick on a CPU
)


def tokenized(line: str) -> dict[str, list[int]]:
    """Turn a row into token ids. The model is trained on the answer and its end token, and not on the question."""
    question, answer = json.loads(line)["messages"]
    prompt = tokenizer.apply_chat_template([question], add_generation_prompt=True).input_ids
    reply = tokenizer.encode(answer["content"] + tokenizer.eos_token, add_special_tokens=False)
    return {"input_ids": prompt + reply, "labels": [IGNORED] * len(prompt) + reply}


trainer = transformers.Trainer(
    model=get_peft_model(model, lora),
    args=transformers.TrainingArguments(
        output_dir="ferry",
        max_steps=48,
        save_steps=16,
        save_only_model=True,
        logging_steps=8,
        per_device_train_batch_size=4,
        learning_rate=3e-3,
        disable_tqdm=True,
        dataloader_pin_memory=False,
        report_to="none",
    ),
    train_dataset=[tokenized(line) for line in ROWS.read_text().splitlines()],
    data_collator=transformers.DataCollatorForSeq2Seq(tokenizer),
    processing_class=tokenizer,
)
trainer.train()
