"""The calls of an open `LLM`."""

import os
import pickle
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

import tiny
from hotseat import LLM, RequestError, SamplingParams, TextPrompt, TokensPrompt, _inputs
from support import cpu_only, holders

GREEDY = SamplingParams(temperature=0)
HELLO = [{"role": "user", "content": "Hello"}]
UNCUT = {"truncation": "do_not_truncate", "max_length": 1, "padding": False}


@pytest.fixture(scope="module")
def llm(model: str) -> Iterator[LLM]:
    with LLM(model, tensor_parallel_size=2, max_model_len=4000) as llm:
        yield llm


def says(token: str, **fields: Any) -> SamplingParams:
    return SamplingParams(temperature=0, logit_bias={ord(token): 100}, **fields)


def test_an_output_has_vllms_fields(llm: LLM) -> None:
    (output,) = llm.generate("hé", says("z", max_tokens=3))
    assert (output.prompt, output.prompt_token_ids) == ("hé", list("hé".encode()))
    assert (output.finished, output.prompt_logprobs, output.num_cached_tokens) == (True, None, 0)
    (choice,) = output.outputs
    assert (choice.index, choice.text, choice.token_ids) == (0, "zzz", list(b"zzz"))
    assert (choice.finish_reason, choice.stop_reason, choice.finished()) == ("length", None, True)
    assert (choice.cumulative_logprob, choice.logprobs) == (None, None)
    assert pickle.loads(pickle.dumps(output)) == output


class Array:
    """Stands for NumPy's and PyTorch's."""

    def __init__(self, value: object) -> None:
        self.tolist = lambda: value


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"prompts": ["ab"]}, "ab"),
        ({"prompts": (text for text in ["ab"])}, "ab"),
        ({"prompts": TextPrompt(prompt="ab")}, "ab"),
        ({"prompts": [TokensPrompt(prompt_token_ids=[97, 98])]}, None),
        ({"prompts": [97, 98]}, None),
        ({"prompts": [(97, 98)]}, None),
        ({"prompts": Array([[97, 98]])}, None),
        ({"prompts": {"prompt_token_ids": [Array(97), 98], "prompt": "label"}}, "label"),
        ({"prompt_token_ids": [[97, 98]]}, None),
        ({"prompts": "label", "prompt_token_ids": [[97, 98]]}, "label"),
        ({"prompts": "abc", "tokenization_kwargs": {"truncation": True, "max_length": 2}}, "abc"),
        ({"prompts": "ab", "tokenization_kwargs": UNCUT}, "ab"),
        (
            {
                "prompts": "xab",
                "sampling_params": SamplingParams(truncate_prompt_tokens=2),
                "tokenization_kwargs": {"truncate_prompt_tokens": None},
            },
            "xab",
        ),
    ],
)
def test_each_form_of_a_prompt(llm: LLM, arguments: dict[str, Any], text: str | None) -> None:
    (output,) = llm.generate(**arguments)
    assert (output.prompt, output.prompt_token_ids) == (text, [97, 98])


def test_no_prompts_give_no_outputs(llm: LLM) -> None:
    assert llm.generate([]) == llm.chat([]) == []


def test_each_prompt_may_have_its_own_parameters(llm: LLM) -> None:
    letters = [chr(ord("a") + i % 26) for i in range(3000)]  # More than run at once.
    outputs = llm.generate(["x"] * len(letters), [says(c, max_tokens=1) for c in letters])
    assert [output.outputs[0].text for output in outputs] == letters


def test_a_call_too_large_for_one_request_is_split(llm: LLM) -> None:
    # Each choice holds its own copy of the allowed tokens, so 8 of these prompts fill a request.
    params = SamplingParams(n=2, max_tokens=1, allowed_token_ids=[ord("7")] * 1_000_000)
    prompts = ["x" * (1 + i) for i in range(17)]
    outputs = llm.generate(["first", *prompts], [GREEDY] + [params] * 17)[1:]
    assert [bytes(output.prompt_token_ids).decode() for output in outputs] == prompts
    assert all([(c.index, c.text) for c in o.outputs] == [(0, "7"), (1, "7")] for o in outputs)
    for place in (4, 11, 16):
        bad = ["first", *prompts[:place], "", *prompts[place + 1 :]]
        with pytest.raises(RequestError, match=rf"^prompt\[{1 + place}\]: the prompt has no"):
            llm.generate(bad, [GREEDY] + [params] * 17)


def test_a_long_call_goes_in_pieces_that_keep_their_places(llm: LLM) -> None:
    prompts = ["x" * 1000 + f"{i:03}" for i in range(250)]
    pieces = list(_inputs.in_pieces(list(range(250)), _inputs.parse_all(prompts)))
    assert [len(piece) for piece in pieces] == [33, 66, 151]
    outputs = llm.generate(prompts, says("z", max_tokens=1))
    assert [bytes(output.prompt_token_ids).decode() for output in outputs] == prompts
    for place in (32, 33, 249):
        with pytest.raises(RequestError, match=rf"^prompt\[{place}\]: the prompt has no"):
            llm.generate([*prompts[:place], "", *prompts[place + 1 :]], GREEDY)


