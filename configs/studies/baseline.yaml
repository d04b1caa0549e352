# The paper's baseline (section 3.1), ten times over, and what its pre-training is worth.
# The other studies extend this one, and in one output folder they share its runs.
format_version: 1
title: "Table 1: the baseline"
seeds: [0]
baseline:
  seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
  pretrain:
    extends: pretrain/baseline
    data: {text: "{data_dir}/c4", objective: iid_denoising, target_length: null}
    trainer: {keep_checkpoints: 1}
  finetune:
    extends: finetune/baseline
    data: {target_length: 512}
    trainer: {keep_checkpoints: 1}
  paper: {GLUE: 83.28, CNNDM: 19.24, SQuAD: 80.88, SGLUE: 71.36, EnDe: 26.98, EnFr: 39.82, EnRo: 27.65}
  paper_std: {GLUE: 0.235, CNNDM: 0.065, SQuAD: 0.343, SGLUE: 0.416, EnDe: 0.112, EnFr: 0.090, EnRo: 0.108}
tasks:
  GLUE: {task: glue_v002_proportional, average: glue, finetune: {data: {target_length: 84}}}
  CNNDM: {task: cnn_dailymail_v002, metric: rouge2}
  SQuAD: {task: squad_v010_allanswers, metric: em, finetune: {data: {target_length: 97}}}
  SGLUE: {task: super_glue_v102_proportional, average: super_glue, finetune: {data: {target_length: 62}}}
  EnDe: {task: wmt_t2t_ende_v003}
  EnFr: {task: wmt15_enfr_v003}
  EnRo: {task: wmt16_enro_v003}
tiny:
  # Every task adds seconds of tracing to a stage, and most inputs of the others would be cut off.
  subsets:
    glue_v002_proportional: [glue_sst2_v002, glue_mnli_v002, glue_mnli_matched_v002]
    super_glue_v102_proportional: [super_glue_cb_v102]
variants:
  No pre-training:
    pretrain: false
    paper: {GLUE: 66.22, CNNDM: 17.60, SQuAD: 50.31, SGLUE: 53.04, EnDe: 25.86, EnFr: 39.77, EnRo: 24.04}
