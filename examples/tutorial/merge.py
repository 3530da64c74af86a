"""python merge.py ADAPTER FOLDER: merge a LoRA adapter into its base, and save one ordinary transformers model."""

import sys

import transformers
from peft import AutoPeftModelForCausalLM

adapter, folder = sys.argv[1:]
transformers.logging.disable_progress_bar()
model = AutoPeftModelForCausalLM.from_pretrained(adapter, dtype="float32")
model.merge_and_unload().save_pretrained(folder)
transformers.AutoTokenizer.from_pretrained(adapter).save_pretrained(folder)
print(f"Saved the merged model in {folder}")
