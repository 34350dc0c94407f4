# A small model-written task, for comparing two of lm-eval's back ends. See docs/evaluate.md.
task: capitals
dataset_path: json
dataset_kwargs:
  data_files:
    test: scripts/lm-eval/capitals.jsonl
test_split: test
output_type: multiple_choice
doc_to_text: "The capital of {{country}} is"
doc_to_choice: cities
doc_to_target: capital
metric_list:
  - metric: acc
  - metric: acc_norm
