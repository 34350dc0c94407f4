# The same facts as sentences, whose every token is scored. See docs/evaluate.md.
task: capitals_perplexity
dataset_path: json
dataset_kwargs:
  data_files:
    test: scripts/lm-eval/capitals.jsonl
test_split: test
output_type: loglikelihood_rolling
doc_to_text: ""
doc_to_target: "Of {{cities | join(', ')}}, the capital of {{country}} is {{cities[capital]}}."
metric_list:
  - metric: word_perplexity
