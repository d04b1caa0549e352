# The final recipe for translation. Long outputs gain from beam search.
extends: baseline
model:
  decoding: {num_beams: 4, length_penalty: 0.6}
data:
  task: wmt_t2t_ende_v003
  target_length: 512
evaluation:
  keep_best: true
