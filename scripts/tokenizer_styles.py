"""The small tokenizers that tokenizer_fixtures.py writes, each stored as its family stores it."""

import io
import json
import tempfile
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizer_data import DATA, FRAGMENTS, generate, write
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
)
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer, WordPieceTrainer
from transformers import AutoTokenizer

VOCAB = 640
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BY_CASE = r"[^\r\n\p{L}\p{N}]?\p{Lu}*[\p{Ll}\p{Lo}\p{M}]+|\p{Lu}+|\p{N}|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def cased_words(ending: str, number: str) -> str:
    """The pattern of o200k and of Tekken, which differ in contractions and in numbers."""
    words = [f"{UPPER}*{LOWER}+", f"{UPPER}+{LOWER}*"]
    rest = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return "|".join([*(r"[^\r\n\p{L}\p{N}]?" + word + ending for word in words), number, rest])


# Training sees no emoji, CJK or brackets, so that those take several tokens.
CORPUS = [
    "".join(c for c in generate(-seed) if c < "\u3000" and c not in "<>[]\0")
    for seed in range(1, 3000)
]


def train(splitter: Any, normalizer: Any = None, first: tuple[str, ...] = ()) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.decoder = decoders.ByteLevel()
    trainer = BpeTrainer(
        vocab_size=VOCAB,
        initial_alphabet=pre.ByteLevel.alphabet(),
        special_tokens=list(first),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def then_bytes(*splitters: Any) -> Any:
    return pre.Sequence([*splitters, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def with_bos(tokenizer: Tokenizer, bos: str) -> Any:
    special = [(bos, tokenizer.token_to_id(bos))]
    return processors.TemplateProcessing(single=f"{bos} $A", special_tokens=special)


def train_sentencepiece(**options: Any) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=VOCAB + 128,
        byte_fallback=True,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def converted_sentencepiece() -> Tokenizer:
    """The SentencePiece model as the tokenizer.json of Llama 2 and Phi-3 has it."""
    source = AutoTokenizer.from_pretrained(DATA / "sentencepiece")
    tokenizer = Tokenizer.from_str(source.backend_tokenizer.to_str())
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.pre_tokenizer = None
    return tokenizer


# Each style writes its main files, and gives its model_type and tokenizer_config.json.
Style = tuple[str, dict[str, Any]]
LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


def save(tokenizer: Tokenizer, folder: Path, joined_merges: bool = False) -> None:
    content = json.loads(tokenizer.to_str())
    if joined_merges:
        content["model"]["merges"] = [" ".join(pair) for pair in content["model"]["merges"]]
    write(folder / "tokenizer.json", content)


def style_gpt2(folder: Path) -> Style:
    tokenizer = train(pre.ByteLevel(add_prefix_space=False))
    tokenizer.add_special_tokens([AddedToken("<|endoftext|>", normalized=True)])
    save(tokenizer, folder, joined_merges=True)
    return "gpt2", {}


def style_opt(folder: Path) -> Style:
    first = ("<s>", "<pad>", "</s>", "<unk>")
    train(pre.ByteLevel(add_prefix_space=False), first=first).model.save(str(folder))
    end = {"content": "</s>", "lstrip": False, "rstrip": False, "normalized": True}
    named = {"bos_token": end, "eos_token": end, "unk_token": end, "pad_token": "<pad>"}
    write(folder / "special_tokens_map.json", named)
    return "opt", {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True}


def style_llama3(folder: Path) -> Style:
    tokenizer = train(then_bytes(pre.Split(Regex(LLAMA3), "isolated")))
    content = json.loads(tokenizer.to_str())
    content["model"]["ignore_merges"] = True
    del content["model"]["merges"][-60:]  # Their tokens can now only be found whole.
    tokenizer = Tokenizer.from_str(json.dumps(content))
    bos, eos = "<|begin_of_text|>", "<|eot_id|>"
    tokenizer.add_special_tokens([bos, eos])
    tokenizer.post_processor = processors.Sequence(
        [processors.ByteLevel(), with_bos(tokenizer, bos)]
    )
    save(tokenizer, folder)
    named = {"bos_token": bos, "eos_token": eos}
    return "llama", {"tokenizer_class": "PreTrainedTokenizerFast", **named}


def style_qwen2(folder: Path) -> Style:
    split = pre.Split(Regex(LLAMA3.replace("{1,3}", "")), "isolated")
    tokenizer = train(then_bytes(split), normalizers.NFC())
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    save(tokenizer, folder, joined_merges=True)
    added = json.loads(tokenizer.to_str())["added_tokens"]
    added.append({"id": VOCAB + 3, "content": "<think>", "normalized": False, "special": False})
    return "qwen2", {
        "tokenizer_class": "Qwen2Tokenizer",
        "added_tokens_decoder": {token.pop("id"): token for token in added},
        "bos_token": None,
        "eos_token": "<|im_end|>",
        "unk_token": None,
    }


def style_sentencepiece(folder: Path) -> Style:
    model = train_sentencepiece(
        control_symbols=["[INST]", "[/INST]"], user_defined_symbols=["<think>"]
    )
    (folder / "tokenizer.model").write_bytes(model)
    return "llama", {
        "tokenizer_class": "LlamaTokenizer",
        "add_bos_token": True,
        **LLAMA_TOKENS,
    }


def style_llama2(folder: Path) -> Style:
    save(converted_sentencepiece(), folder)
    config = {"tokenizer_class": "LlamaTokenizer", "legacy": True, "pad_token": "<pad>"}
    return "llama", config | LLAMA_TOKENS


def style_mistral(folder: Path) -> Style:
    tokenizer = converted_sentencepiece()
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    save(tokenizer, folder)
    return "mistral", {"tokenizer_class": "LlamaTokenizer", **LLAMA_TOKENS}


def style_phi3(folder: Path) -> Style:
    tokenizer = converted_sentencepiece()
    turns = [AddedToken(text, rstrip=True, normalized=False) for text in ("<|user|>", "<|end|>")]
    tokenizer.add_special_tokens(["<|endoftext|>", *turns])
    tokenizer.add_tokens(["<mask>"])  # It is matched as the normalizer spells it.
    tokenizer.post_processor = processors.TemplateProcessing(single="$A")
    save(tokenizer, folder)
    config = {"tokenizer_class": "LlamaTokenizer", "eos_token": "<|endoftext|>"}
    return "phi3", LLAMA_TOKENS | config


def style_assorted_bytes(folder: Path) -> Style:
    """Byte-level components that the main families don't use."""
    splitter = then_bytes(
        pre.Split(".", "merged_with_previous"),
        pre.Split("_", "removed"),
        pre.Digits(individual_digits=True),
        pre.Split(Regex(BY_CASE), "isolated"),
    )
    squeeze = normalizers.Replace(Regex(" {3,}"), "  ")
    tokenizer = train(splitter, normalizers.Sequence([normalizers.NFKC(), squeeze]))
    tokenizer.add_special_tokens(["</s>", AddedToken("<mask>", lstrip=True, normalized=False)])
    tokenizer.add_tokens([AddedToken("hello", single_word=True), "世界", "<|", "<|im_start|>"])
    end = [("</s>", tokenizer.token_to_id("</s>"))]
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=end)
    save(tokenizer, folder)
    return "llama", {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "</s>",
        "turn_token": "<|im_start|>",
        "extra_special_tokens": {"end_of_turn": "<|im_end|>"},
    }


def style_assorted_characters(folder: Path) -> Style:
    """The same for a vocabulary of characters, with no byte fallback."""
    steps = [normalizers.NFD(), normalizers.Lowercase(), normalizers.Strip(left=False)]
    splitter = pre.Sequence([pre.Metaspace(), pre.Punctuation("contiguous"), pre.Digits()])
    tokenizer = train(splitter, normalizers.Sequence(steps), first=("<unk>", "<s>"))
    tokenizer.model.unk_token, tokenizer.model.fuse_unk = "<unk>", True
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    save(tokenizer, folder)
    return "llama", {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "unk_token": "<unk>",
        "additional_special_tokens": ["<think>"],  # Its own flag says that it isn't.
    }


GEMMA = {"tokenizer_class": "GemmaTokenizer", "add_bos_token": True}


def style_gemma_pieces(folder: Path) -> Style:
    """Runs of white space and HTML tags are user-defined pieces, and no space is put first."""
    runs = ["\n", "\n\n", "\n\n\n", "▁▁", "\t", "\t\t"]
    model = train_sentencepiece(
        add_dummy_prefix=False,
        user_defined_symbols=["<mask>", "<|im_start|>", *runs, "<div>", "</div>", "<s>"],
        **{f"{name}_id": i for i, name in enumerate(("pad", "eos", "bos", "unk"))},
        eos_piece="<eos>",
        bos_piece="<bos>",
    )
    (folder / "tokenizer.model").write_bytes(model)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
    added = {
        i: {"content": pieces.id_to_piece(i), "normalized": False, "special": i < 6}
        for i in range(pieces.piece_to_id("<0x00>"))
    }
    return "gemma2", GEMMA | {
        "added_tokens_decoder": added,
        "additional_special_tokens": ["<|im_start|>"],
    }


def style_gemma(folder: Path) -> Style:
    """The same vocabulary as Gemma 3 and 4 store theirs, with a token past the model's."""
    source = AutoTokenizer.from_pretrained(DATA / "gemma_pieces")
    tokenizer = Tokenizer.from_str(source.backend_tokenizer.to_str())
    tokenizer.add_special_tokens(["<|user|>", "<|end|>"])
    save(tokenizer, folder)
    own = {"image_token": "<|user|>"}
    return "gemma4", GEMMA | own | {
        "eot_token": "<|end|>",
        "model_specific_special_tokens": own,
        "extra_special_tokens": ["<|im_start|>"],
    }


def style_qwen3_5(folder: Path) -> Style:
    """Its config names Qwen2's class, whose pattern would cut words at their combining marks."""
    pattern = (
        LLAMA3.replace("{1,3}", "")
        .replace(r"?\p{L}+", r"?[\p{L}\p{M}]+")
        .replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
    )
    tokenizer = train(then_bytes(pre.Split(Regex(pattern), "isolated")), normalizers.NFC())
    turns = ["<|im_start|>", "<|im_end|>"]
    tokenizer.add_special_tokens(["<|endoftext|>", *turns])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    save(tokenizer, folder, joined_merges=True)
    return "qwen3_5", {
        "tokenizer_class": "Qwen2Tokenizer",
        "additional_special_tokens": turns,
        "bos_token": None,
        "eos_token": "<|im_end|>",
        "unk_token": None,
    }


def whole_words(pattern: str, first: tuple[str, ...] = ()) -> Tokenizer:
    """A tokenizer converted from tiktoken, which looks each word up before it merges."""
    tokenizer = train(then_bytes(pre.Split(Regex(pattern), "isolated")), first=first)
    tokenizer.model.ignore_merges = True
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


def style_gpt_oss(folder: Path) -> Style:
    tokenizer = whole_words(cased_words(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}"))
    tokenizer.add_special_tokens(["<|startoftext|>", "<|endoftext|>", "<|return|>", "<|end|>"])
    save(tokenizer, folder)
    return "gpt_oss", {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|startoftext|>",
        "eos_token": "<|return|>",
        "pad_token": "<|endoftext|>",
    }


def style_tekken(folder: Path) -> Style:
    first = ("<unk>", "<s>", "</s>", "[INST]", "[/INST]")
    tokenizer = whole_words(cased_words("", r"\p{N}"), first)
    tokenizer.post_processor = with_bos(tokenizer, "<s>")
    save(tokenizer, folder)
    return "mistral3", {"tokenizer_class": "LlamaTokenizerFast", "legacy": True, **LLAMA_TOKENS}


def style_glm(folder: Path) -> Style:
    tokenizer = whole_words(LLAMA3)
    tokenizer.add_special_tokens(["<|endoftext|>", "[gMASK]", "<|user|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    save(tokenizer, folder)
    return "glm4_moe", {
        "tokenizer_class": "PreTrainedTokenizer",
        "additional_special_tokens": ["[gMASK]", "<|user|>"],
        "eos_token": "<|endoftext|>",
    }


def style_gpt_neox(folder: Path) -> Style:
    """Runs of spaces are added tokens. The class drops this file's BOS."""
    first = ("<|endoftext|>", "<|padding|>")
    tokenizer = train(pre.ByteLevel(add_prefix_space=False), normalizers.NFC(), first)
    tokenizer.add_tokens([" " * n for n in range(24, 1, -1)])
    tokenizer.post_processor = with_bos(tokenizer, first[0])
    save(tokenizer, folder, joined_merges=True)
    return "gpt_neox", {"tokenizer_class": "GPTNeoXTokenizer"}


def style_olmo2(folder: Path) -> Style:
    """Its config names GPT-2's class, as Granite's does, but its pattern is the file's."""
    tokenizer = train(then_bytes(pre.Split(Regex(LLAMA3), "removed", invert=True)))
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    save(tokenizer, folder, joined_merges=True)
    named = dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>")
    return "olmo2", {"tokenizer_class": "GPT2Tokenizer", **named}


def train_wordpiece(normalizer: Any, **options: Any) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]", **options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    trainer = WordPieceTrainer(vocab_size=VOCAB, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator([*CORPUS, "世界 こんにちは 한국어"], trainer)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def style_bert(folder: Path) -> Style:
    """The file's own truncation and padding don't apply."""
    tokenizer = train_wordpiece(normalizers.BertNormalizer())
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=8)
    save(tokenizer, folder)
    return "bert", {}


def style_bert_cased(folder: Path) -> Style:
    train_wordpiece(None).model.save(str(folder))
    config = {"do_lower_case": False, "tokenize_chinese_chars": False}
    return "bert", {"tokenizer_class": "BertTokenizer", **config}


def style_wordpiece(folder: Path) -> Style:
    """With no class, the file's settings count."""
    normalizer = normalizers.BertNormalizer(clean_text=False, strip_accents=False)
    save(train_wordpiece(normalizer, max_input_chars_per_word=9), folder)
    return "bert", {"tokenizer_class": "PreTrainedTokenizerFast", "sep_token": "[SEP]"}


FAIRSEQ = ("<s>", "<pad>", "</s>", "<unk>")
MASK = AddedToken("<mask>", lstrip=True, normalized=False)


def style_roberta(folder: Path) -> Style:
    tokenizer = train(pre.ByteLevel(add_prefix_space=False), first=FAIRSEQ)
    tokenizer.add_special_tokens([MASK])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    save(tokenizer, folder, joined_merges=True)
    return "roberta", {}


def train_unigram(byte_fallback: bool) -> Tokenizer:
    """Its rules are NFKC's for the characters in use: all of them would take 240 kB."""
    used = "".join(map("".join, FRAGMENTS))
    sources = [*used, "e\u0301", "A\u0301", "ｶﾞ"]
    rules = {text: new for text in sources if (new := unicodedata.normalize("NFKC", text)) != text}
    rules |= dict.fromkeys("\t\n\r\u200b\u200d\ufeff▁", " ") | {"\x1c": "", "\x7f": ""}
    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as table:
        for rule in sorted(rules.items()):
            print(*(" ".join(f"{ord(c):X}" for c in side) for side in rule), sep="\t", file=table)
        table.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=model,
            vocab_size=400 + 256 * byte_fallback,
            byte_fallback=byte_fallback,
            normalization_rule_tsv=table.name,
            **{f"{name}_id": i for i, name in enumerate(("bos", "pad", "eos", "unk"))},
            minloglevel=2,
        )
    proto = ModelProto.FromString(model.getvalue())
    vocab = [(piece.piece, piece.score) for piece in proto.pieces]
    tokenizer = Tokenizer(models.Unigram(vocab, unk_id=3, byte_fallback=byte_fallback))
    charsmap = normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)
    tokenizer.normalizer = normalizers.Sequence(
        [charsmap, normalizers.Replace(Regex(" {2,}"), " ")]
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens([*FAIRSEQ, MASK])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>",
        pair="<s> $A </s> </s>:1 $B:1 </s>:1",
        special_tokens=[("<s>", 0), ("</s>", 2)],
    )
    return tokenizer


def style_xlm_roberta(folder: Path) -> Style:
    """The class cuts at white space, which the file doesn't, and has one token type."""
    save(train_unigram(byte_fallback=False), folder)
    return "bert", {"tokenizer_class": "XLMRobertaTokenizer"}


def style_unigram(folder: Path) -> Style:
    save(train_unigram(byte_fallback=True), folder)
    return "xlm-roberta", {"tokenizer_class": "PreTrainedTokenizerFast", "sep_token": "</s>"}


STYLES: list[Callable[[Path], Style]] = [
    style_gpt2,
    style_opt,
    style_llama3,
    style_qwen2,
    style_sentencepiece,
    style_llama2,
    style_mistral,
    style_phi3,
    style_assorted_bytes,
    style_assorted_characters,
    style_gemma_pieces,
    style_gemma,
    style_qwen3_5,
    style_gpt_oss,
    style_tekken,
    style_glm,
    style_gpt_neox,
    style_olmo2,
    style_bert,
    style_bert_cased,
    style_wordpiece,
    style_roberta,
    style_xlm_roberta,
    style_unigram,
]
