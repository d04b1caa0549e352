# Ways to fine-tune fewer weights (section 3.5.1). All go on from the baseline's pre-training.
# The figures for d = 2048 are from the paper's Table 16, since Table 10 prints one row twice.
format_version: 1
extends: baseline
title: "Table 10: fine-tuning methods"
baseline:
  name: All weights
variants:
  Adapters, d = 32:
    finetune: {model: {adapter_size: 32}}
    paper: {GLUE: 80.52, CNNDM: 15.08, SQuAD: 79.32, SGLUE: 60.40, EnDe: 13.84, EnFr: 17.88, EnRo: 15.54}
  Adapters, d = 128:
    finetune: {model: {adapter_size: 128}}
    paper: {GLUE: 81.51, CNNDM: 16.62, SQuAD: 79.47, SGLUE: 63.03, EnDe: 19.83, EnFr: 27.50, EnRo: 22.63}
  Adapters, d = 512:
    finetune: {model: {adapter_size: 512}}
    paper: {GLUE: 81.54, CNNDM: 17.78, SQuAD: 79.18, SGLUE: 64.30, EnDe: 23.45, EnFr: 33.98, EnRo: 25.81}
  Adapters, d = 2048:
    finetune: {model: {adapter_size: 2048}}
    paper: {GLUE: 82.62, CNNDM: 18.30, SQuAD: 79.40, SGLUE: 68.61, EnDe: 25.64, EnFr: 36.92, EnRo: 26.93}
  Gradual unfreezing:
    finetune: {trainer: {gradual_unfreezing: true}}
    paper: {GLUE: 82.50, CNNDM: 18.95, SQuAD: 79.17, SGLUE: 70.79, EnDe: 26.71, EnFr: 39.02, EnRo: 26.93}
