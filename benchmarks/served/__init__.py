"""Serve a LoRA run rightly and wrongly on real servers, and see whether a review names each fault."""