def test_a_seed_repeats(llm: LLM) -> None:
    def draw(seed: int) -> list[int]:
        return llm.generate("x", SamplingParams(seed=seed))[0].outputs[0].token_ids

    assert draw(2**62 + 1) == draw(2**62 + 1) != draw(2**62)


def test_the_ways_to_stop(llm: LLM) -> None:
    def ending(params: SamplingParams, prompt: str = "x") -> tuple[object, ...]:
        choice = llm.generate(prompt, params)[0].outputs[0]
        return choice.text, choice.finish_reason, choice.stop_reason

    assert ending(says("z", stop="zz")) == ("", "stop", "zz")
    assert ending(says("z", stop=["zz"], include_stop_str_in_output=True)) == ("zz", "stop", "zz")
    assert ending(says("z", stop_token_ids=[ord("z")])) == ("", "stop", ord("z"))
    assert ending(says(chr(tiny.EOS))) == ("", "stop", None)
    endless = says(chr(tiny.EOS), ignore_eos=True, skip_special_tokens=False, max_tokens=2)
    assert ending(endless) == ("</s></s>", "length", None)
    assert ending(says("z", detokenize=False)) == ("", "length", None)
    for limit in (None, 100):  # The end of the context cuts both short.
        assert ending(says("z", max_tokens=limit), "x" * 3997) == ("zzz", "length", None)


def test_logprobs_of_an_output_are_those_of_the_same_text_as_a_prompt(llm: LLM) -> None:
    choice = llm.generate("ab", SamplingParams(temperature=0, logprobs=2))[0].outputs[0]
    scores = [at[token] for at, token in zip(choice.logprobs, choice.token_ids, strict=True)]
    assert {len(at) for at in choice.logprobs} == {2}
    assert {score.rank for score in scores} == {1}
    assert "".join(score.decoded_token for score in scores) == choice.text
    assert choice.cumulative_logprob == pytest.approx(sum(score.logprob for score in scores))

    (again,) = llm.generate("ab" + choice.text, SamplingParams(prompt_logprobs=True, max_tokens=1))
    assert again.prompt_logprobs[0] is None
    pairs = zip(again.prompt_logprobs[2:], choice.token_ids, strict=True)
    assert [at[token].logprob for at, token in pairs] == pytest.approx(
        [score.logprob for score in scores],
        abs=0.1,  # A GPU rounds to 16 bits, and differently for a prompt.
    )


def test_chat_is_generate_after_the_template(llm: LLM) -> None:
    (output,) = llm.chat(HELLO, says("z", max_tokens=2, logprobs=0))
    assert output.prompt == "<s>user: Hello\nassistant:"
    assert output.prompt_token_ids == [tiny.BOS, *b"user: Hello\nassistant:"]
    assert (output.outputs[0].text, len(output.outputs[0].logprobs)) == ("zz", 2)

    outputs = llm.chat(
        [HELLO, HELLO * 2],
        SamplingParams(n=2),
        chat_template="{{ messages | length }} {{ tools[0].name }} {{ mood }}",
        tools=[{"name": "clock"}],
        chat_template_kwargs={"mood": "calm"},
    )
    assert [(o.prompt, len(o.outputs)) for o in outputs] == [
        ("1 clock calm", 2),
        ("2 clock calm", 2),
    ]
    (output,) = llm.chat(HELLO, add_generation_prompt=False, continue_final_message=True)
    assert output.prompt == "<s>user: Hello"
    (output,) = llm.chat(iter(HELLO), chat_template_kwargs={"add_generation_prompt": False})
    assert output.prompt == "<s>user: Hello\n"


@pytest.mark.parametrize("messages", ["Hello", HELLO[0], None, ["Hello"], [[]]])
def test_what_is_no_conversation_is_refused(llm: LLM, messages: Any) -> None:
    for call in (llm.chat, llm.get_tokenizer().apply_chat_template):
        with pytest.raises(RequestError, match="messages"):
            call(messages)


