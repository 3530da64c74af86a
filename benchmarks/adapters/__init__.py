"""A LoRA run on one base, as a client sees it, against PEFT and llama-server in the same run."""
