# The start of C4, repeated until 2^35 tokens have been seen (section 3.4.2).
format_version: 1
extends: baseline
title: "Table 9: repeated data"
baseline:
  name: No repeats
variants:
  64 repeats:
    pretrain: {data: {max_tokens: 536870912}}  # 2^29
    paper: {GLUE: 82.87, CNNDM: 19.19, SQuAD: 80.97, SGLUE: 72.03, EnDe: 26.83, EnFr: 39.74, EnRo: 27.63}
  256 repeats:
    pretrain: {data: {max_tokens: 134217728}}  # 2^27
    paper: {GLUE: 82.62, CNNDM: 19.20, SQuAD: 79.78, SGLUE: 69.97, EnDe: 27.02, EnFr: 39.71, EnRo: 27.33}
  1,024 repeats:
    pretrain: {data: {max_tokens: 33554432}}  # 2^25
    paper: {GLUE: 79.55, CNNDM: 18.57, SQuAD: 76.27, SGLUE: 64.76, EnDe: 26.38, EnFr: 39.56, EnRo: 26.80}
  4,096 repeats:
    pretrain: {data: {max_tokens: 8388608}}  # 2^23
    paper: {GLUE: 76.34, CNNDM: 18.33, SQuAD: 70.92, SGLUE: 59.29, EnDe: 26.37, EnFr: 38.84, EnRo: 25.81}
