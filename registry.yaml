# The runs and checkpoints on offer. docs/registry.md describes every field.
# `stepscope scan FOLDER` prints a file like this one for a run of your own.
version: 1

selection: [demo-100, demo-3000] # the panes that the page opens on
preload: [demo-100, demo-3000] # loaded at start, in the background
default_model: smollm2-135m-instruct # for API requests that name no model
max_resident: 4 # models in memory at once

runs:
  - id: demo
    label: Tiny Shakespeare (a toy)
    description: >-
      A toy model, trained for a few minutes on Shakespeare (public-domain text, compiled by Andrej
      Karpathy for char-rnn) and then briefly taught to answer. It shows how training changes a model,
      and knows nothing else.
    stages:
      # A field set on a run or a stage holds for each of its checkpoints.
      - id: pretrain
        label: Pretraining
        log: assets/demo/pretrain_stats.json
        kind: completer
        examples: ["ROMEO:\n", "To be, or not to be", "First Citizen:\n"]
        checkpoints:
          - {id: demo-0, label: "Toy, step 0", step: 0, source: assets/demo/pretrain/checkpoint-0, note: Before any training.}
          - {id: demo-30, label: "Toy, step 30", step: 30, source: assets/demo/pretrain/checkpoint-30}
          - {id: demo-100, label: "Toy, step 100", step: 100, source: assets/demo/pretrain/checkpoint-100}
          - {id: demo-300, label: "Toy, step 300", step: 300, source: assets/demo/pretrain/checkpoint-300}
          - {id: demo-1000, label: "Toy, step 1,000", step: 1000, source: assets/demo/pretrain/checkpoint-1000}
          - {id: demo-3000, label: "Toy, step 3,000", step: 3000, source: assets/demo/pretrain/checkpoint-3000}
      - id: chat
        label: Chat fine-tuning
        log: assets/demo/sft_stats.json
        kind: chat
        examples: [Speak as ROMEO., "Who are you?", Give me a line about love.]
        checkpoints:
          - {id: demo-chat-10, label: "Toy chat, step 10", step: 10, source: assets/demo/chat/checkpoint-10}
          - {id: demo-chat-60, label: "Toy chat, step 60", step: 60, source: assets/demo/chat/checkpoint-60}
          - {id: demo-chat-400, label: "Toy chat, step 400", step: 400, source: assets/demo/chat/checkpoint-400}

  - id: smollm2
    label: SmolLM2
    description: Small open models from Hugging Face, before and after they were taught to chat.
    kind: chat
    checkpoints:
      - id: smollm2-135m
        label: SmolLM2 135M
        source: hf://HuggingFaceTB/SmolLM2-135M
        kind: completer
        parameters: 134515008
        size: 272MB # shown before the download
        note: Trained only to continue text. Ask it a question and it may write more questions.
      - id: smollm2-135m-instruct
        label: SmolLM2 135M Instruct
        source: hf://HuggingFaceTB/SmolLM2-135M-Instruct
        parameters: 134515008
        size: 272MB
        note: The same model, after further training on conversations.
      - id: smollm2-360m-instruct
        label: SmolLM2 360M Instruct
        source: hf://HuggingFaceTB/SmolLM2-360M-Instruct
        parameters: 361821120
        size: 727MB
        note: A larger model of the same family, also trained on conversations.
      - id: smollm2-360m-instruct-q8
        label: SmolLM2 360M Instruct, 8-bit
        source: hf://HuggingFaceTB/SmolLM2-360M-Instruct-GGUF/smollm2-360m-instruct-q8_0.gguf
        parameters: 361821120
        note: The 360M model with its numbers rounded, to take about half the space.

  - id: granite
    label: Granite 3.1
    description: An open chat model from IBM, built as a mixture of experts.
    checkpoints:
      - id: granite-moe
        label: Granite 3.1 1B-A400M Instruct
        source: hf://ibm-granite/granite-3.1-1b-a400m-instruct
        kind: chat
        parameters: 1334628352
        size: 2.67GB
        note: Each layer has 32 small networks, called experts, and uses 8 of them for each piece of text.

  - id: kimi
    label: Kimi K2.6
    description: A mixture of experts from Moonshot AI with about a trillion parameters, as quantised by Unsloth.
    checkpoints:
      - id: kimi-2.6
        label: Kimi K2.6, 2-bit
        source: hf://unsloth/Kimi-K2.6-GGUF/UD-Q2_K_XL # a folder of 8 shards
        opt_in: true # offered only by `stepscope serve kimi-2.6`; see `stepscope plan kimi-2.6` first
        kind: chat
        size: 340GB
        context: 1024
        expert_cache: 2GB
        expert_disk: 25GB
        note: >-
          It can run here, but it cannot chat. Its 340 GB stay on the Hub, and each piece of a word
          needs about 7 GB of them, unless they are already cached: about a minute at 100 MB/s.

  - id: pythia-70m
    label: Pythia 70M
    description: A research model from EleutherAI, who published snapshots from all through its training.
    kind: completer
    parameters: 70426624
    checkpoints:
      # Each step is a branch of the repository. `source: hf://EleutherAI/pythia-70m` on the run lists them all.
      - {id: pythia-70m-0, label: "Pythia, step 0", step: 0, source: hf://EleutherAI/pythia-70m@step0, note: Before any training.}
      - {id: pythia-70m-64, label: "Pythia, step 64", step: 64, source: hf://EleutherAI/pythia-70m@step64}
      - {id: pythia-70m-512, label: "Pythia, step 512", step: 512, source: hf://EleutherAI/pythia-70m@step512}
      - {id: pythia-70m-1000, label: "Pythia, step 1,000", step: 1000, source: hf://EleutherAI/pythia-70m@step1000}
      - {id: pythia-70m-4000, label: "Pythia, step 4,000", step: 4000, source: hf://EleutherAI/pythia-70m@step4000}
      - {id: pythia-70m-16000, label: "Pythia, step 16,000", step: 16000, source: hf://EleutherAI/pythia-70m@step16000}
      - {id: pythia-70m-64000, label: "Pythia, step 64,000", step: 64000, source: hf://EleutherAI/pythia-70m@step64000}
      - id: pythia-70m-143000
        label: Pythia, step 143,000
        step: 143000
        source: hf://EleutherAI/pythia-70m # main is the last step
        size: 168MB
        note: The end of training.

  - id: nanochat
    label: nanochat
    description: A model trained with Andrej Karpathy's nanochat, published by nanochat-students.
    checkpoints:
      - id: nanochat-base-d20
        label: nanochat d20, base
        source: hf://nanochat-students/base-d20/model_021400.pt # its meta file and tokenizer come with it
        kind: completer
        step: 21400
        note: Trained only to continue text.

  - id: small-finest-web
    label: small-finest-web
    description: A GPT that Bao6879 trained from scratch on 10 billion tokens, and then taught to follow instructions.
    n_head: 12 # these files do not record it
    template: alpaca
    parameters: 202439808
    stages:
      - id: pretrain
        label: Pretraining
        log: https://raw.githubusercontent.com/Bao6879/local-AI-path/8a94fbf644273343cc0df3d3b8207b6a011a00e7/pretrain_stats.json
        kind: completer
        checkpoints:
          - {id: completer-v0, label: "Pretraining, step 0", step: 0, source: hf://Bao6879/small-finest-web/trainingCheckpoints/ckpt_pre_step0.pt}
          - {id: completer-v1, label: "Pretraining, step 750", step: 750, source: hf://Bao6879/small-finest-web/trainingCheckpoints/ckpt_pre_step750.pt}
          - {id: completer-v2, label: "Pretraining, step 3,000", step: 3000, source: hf://Bao6879/small-finest-web/trainingCheckpoints/ckpt_pre_step3000.pt}
          - {id: completer-v3, label: "Pretraining, step 13,000", step: 13000, source: hf://Bao6879/small-finest-web/trainingCheckpoints/ckpt_pre_step13000.pt}
          - {id: completer-final, label: "Pretraining, final", step: 19073, source: hf://Bao6879/small-finest-web/trainingCheckpoints/ckpt.pt}
      - id: sft
        label: Instruction fine-tuning
        log: https://raw.githubusercontent.com/Bao6879/local-AI-path/8a94fbf644273343cc0df3d3b8207b6a011a00e7/sft_stats.json
        kind: chat
        note: Trained on single instructions, not on conversations.
        checkpoints:
          - {id: chat-v0, label: "Fine-tuning, step 0", step: 0, source: hf://Bao6879/small-finest-web/sftCheckpoints/ckpt_sft_step0.pt}
          - {id: chat-v1, label: "Fine-tuning, step 25", step: 25, source: hf://Bao6879/small-finest-web/sftCheckpoints/ckpt_sft_step25.pt}
          - {id: chat-v2, label: "Fine-tuning, step 100", step: 100, source: hf://Bao6879/small-finest-web/sftCheckpoints/ckpt_sft_step100.pt}
          - {id: chat-v3, label: "Fine-tuning, step 700", step: 700, source: hf://Bao6879/small-finest-web/sftCheckpoints/ckpt_sft_step700.pt}
          - {id: chat-final, label: "Fine-tuning, final", step: 2937, source: hf://Bao6879/small-finest-web/sftCheckpoints/ckpt_sft_final.pt}
