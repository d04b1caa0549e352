# Corrupting whole spans, 15% of the text in all (section 3.3.4).
format_version: 1
extends: baseline
title: "Table 7: span lengths"
baseline:
  name: Independent tokens
variants:
  Spans of 2:
    pretrain: {data: {objective: span_corruption, mean_span_length: 2}}
    paper: {GLUE: 83.54, CNNDM: 19.39, SQuAD: 82.09, SGLUE: 72.20, EnDe: 26.76, EnFr: 39.99, EnRo: 27.63}
  Spans of 3:
    pretrain: {data: {objective: span_corruption, mean_span_length: 3}}
    paper: {GLUE: 83.49, CNNDM: 19.62, SQuAD: 81.84, SGLUE: 72.53, EnDe: 26.86, EnFr: 39.65, EnRo: 27.62}
  Spans of 5:
    pretrain: {data: {objective: span_corruption, mean_span_length: 5}}
    paper: {GLUE: 83.40, CNNDM: 19.24, SQuAD: 82.05, SGLUE: 72.23, EnDe: 26.88, EnFr: 39.40, EnRo: 27.53}
  Spans of 10:
    pretrain: {data: {objective: span_corruption, mean_span_length: 10}}
    paper: {GLUE: 82.85, CNNDM: 19.33, SQuAD: 81.84, SGLUE: 70.44, EnDe: 26.79, EnFr: 39.49, EnRo: 27.69}
