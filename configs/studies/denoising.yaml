# Simpler forms of BERT's objective (section 3.3.2).
format_version: 1
extends: baseline
title: "Table 5: kinds of denoising"
baseline:
  name: Replace spans
variants:
  BERT-style:
    pretrain: {data: {objective: bert}}
    paper: {GLUE: 82.96, CNNDM: 19.17, SQuAD: 80.65, SGLUE: 69.85, EnDe: 26.78, EnFr: 40.03, EnRo: 27.41}
  MASS-style:
    pretrain: {data: {objective: mass}}
    paper: {GLUE: 82.32, CNNDM: 19.16, SQuAD: 80.10, SGLUE: 69.28, EnDe: 26.79, EnFr: 39.89, EnRo: 27.55}
  Drop tokens:
    pretrain: {data: {objective: drop_tokens}}
    paper: {GLUE: 84.44, CNNDM: 19.31, SQuAD: 80.52, SGLUE: 68.67, EnDe: 27.07, EnFr: 39.76, EnRo: 27.82}
