"""The check's reference: a checkpoint as transformers and PEFT run it, with its weights left in their files."""
