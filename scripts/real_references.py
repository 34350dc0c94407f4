"""Record what transformers computes for real models, for the engine's tests.

python scripts/real_references.py > internal/engine/testdata/real.json
"""

import json
import random
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"

STORY = (
    "The lighthouse at Kerrow Point had 214 steps, and its keeper counted them every night. "
    "She kept a log in three columns: wind, visibility, and anything odd. On 9 March the third "
    'column read, "A café chair, washed up whole; 椅子 painted on its back." Nobody claimed it.\n\n'
    "def total(rows):\n    return sum(row.steps for row in rows)\n\n"
    "Years later, when the lamp was automated, she explained why she had stayed so long:"
)


def ledger(entries: int) -> str:
    """Give a long text whose late lines can be predicted only from early ones."""
    rng = random.Random(0)
    goods = ["salt", "rope", "lamp oil", "flour", "nails", "tea", "canvas", "soap"]
    facts = [
        f"crate {n} holds {rng.randint(2, 99)} kg of {rng.choice(goods)}" for n in range(entries)
    ]
    recalled = rng.sample(facts, entries // 4)
    return "".join(
        [f"Note that {fact}.\n" for fact in facts] + [f"Recall that {fact}.\n" for fact in recalled]
    )


def prompt_logprobs(network: Any, ids: torch.Tensor) -> torch.Tensor:
    logprobs: torch.Tensor = network(ids).logits[0, :-1].float().log_softmax(-1)
    return logprobs.gather(1, ids[0, 1:, None])[:, 0]


def greedy(network: Any, ids: torch.Tensor, count: int) -> list[int]:
    """Decode by hand, since generate() would apply the model's own settings and stop tokens."""
    tokens: list[int] = []
    cache = None
    for _ in range(count):
        output = network(ids, past_key_values=cache, use_cache=True)
        ids, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
        tokens.append(int(ids))
    return tokens


@torch.inference_mode()
def record(name: str, model: str, text: str, ranks: list[int], count: int = 64) -> dict[str, Any]:
    """Score a text and continue it by `count` tokens, for a test at each number of ranks."""
    prompt = AutoTokenizer.from_pretrained(model)(text).input_ids
    ids = torch.tensor([prompt])
    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    exact, tokens = prompt_logprobs(network, ids), greedy(network, ids, count)
    errors = {}
    for dtype in ("bfloat16", "float16"):
        network = AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
        errors[dtype] = float((prompt_logprobs(network, ids) - exact).abs().mean())
    return {
        "Name": name,
        "Model": model,
        "Text": text,
        "Ranks": ranks,
        "Prompt": prompt,
        "prompt_logprobs": [round(x, 5) for x in exact.tolist()],
        "Greedy": tokens,
        "Error16": errors,
    }


def main() -> None:
    references = [
        record("smollm2", SMOL, STORY, [1, 2, 3, 4]),
        record("smollm2-long", SMOL, ledger(100), [2]),  # Enough to try distant positions.
        record("gpt2", GPT2, STORY, [1, 2, 3, 4]),
        record("granite-moe", GRANITE, STORY.partition(" On 9 March")[0], [2], 16),
    ]
    print("[\n" + ",\n".join(json.dumps(r) for r in references) + "\n]")


if __name__ == "__main__":
    main()
