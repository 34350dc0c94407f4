"""Write the expected vectors of models that embed or classify.

    python scripts/pooling_references.py           # Tiny random checkpoints, with their answers.
    python scripts/pooling_references.py --real    # The answers of four models on the Hub.

A model with sentence-transformers' files is run by that library, and any other by transformers.
"""

import argparse
import json
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
import torch
import transformers
from references import HALF_TYPES, TESTDATA, randomize
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

REAL_FILE = Path(__file__).resolve().parent.parent / "internal/engine/testdata/pooled.json"
LENGTHS = [1, 2, 16, 17, 41, 70]
SIZES = {
    "vocab_size": 40,
    "hidden_size": 48,
    "num_attention_heads": 3,
    "num_hidden_layers": 2,
    "max_position_embeddings": 72,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
DECODER = {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 16}
KEYS: dict[str, dict[str, Any]] = {
    "bert": {"intermediate_size": 32},
    "roberta": {"intermediate_size": 32, "type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "xlm-roberta": {"intermediate_size": 32, "type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "qwen3": {**DECODER, "tie_word_embeddings": True},
    "mistral": {**DECODER, "sliding_window": 24},
    "gpt2": {"n_inner": 32},
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 32},
}

Inputs = dict[str, torch.Tensor]
# A runner gives the vector of one input, before and after the model's activation.
Runner = Callable[[Inputs], tuple[torch.Tensor, torch.Tensor]]


def save(folder: Path, kind: str, auto: str, **keys: Any) -> Path:
    """Save a random model of one of transformers' Auto classes."""
    config = transformers.AutoConfig.for_model(kind, **SIZES, **KEYS[kind], **keys)
    model = getattr(transformers, auto).from_config(config)
    randomize(model)
    model.half().save_pretrained(folder)
    return folder


def save_pipeline(folder: Path, kind: str, mode: str, *rest: Any) -> Path:
    """Have sentence-transformers save a random model, with a pooling and any more modules."""
    save(folder, kind, "AutoModel")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "_": 1}, "?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="_").save_pretrained(
        folder
    )
    first = modules.Transformer(str(folder), model_kwargs={"dtype": torch.float16})
    pooling = modules.Pooling(KEYS[kind].get("word_embed_proj_dim", SIZES["hidden_size"]), mode)
    for parameter in (p for module in rest for p in module.parameters()):
        parameter.copy_((0.2 * torch.randn_like(parameter)).bfloat16().half())
    model = SentenceTransformer(modules=[first, pooling, *rest], device="cpu")
    model.half().save(str(folder), create_model_card=False)
    return folder


def rename_norms(folder: Path) -> None:
    """Give the norms the names that the first BERT checkpoints have."""
    path = folder / "model.safetensors"
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor.clone()
        for name, tensor in safetensors.torch.load_file(path).items()
    }
    safetensors.torch.save_file(tensors, path, metadata={"format": "pt"})


def name_architecture(folder: Path, name: str) -> None:
    """Call a base model by its family's usual name, as Qwen3-Embedding does."""
    path = folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "architectures": [name]}, indent=2))


def labels(*names: str) -> dict[str, Any]:
    return {"id2label": dict(enumerate(names))}


CLASSIFIER = "AutoModelForSequenceClassification"
VARIANTS: dict[str, Callable[[Path], Any]] = {
    "bert-mean": lambda f: save_pipeline(f, "bert", "mean", modules.Normalize()),
    "bert-dense": lambda f: save_pipeline(
        f, "bert", "cls", modules.Dense(48, 80), modules.Dense(80, 20, False, torch.nn.Identity())
    ),
    "bert-masked": lambda f: rename_norms(save(f, "bert", "AutoModelForMaskedLM")),
    "bert-classifier": lambda f: save(f, "bert", CLASSIFIER, **labels("bad", "fair", "good")),
    "roberta-masked": lambda f: save(f, "roberta", "AutoModelForMaskedLM"),
    "xlm-roberta-classifier": lambda f: save(f, "xlm-roberta", CLASSIFIER, **labels("LABEL_0")),
    "qwen3-embedding": lambda f: name_architecture(
        save_pipeline(f, "qwen3", "lasttoken", modules.Normalize()), "Qwen3ForCausalLM"
    ),
    "qwen3-classifier": lambda f: save(f, "qwen3", CLASSIFIER, **labels("LABEL_0")),
    "mistral-mean": lambda f: save_pipeline(f, "mistral", "mean"),
    "gpt2-classifier": lambda f: save(f, "gpt2", CLASSIFIER),
    "opt-mean": lambda f: name_architecture(save_pipeline(f, "opt", "mean"), "OPTForCausalLM"),
}


