# One model on C4 and all tasks at once, for as many steps as the baseline's two phases (section 3.5.2).
# Each task is scored at its own best checkpoint.
format_version: 1
extends: baseline
title: "Table 11: mixing rates"
baseline:
  name: Pre-train, then fine-tune
variants:
  Equal:
    pretrain: {data: {task: all_equal, target_length: 512}, trainer: {steps: 786432}}
    finetune: false
    paper: {GLUE: 76.13, CNNDM: 19.02, SQuAD: 76.51, SGLUE: 63.37, EnDe: 23.89, EnFr: 34.31, EnRo: 26.78}
  Proportional, K = 2^16:
    pretrain: {data: {task: all_proportional_k16, target_length: 512}, trainer: {steps: 786432}}
    finetune: false
    paper: {GLUE: 80.45, CNNDM: 19.04, SQuAD: 77.25, SGLUE: 69.95, EnDe: 24.35, EnFr: 34.99, EnRo: 27.10}
  Proportional, K = 2^17:
    pretrain: {data: {task: all_proportional_k17, target_length: 512}, trainer: {steps: 786432}}
    finetune: false
    paper: {GLUE: 81.56, CNNDM: 19.12, SQuAD: 77.00, SGLUE: 67.91, EnDe: 24.36, EnFr: 35.00, EnRo: 27.25}
  Proportional, K = 2^18:
    pretrain: {data: {task: all_proportional_k18, target_length: 512}, trainer: {steps: 786432}}
    finetune: false
    paper: {GLUE: 81.67, CNNDM: 19.07, SQuAD: 78.17, SGLUE: 67.94, EnDe: 24.57, EnFr: 35.19, EnRo: 27.39}
  Proportional, K = 2^19:
    pretrain: {data: {task: all_proportional_k19, target_length: 512}, trainer: {steps: 786432}}
    finetune: false
    paper: {GLUE: 81.42, CNNDM: 19.24, SQuAD: 79.78, SGLUE: 67.30, EnDe: 25.21, EnFr: 36.30, EnRo: 27.76}
  Proportional, K = 2^20:
    pretrain: {data: {task: all_proportional_k20, target_length: 512}, trainer: {steps: 786432}}
    finetune: false
    paper: {GLUE: 80.80, CNNDM: 19.24, SQuAD: 80.36, SGLUE: 67.38, EnDe: 25.66, EnFr: 36.93, EnRo: 27.68}
  Proportional, K = 2^21:
    pretrain: {data: {task: all_proportional_k21, target_length: 512}, trainer: {steps: 786432}}
    finetune: false
    paper: {GLUE: 79.83, CNNDM: 18.79, SQuAD: 79.50, SGLUE: 65.10, EnDe: 25.82, EnFr: 37.22, EnRo: 27.13}
  Temperature, T = 2:
    pretrain: {data: {task: all_temperature_2, target_length: 512}, trainer: {steps: 786432}}
    finetune: false
    paper: {GLUE: 81.90, CNNDM: 19.28, SQuAD: 79.42, SGLUE: 69.92, EnDe: 25.42, EnFr: 36.72, EnRo: 27.20}
  Temperature, T = 4:
    pretrain: {data: {task: all_temperature_4, target_length: 512}, trainer: {steps: 786432}}
    finetune: false
    paper: {GLUE: 80.56, CNNDM: 19.22, SQuAD: 77.99, SGLUE: 69.54, EnDe: 25.04, EnFr: 35.82, EnRo: 27.45}
  Temperature, T = 8:
    pretrain: {data: {task: all_temperature_8, target_length: 512}, trainer: {steps: 786432}}
    finetune: false
    paper: {GLUE: 77.21, CNNDM: 19.10, SQuAD: 77.14, SGLUE: 66.07, EnDe: 24.55, EnFr: 35.35, EnRo: 27.17}
