# Three unlike ways to learn from unlabelled text (section 3.3.1).
format_version: 1
extends: baseline
title: "Table 4: objectives"
baseline:
  name: Replace spans
variants:
  Prefix LM:
    pretrain: {data: {objective: prefix_lm}}
    paper: {GLUE: 80.69, CNNDM: 18.94, SQuAD: 77.99, SGLUE: 65.27, EnDe: 26.86, EnFr: 39.73, EnRo: 27.49}
  BERT-style:
    pretrain: {data: {objective: bert}}
    paper: {GLUE: 82.96, CNNDM: 19.17, SQuAD: 80.65, SGLUE: 69.85, EnDe: 26.78, EnFr: 40.03, EnRo: 27.41}
  Deshuffling:
    pretrain: {data: {objective: deshuffle}}
    paper: {GLUE: 73.17, CNNDM: 18.59, SQuAD: 67.61, SGLUE: 58.47, EnDe: 26.11, EnFr: 39.30, EnRo: 25.62}