def pipeline_runner(model: Any) -> Runner:
    def run(inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        features, raw = dict(inputs), None
        for module in model:
            if isinstance(module, modules.Normalize):
                raw = features["sentence_embedding"][0]
            features = module(features)
        vector = features["sentence_embedding"][0]
        return vector if raw is None else raw, vector

    return run


def load(folder: Path, dtype: torch.dtype) -> Runner:
    if (folder / "modules.json").exists():
        return pipeline_runner(SentenceTransformer(str(folder), device="cpu").to(dtype).eval())
    auto = CLASSIFIER if folder.name.endswith("classifier") else "AutoModel"
    model = getattr(transformers, auto).from_pretrained(folder, dtype=dtype).eval()

    def run(inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        if auto == CLASSIFIER:
            logits = model(**inputs).logits[0]
            return logits, logits.sigmoid() if len(logits) == 1 else logits.softmax(0)
        first = model(**inputs).last_hidden_state[0, 0]
        return first, first / first.norm()

    return run


def draw(length: int, paired: bool) -> Inputs:
    inputs = {"input_ids": torch.randint(3, SIZES["vocab_size"], (1, length))}
    if paired and length % 2:
        inputs["token_type_ids"] = (torch.arange(length) >= length // 3).long()[None]
    return {**inputs, "attention_mask": torch.ones(1, length, dtype=torch.long)}


def numbers(values: Any) -> list[float]:
    return [float(f"{value:.7g}") for value in values.tolist()]


def tokens_of(inputs: Inputs) -> dict[str, Any]:
    case = {"tokens": inputs["input_ids"][0].tolist()}
    if "token_type_ids" in inputs and inputs["token_type_ids"].any():
        case["types"] = inputs["token_type_ids"][0].tolist()
    return case


def write_tiny(name: str, folder: Path) -> None:
    torch.manual_seed(zlib.crc32(name.encode()))
    shutil.rmtree(folder, ignore_errors=True)
    VARIANTS[name](folder)
    # A classifier gives few values, so it takes more inputs for a steady mean error.
    lengths = LENGTHS * (6 if name.endswith("classifier") else 1)
    batch = [draw(length, name.startswith("bert")) for length in lengths]
    answers = list(map(load(folder, torch.float32), batch))
    exact, errors = torch.stack([raw for raw, _ in answers]), {}
    for dtype_name, dtype in HALF_TYPES.items():
        rounded = torch.stack([raw for raw, _ in map(load(folder, dtype), batch)])
        errors[dtype_name] = float((rounded.float() - exact).abs().mean())
    cases = [
        {**tokens_of(inputs), "raw": numbers(raw), "vector": numbers(vector)}
        for inputs, (raw, vector) in zip(batch, answers, strict=True)
    ]
    (folder / "expected.json").write_text(json.dumps({"cases": cases, "error16": errors}) + "\n")
    for path in [*folder.glob("tokenizer*"), *folder.glob("generation_config.json")]:
        path.unlink()


TEXTS = [
    "",
    "How many people live in Berlin?",
    "Берлин — столица Германии. Η Αθήνα είναι μεγάλη πόλη.",
    "東京は日本の首都です。서울은 큽니다. 北京很大 🙂",
    "القاهرة مدينة كبيرة. दिल्ली एक बड़ा शहर है। Ça coûte très cher à Zürich.",
    " ".join(f"Stop {i} of the night train is {i * 37} km from the coast." for i in range(60)),
]
EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def write_real() -> None:
    """Write what encode and predict give for one batch, whose last text they cut short."""
    expected = {}
    texts: list[Any]
    for name in [*EMBEDDERS, CROSS_ENCODER]:
        if name == CROSS_ENCODER:
            model, texts = (
                CrossEncoder(name, device="cpu"),
                [(TEXTS[1], text) for text in TEXTS[1:]],
            )
            vectors = model.predict(texts)[:, None]
        else:
            model, texts = SentenceTransformer(name, device="cpu"), TEXTS
            vectors = model.encode(texts)
        expected[name] = [
            {
                **tokens_of(model.preprocess([text])),
                "vector": [round(v, 6) for v in vector.tolist()],
            }
            for text, vector in zip(texts, vectors, strict=True)
        ]
    REAL_FILE.write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true")
    with torch.no_grad():
        if parser.parse_args().real:
            write_real()
            return
        for name in VARIANTS:
            write_tiny(name, TESTDATA / "pooled" / name)


if __name__ == "__main__":
    main()
