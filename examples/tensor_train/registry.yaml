# stepscope serve --registry examples/tensor_train/registry.yaml
version: 1
selection: [tensor-train, tensor-train-untrained]
default_model: tensor-train

runs:
  - id: tensor-train-example
    label: A model with its own gauges
    description: >-
      A toy that knows a few made-up stories. A controller inside it turns the size of its layers (their
      rank) up where it is unsure, and down again to stay within a budget.
    log: loss.jsonl
    kind: chat
    template: roles
    examples: [Tell me a story., "Who are you?", "What comes after Friday?"]
    trust_remote_code: true # runs the Python in model/
    probes:
      active_tt_rank: model.pid_controller.rank_levels[active_rank_idx]
      pid_error: model.pid_controller.prev_err
      integral_accumulated: model.pid_controller.integral_err
      target_budget: model.pid_controller.target_budget
    checkpoints:
      - {id: tensor-train-untrained, label: "Tensor train, untrained", step: 0, source: model, init: random}
      - {id: tensor-train, label: "Tensor train, step 1,500", step: 1500, source: model}
