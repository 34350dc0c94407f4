"""Write what sentence-transformers makes of the texts in scenarios/testdata/embeddings/texts.json.

    python scripts/embedding_references.py

Needs sentence-transformers. Each text runs by itself in float32, so no padding has a say.
"""

import base64
import json
from pathlib import Path

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

DATA = Path(__file__).parent.parent / "scenarios/testdata/embeddings"
EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FLOAT32 = {"device": "cpu", "model_kwargs": {"dtype": torch.float32}}


def main() -> None:
    texts = json.loads((DATA / "texts.json").read_text(encoding="utf-8"))
    texts.append(" ".join(texts * 4))  # No model's context holds this one.
    expected: dict[str, list[object]] = {}
    for name in EMBEDDERS:
        vectors = SentenceTransformer(name, **FLOAT32).encode(texts, batch_size=1)
        expected[name] = [base64.b64encode(v.astype("<f4").tobytes()).decode() for v in vectors]
    # The first text is the query of each. The long one is then the query of the first, and its own.
    pairs = [*((texts[0], text) for text in texts), (texts[-1], texts[0]), (texts[-1], texts[-1])]
    expected[RERANKER] = CrossEncoder(RERANKER, **FLOAT32).predict(pairs, batch_size=1).tolist()
    (DATA / "expected.json").write_text(json.dumps(expected, indent=0) + "\n")


if __name__ == "__main__":
    main()
