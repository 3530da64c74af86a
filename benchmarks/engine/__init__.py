"""The batched engine on torch, beside a PEFT script."""
