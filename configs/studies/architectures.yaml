# Five architectures, each under the denoising objective and as a language model (section 3.2).
# As a language model, the plain one predicts the whole text, and the others what follows a random split.
format_version: 1
extends: baseline
title: "Table 2: architectures"
baseline:
  name: Encoder-decoder, denoising
tiny:
  subsets: {super_glue_v102_proportional: []}  # With ten rows, a column is twelve more stages.
variants:
  Shared, denoising:
    pretrain: {model: {architecture: shared}}
    paper: {GLUE: 82.81, CNNDM: 18.78, SQuAD: 80.63, SGLUE: 70.73, EnDe: 26.72, EnFr: 39.03, EnRo: 27.46}
  6 + 6 layers, denoising:
    pretrain: {model: {num_layers: 6}}
    paper: {GLUE: 80.88, CNNDM: 18.97, SQuAD: 77.59, SGLUE: 68.42, EnDe: 26.38, EnFr: 38.40, EnRo: 26.95}
  Language model, denoising:
    pretrain: {model: {architecture: language_model}}
    paper: {GLUE: 74.70, CNNDM: 17.93, SQuAD: 61.14, SGLUE: 55.02, EnDe: 25.09, EnFr: 35.28, EnRo: 25.86}
  Prefix LM, denoising:
    pretrain: {model: {architecture: prefix_lm}}
    paper: {GLUE: 81.82, CNNDM: 18.61, SQuAD: 78.94, SGLUE: 68.11, EnDe: 26.43, EnFr: 37.98, EnRo: 27.39}
  Encoder-decoder, LM:
    pretrain: {data: {objective: prefix_lm}}
    paper: {GLUE: 79.56, CNNDM: 18.59, SQuAD: 76.02, SGLUE: 64.29, EnDe: 26.27, EnFr: 39.17, EnRo: 26.86}
  Shared, LM:
    pretrain: {model: {architecture: shared}, data: {objective: prefix_lm}}
    paper: {GLUE: 79.60, CNNDM: 18.13, SQuAD: 76.35, SGLUE: 63.50, EnDe: 26.62, EnFr: 39.17, EnRo: 27.05}
  6 + 6 layers, LM:
    pretrain: {model: {num_layers: 6}, data: {objective: prefix_lm}}
    paper: {GLUE: 78.67, CNNDM: 18.26, SQuAD: 75.32, SGLUE: 64.06, EnDe: 26.13, EnFr: 38.42, EnRo: 26.89}
  Language model, LM:
    pretrain: {model: {architecture: language_model}, data: {objective: lm}}
    paper: {GLUE: 73.78, CNNDM: 17.54, SQuAD: 53.81, SGLUE: 56.51, EnDe: 25.23, EnFr: 34.31, EnRo: 25.38}
  Prefix LM, LM:
    pretrain: {model: {architecture: prefix_lm}, data: {objective: prefix_lm}}
    paper: {GLUE: 79.68, CNNDM: 17.84, SQuAD: 76.87, SGLUE: 64.86, EnDe: 26.28, EnFr: 37.51, EnRo: 26.76}
