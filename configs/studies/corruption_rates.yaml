# How much of the text to corrupt (section 3.3.3).
format_version: 1
extends: baseline
title: "Table 6: corruption rates"
baseline:
  name: 15%
variants:
  10%:
    pretrain: {data: {noise_density: 0.1}}
    paper: {GLUE: 82.82, CNNDM: 19.00, SQuAD: 80.38, SGLUE: 69.55, EnDe: 26.87, EnFr: 39.28, EnRo: 27.44}
  25%:
    pretrain: {data: {noise_density: 0.25}}
    paper: {GLUE: 83.00, CNNDM: 19.54, SQuAD: 80.96, SGLUE: 70.48, EnDe: 27.04, EnFr: 39.83, EnRo: 27.47}
  50%:
    pretrain: {data: {noise_density: 0.5}}
    paper: {GLUE: 81.27, CNNDM: 19.32, SQuAD: 79.80, SGLUE: 70.33, EnDe: 27.01, EnFr: 39.90, EnRo: 27.49}
