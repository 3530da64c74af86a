"""`stepscope eval` on a LoRA run, against the batched PEFT script that its owner would write."""
