"""Times one stream with and without drafts from an MTP head, at a forced acceptance.

    python bench/checkpoint.py qwen3.5-27b /tmp/qwen3.5-27b
    python bench/mtp.py /tmp/qwen3.5-27b

Random weights guess nothing right, so guesses are accepted by chance, and every step pays for a
whole draft. A reply is timed less one of a single token, which leaves out the prompt.
"""

import argparse
import statistics
import time

from hotseat import LLM, Counter, SamplingParams


def seconds(llm: LLM, prompt: int, tokens: int) -> float:
    params = SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True)
    start = time.perf_counter()
    llm.generate({"prompt_token_ids": list(range(prompt))}, params, use_tqdm=False)
    return time.perf_counter() - start


def measure(args: argparse.Namespace, config: dict[str, object] | None) -> tuple[float, float]:
    """Give the tokens a second, and the mean tokens a step."""
    with LLM(
        args.model,
        devices=args.devices,
        load_format=args.load_format,
        skip_tokenizer_init=True,
        max_model_len=args.prompt + args.tokens,
        max_num_seqs=8,
        speculative_config=config,
        use_tqdm_on_load=False,
    ) as llm:
        seconds(llm, args.prompt, args.tokens)  # It fills the prefix cache and captures graphs.
        decoding = statistics.median(
            seconds(llm, args.prompt, args.tokens) - seconds(llm, args.prompt, 1)
            for _ in range(args.runs)
        )
        totals = {m.name: m.value for m in llm.get_metrics() if isinstance(m, Counter)}
    accepted = totals.get("vllm:spec_decode_num_accepted_tokens", 0)
    drafts = totals.get("vllm:spec_decode_num_drafts", 0)
    return (args.tokens - 1) / decoding, 1 + accepted / max(drafts, 1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--devices", default="cuda:0")
    parser.add_argument("--load-format", default="auto", help="dummy needs only a config.json")
    parser.add_argument("--prompt", type=int, default=128, help="its tokens")
    parser.add_argument("--tokens", type=int, default=256, help="in each reply")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--guesses", type=int, nargs="+", default=[3], help="in each draft")
    parser.add_argument("--acceptance", type=float, default=2.5, help="mean tokens a step")
    args = parser.parse_args()

    plain, _ = measure(args, None)
    print(f"plain: {plain:.1f} tokens/s, {1000 / plain:.2f} ms a step", flush=True)
    for guesses in args.guesses:
        rate, length = measure(
            args,
            {
                "method": "mtp",
                "num_speculative_tokens": guesses,
                "rejection_sample_method": "synthetic",
                "synthetic_acceptance_length": args.acceptance,
            },
        )
        print(
            f"{guesses} guesses, forced to {length:.2f} tokens a step: {rate:.1f} tokens/s,",
            f"{1000 * length / rate:.2f} ms a step, {rate / plain:.2f} times",
            flush=True,
        )


if __name__ == "__main__":
    main()