def test_the_tokenizer_and_the_config(llm: LLM, model: str) -> None:
    tokenizer = llm.get_tokenizer()
    assert tokenizer.encode("a</s>") == tokenizer("a</s>").input_ids == [97, tiny.EOS]
    assert tokenizer(["a", "b"])["input_ids"] == [[97], [98]]
    assert tokenizer.decode([97, tiny.EOS]) == "a</s>"
    assert tokenizer.batch_decode([[97, tiny.EOS]], skip_special_tokens=True) == ["a"]
    assert (tokenizer.eos_token, tokenizer.eos_token_id) == ("</s>", tiny.EOS)
    assert (tokenizer.bos_token_id, tokenizer.pad_token_id) == (tiny.BOS, None)
    assert len(tokenizer) == tiny.VOCAB
    assert tokenizer.apply_chat_template(HELLO) == [tiny.BOS, *b"user: Hello\n"]
    texts = tokenizer.apply_chat_template([HELLO], tokenize=False, add_generation_prompt=True)
    assert texts == ["<s>user: Hello\nassistant:"]
    with pytest.raises(RequestError, match="return_tensors"):
        tokenizer.apply_chat_template(HELLO, return_tensors="pt")
    config = llm.llm_engine.model_config
    assert (config.model, config.max_model_len) == (model, 4000)


@pytest.mark.parametrize(
    ("arguments", "param", "message"),
    [
        ({"sampling_params": SamplingParams(temperature=-1)}, "temperature", "not -1"),
        ({"sampling_params": SamplingParams(temperature="hot")}, "temperature", "temperature"),
        ({"sampling_params": SamplingParams(top_p=float("nan"))}, None, "can't be sent"),
        ({"sampling_params": SamplingParams(n=0)}, "n", "not 0"),
        ({"sampling_params": SamplingParams(n=2.0)}, "n", "not 2.0"),
        ({"sampling_params": SamplingParams(n=None), "prompts": ["x", "y"]}, "n", "not None"),
        ({"sampling_params": SamplingParams(output_kind=1)}, "output_kind", "not 1"),
        ({"sampling_params": SamplingParams(allowed_token_ids=[])}, "allowed_token_ids", "empty"),
        ({"sampling_params": SamplingParams(best_of=3)}, "best_of", "not supported"),
        ({"sampling_params": SamplingParams(bad_words=[""])}, "bad_words", "empty"),
        ({"sampling_params": SamplingParams(logits_processors=[len])}, "logits_processors", "not"),
        ({"sampling_params": SamplingParams(guided_decoding=object())}, "guided_decoding", "must"),
        ({"sampling_params": [GREEDY] * 2}, "sampling_params", "2 entries for 1 prompts"),
        ({"prompts": ["x", "x" * 4000]}, "prompt", r"prompt\[1\].*4000 tokens"),
        ({"prompts": [tiny.VOCAB]}, "prompt", "258"),
        ({"prompts": b"x"}, "prompt", "not b'x'"),
        ({"prompts": ["x", None]}, "prompt", "not None"),
        ({"prompts": {"prompt": "x", "multi_modal_data": {}}}, "multi_modal_data", "not supported"),
        ({"lora_request": object()}, "lora_request", "must be hotseat's LoRARequest"),
        ({"tokenization_kwargs": {"padding": True}}, "padding", "not supported"),
    ],
)
def test_a_bad_call_is_refused_by_name(
    llm: LLM, arguments: dict[str, Any], param: str | None, message: str
) -> None:
    with pytest.raises(RequestError, match=message) as refusal:
        llm.generate(**{"prompts": "x"} | arguments)
    assert isinstance(refusal.value, ValueError)
    assert pickle.loads(pickle.dumps(refusal.value)).param == param


def test_the_bar_counts_prompts(llm: LLM, capsys: pytest.CaptureFixture[str]) -> None:
    llm.generate(["a", "b", "c"], SamplingParams(n=2))
    assert "3/3" in capsys.readouterr().err
    llm.generate("a", use_tqdm=False)
    assert capsys.readouterr() == ("", "")


def test_ctrl_c_cancels_a_call_and_leaves_the_model_usable(llm: LLM) -> None:
    class Interrupter:
        def __init__(self, **_: object) -> None:
            self.update = lambda _: os.kill(os.getpid(), signal.SIGINT)
            self.close = lambda: None

    before = holders()
    prompts = ["x" * 3999] + ["x"] * 50_000  # The first has room for one token.
    with pytest.raises(KeyboardInterrupt):
        llm.generate(prompts, SamplingParams(temperature=0, max_tokens=None), use_tqdm=Interrupter)
    # Had those gone on, this would wait behind 200 million tokens.
    assert llm.generate("x", says("z", max_tokens=1))[0].outputs[0].text == "z"
    assert holders() == before


def test_threads_share_a_model(llm: LLM) -> None:
    def ask(letter: str) -> str:
        return llm.generate("x", says(letter, max_tokens=20), use_tqdm=False)[0].outputs[0].text

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, "abcdefgh" * 4)) == [c * 20 for c in "abcdefgh" * 4]


@cpu_only
def test_no_parameters_means_the_models_own(other_model: str) -> None:
    with LLM(other_model) as llm:
        defaults = llm.get_default_sampling_params()
        assert defaults == SamplingParams(temperature=0.5, top_k=1, max_tokens=5)
        greedy = llm.generate("x", GREEDY)[0].outputs[0].text
        assert llm.generate("x")[0].outputs[0].text == greedy[:5]
