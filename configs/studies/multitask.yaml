# Multi-task learning, with and without fine-tuning after it (section 3.5.3). Every mixture has K = 2^19.
# The experiments under multitask/ are the same chains, one run at a time.
format_version: 1
extends: baseline
title: "Table 12: multi-task pre-training"
baseline:
  name: Unsupervised, then fine-tuning
variants:
  Multi-task:
    pretrain: {data: {task: all_proportional_k19, target_length: 512}, trainer: {steps: 786432}}
    finetune: false
    paper: {GLUE: 81.42, CNNDM: 19.24, SQuAD: 79.78, SGLUE: 67.30, EnDe: 25.21, EnFr: 36.30, EnRo: 27.76}
  Multi-task, then fine-tuning:
    pretrain: {data: {task: all_proportional, target_length: 512}}
    paper: {GLUE: 83.11, CNNDM: 19.12, SQuAD: 80.26, SGLUE: 71.03, EnDe: 27.08, EnFr: 39.80, EnRo: 28.07}
  Leave-one-out:
    pretrain: {data: {task: "leave_one_out_{task}", target_length: 512}}
    paper: {GLUE: 81.98, CNNDM: 19.05, SQuAD: 79.97, SGLUE: 71.68, EnDe: 26.93, EnFr: 39.79, EnRo: 27.87}
  Supervised only:
    pretrain: {data: {task: supervised_proportional, target_length: 512}}
    paper: {GLUE: 79.93, CNNDM: 18.96, SQuAD: 77.38, SGLUE: 65.36, EnDe: 26.81, EnFr: 40.13, EnRo: 28.04}
