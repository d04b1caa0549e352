# Ways to spend four times the compute (section 3.6). The larger models have Large's widths.
format_version: 1
extends: baseline
title: "Table 13: scaling"
variants:
  4x steps:
    pretrain: {trainer: {steps: 2097152}}
    finetune: {trainer: {steps: 1048576}}
    paper: {GLUE: 85.33, CNNDM: 19.33, SQuAD: 82.45, SGLUE: 74.72, EnDe: 27.08, EnFr: 40.66, EnRo: 27.93}
  4x batch:
    pretrain: {data: {tokens_per_batch: 262144}}
    finetune: {data: {tokens_per_batch: 262144}}
    paper: {GLUE: 84.60, CNNDM: 19.42, SQuAD: 82.52, SGLUE: 74.64, EnDe: 27.07, EnFr: 40.60, EnRo: 27.84}
  2x size, 2x steps:
    pretrain: {model: {d_model: 1024, d_ff: 4096, num_heads: 16, num_layers: 16}, trainer: {steps: 1048576}}
    finetune: {trainer: {steps: 524288}}
    paper: {GLUE: 86.18, CNNDM: 19.66, SQuAD: 84.18, SGLUE: 77.18, EnDe: 27.52, EnFr: 41.03, EnRo: 28.19}
  4x size:
    pretrain: {model: {d_model: 1024, d_ff: 4096, num_heads: 16, num_layers: 32}}
    paper: {GLUE: 85.91, CNNDM: 19.73, SQuAD: 83.86, SGLUE: 78.04, EnDe: 27.47, EnFr: 40.71, EnRo: 28.10}
  Ensemble of 4:
    ensemble: 4
    paper: {GLUE: 84.77, CNNDM: 20.10, SQuAD: 83.09, SGLUE: 71.74, EnDe: 28.05, EnFr: 40.53, EnRo: 28.57}
  Ensemble of 4, one pre-training:
    ensemble: 4
    share_pretraining: true
    paper: {GLUE: 84.05, CNNDM: 19.57, SQuAD: 82.36, SGLUE: 71.55, EnDe: 27.55, EnFr: 40.22, EnRo: 28.09}
