"""Give some of the tiny checkpoints a random MTP head, and write what the head drafts.

This rewrites the fixtures in internal/hf/hftest/testdata/mtp. transformers doesn't run these heads,
so the head is written out here, around transformers' own decoder layer and with no cache.
"""

import copy
import json
import zlib
from typing import Any

import torch
import transformers
from references import GREEDY_MARGIN, TESTDATA, load, random_values
from safetensors.torch import save_file

# Each base, and whether its head's experts are stored one by one, as Qwen's own heads' are.
BASES = {"qwen3.5": False, "qwen3.5-text": False, "qwen3.5-moe": True, "qwen3-next": True}
DEPTH = 3
STEPS = 14  # The tokens of the reply after which the head drafts.


class Head(torch.nn.Module):  # type: ignore[misc]
    """A head with the names that a checkpoint has for it, after `mtp.`."""

    def __init__(self, base: Any) -> None:
        super().__init__()
        config = copy.deepcopy(base.config.get_text_config())
        config.num_hidden_layers, config.layer_types = 1, ["full_attention"]
        body = type(base.get_decoder())(config)
        self.layers, self.norm, self.run = body.layers, body.norm, body.forward
        self.pre_fc_norm_embedding = copy.deepcopy(body.norm)
        self.pre_fc_norm_hidden = copy.deepcopy(body.norm)
        self.fc = torch.nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)
        for name, tensor in self.named_parameters():
            tensor.copy_(random_values(base, name, tensor).half().bfloat16())

    def forward(self, embedded: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
        """Give each position's output, from its hidden state and the next token's embedding."""
        both = [self.pre_fc_norm_embedding(embedded), self.pre_fc_norm_hidden(hidden)]
        inputs = self.fc(torch.cat(both, dim=-1))
        output: torch.Tensor = self.run(inputs_embeds=inputs[None], use_cache=False)[0][0]
        return output

    def stored(self, one_by_one: bool) -> dict[str, torch.Tensor]:
        tensors = {f"mtp.{name}": tensor for name, tensor in self.named_parameters()}
        if one_by_one:
            experts = "mtp.layers.0.mlp.experts"
            gates, ups = tensors.pop(f"{experts}.gate_up_proj").chunk(2, dim=1)
            downs = tensors.pop(f"{experts}.down_proj")
            for role, stack in {"gate": gates, "up": ups, "down": downs}.items():
                tensors |= {f"{experts}.{i}.{role}_proj.weight": t for i, t in enumerate(stack)}
        return {name: tensor.bfloat16().contiguous() for name, tensor in tensors.items()}


def draft(base: Any, head: Head, ids: list[int]) -> torch.Tensor:
    """Give the logits of each of the tokens that the head drafts after ids: [DEPTH, vocabulary]."""
    hidden = base.get_decoder()(torch.tensor([ids[:-1]]), use_cache=False)[0][0]
    following, logits = ids[1:], []
    for _ in range(DEPTH):
        output = head(base.get_input_embeddings()(torch.tensor(following)), hidden)[-1:]
        logits.append(base.lm_head(output[0]))
        hidden, following = torch.cat([hidden, output]), [*following, int(logits[-1].argmax())]
    return torch.stack(logits)


def write(name: str, one_by_one: bool) -> None:
    torch.manual_seed(zlib.crc32(name.encode()))
    base = load(TESTDATA / name, torch.float32, allow_unused=True)
    case = json.loads((TESTDATA / name / "expected.json").read_text())[0]
    while True:  # A head is drawn again until none of its choices is near a tie.
        head = Head(base).eval()
        replies = [case["greedy"][:length] for length in range(1, STEPS + 1)]
        logits = torch.stack([draft(base, head, case["prompt"] + reply) for reply in replies])
        best = logits.topk(2).values
        if (best[..., 0] - best[..., 1]).min() > GREEDY_MARGIN:
            break
    save_file(head.stored(one_by_one), TESTDATA / "mtp" / f"{name}.safetensors")
    expected = {
        "drafts": logits.argmax(-1).tolist(),
        "logits": [[round(x, 5) for x in row] for row in logits[:, -1].tolist()],
    }
    (TESTDATA / "mtp" / f"{name}.json").write_text(json.dumps(expected) + "\n")
    print(f"{name}: {expected['drafts']}")


def main() -> None:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.set_grad_enabled(False)
    (TESTDATA / "mtp").mkdir(exist_ok=True)
    for name, one_by_one in BASES.items():
        write(name, one_by_one)


if __name__ == "__main__":
    main()
