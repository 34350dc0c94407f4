# The same questions, for the model to go on with in its own words. See docs/evaluate.md.
task: capitals_written
dataset_path: json
dataset_kwargs:
  data_files:
    test: scripts/lm-eval/capitals.jsonl
test_split: test
output_type: generate_until
doc_to_text: "The capital of Spain is Madrid. The capital of {{country}} is"
doc_to_target: "{{cities[capital]}}"
generation_kwargs:
  until: ["\n"]
  do_sample: false
  max_gen_toks: 24
filter_list:
  - name: first_words
    filter:
      - function: regex
        regex_pattern: "^ ?([^.,]+)"
      - function: take_first
metric_list:
  - metric: exact_match
