"""A bigram model on the toy's embeddings, which takes its time over each token."""

import time

import torch
from safetensors.torch import load_file

SECONDS_A_TOKEN = 0.2


class Slow(torch.nn.Module):
    context = 256

    def __init__(self, embeddings):
        super().__init__()
        self.register_buffer("embeddings", embeddings)

    def forward(self, ids):
        time.sleep(SECONDS_A_TOKEN)
        return self.embeddings[ids] @ self.embeddings.T


def load(path):
    return Slow(load_file(path)["transformer.wte.weight"])
