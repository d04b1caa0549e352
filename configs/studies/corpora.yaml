# Other text to pre-train on (section 3.4.1). Each is a folder of text or JSON Lines under --data-dir.
# `t5keras c4` builds the first three, with --unfiltered, --domains and --urls.
format_version: 1
extends: baseline
title: "Table 8: corpora"
baseline:
  name: C4
variants:
  C4, unfiltered:
    pretrain: {data: {text: "{data_dir}/c4_unfiltered"}}
    paper: {GLUE: 81.46, SGLUE: 68.04}
  RealNews-like:
    pretrain: {data: {text: "{data_dir}/realnews_like"}}
    paper: {GLUE: 83.83, SGLUE: 72.38}
  WebText-like:
    pretrain: {data: {text: "{data_dir}/webtext_like"}}
    paper: {GLUE: 84.03, SGLUE: 71.40}
  Wikipedia:
    pretrain: {data: {text: "{data_dir}/wikipedia"}}
    paper: {GLUE: 81.85, SGLUE: 68.01}
  Wikipedia and books:
    pretrain: {data: {text: ["{data_dir}/wikipedia", "{data_dir}/books"]}}
    paper: {GLUE: 83.65, SGLUE: 73.24}
