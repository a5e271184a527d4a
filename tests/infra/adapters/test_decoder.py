"""`SidDecoder`, with tiny models of real architectures."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from sidflow import SidDecoder
from sidflow.lib.devices import training_device
from sidflow.lib.errors import InputError
from sidflow.tasks.exports.sids import sid_writer

TOKENS = [f"<{letter}_{code}>" for letter in "abcd" for code in range(16)]
WORDS = ["<pad>", "</s>", "<s>", "<unk>", "red", "steel", "kettle", "tent"]
PROMPTS = ["red steel kettle", "tent", "kettle <a_1><b_2><c_0><d_0>"]
SIZE = len(WORDS) + len(TOKENS) + 2
SHAPE = {"vocab_size": SIZE, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.5, "forced_eos_token_id": None}
CONFIGS = {
    "gpt2": SMALL | {"n_positions": 24},
    "gemma2": SMALL | {"intermediate_size": 16, "num_key_value_heads": 1, "final_logit_softcapping": 2.0},
    "bloom": SMALL,
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0},
    "bart": BART | {"decoder_start_token_id": 1},
}


def tokenizer_of(kind="gpt2", tokens=TOKENS):
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    if kind in ("gemma2", "bart"):
        words.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 2)])
    side = "right" if kind in ("t5", "bart") else "left"
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="</s>", padding_side=side
    )
    tokenizer.add_tokens(tokens)
    return tokenizer


def model_of(kind="gpt2"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SHAPE, **CONFIGS[kind])
    family = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    return family.from_config(config).eval()


@torch.no_grad()
def exact_scores(model, tokenizer, prompt, index, whole_vocabulary):
    """By the definition: each item alone, with no cache."""
    spelt = {item: tokenizer.convert_tokens_to_ids(tokens) for item, tokens in index.items()}
    asked, scores = tokenizer(prompt)["input_ids"], {}
    for item, own in spelt.items():
        if model.config.is_encoder_decoder:
            start = [model.config.decoder_start_token_id, *tokenizer("")["input_ids"]]
            output = model(input_ids=torch.tensor([asked]), decoder_input_ids=torch.tensor([start + own[:-1]]))
        else:
            output = model(torch.tensor([asked + own[:-1]]))
        scores[item] = 0
        for depth, logits in enumerate(output.logits[0, -len(own) :]):
            following = list({other[depth] for other in spelt.values() if other[:depth] == own[:depth]})
            scores[item] += float(logits[own[depth]] - (logits if whole_vocabulary else logits[following]).logsumexp(0))
    return scores


def by_generate(decoder, model, k, allowed=None, **options):
    inputs = decoder.tokenizer(PROMPTS, padding=True, return_tensors="pt", return_token_type_ids=False)
    options = {"num_beams": k, "length_penalty": 0.0, "max_new_tokens": 8} | options
    processor = decoder.logits_processor(allowed)
    for _ in range(2):  # one processor serves call after call
        written = model.generate(**inputs, logits_processor=[processor], num_return_sequences=k, **options)
    start = 0 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    return np.reshape(decoder.item_ids(written[:, start:]), (-1, k)).tolist()


@pytest.mark.parametrize("whole_vocabulary", [False, True])
@pytest.mark.parametrize("kind", CONFIGS)
def test_a_wide_beam_gives_every_item_its_exact_score(write_ids, kind, whole_vocabulary):
    (path, index), tokenizer, model = write_ids(20, removed=[1]), tokenizer_of(kind), model_of(kind)
    found = SidDecoder(path, tokenizer).search(model, PROMPTS, 25, whole_vocabulary=whole_vocabulary)
    for prompt, (items, scores) in zip(PROMPTS, found, strict=True):
        expected = exact_scores(model, tokenizer, prompt, index, whole_vocabulary)
        assert dict(zip(items, scores, strict=True)) == pytest.approx(expected, abs=1e-3)
        assert len(items) == 20 and scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("allowed", [None, [f"i{n}" for n in range(0, 60, 3)]], ids=["all", "some"])
@pytest.mark.parametrize("kind", ["gpt2", "t5", "bart"])
def test_generate_finds_the_same_items_through_the_processor(write_ids, kind, allowed):
    decoder, model = SidDecoder(write_ids()[0], tokenizer_of(kind)), model_of(kind)
    assert by_generate(decoder, model, 5, allowed) == decoder.generate(model, PROMPTS, 5, 5, allowed=allowed)


def test_sampling_defaults_and_training_mode_change_nothing_and_the_model_is_left_alone(write_ids):
    decoder, model = SidDecoder(write_ids()[0], tokenizer_of()), model_of()
    expected, head = decoder.search(model, PROMPTS), model.lm_head
    model.generation_config.update(do_sample=True, top_k=2, temperature=3.0, no_repeat_ngram_size=1)
    assert decoder.search(model.train(), PROMPTS) == expected and model.training and model.lm_head is head
    assert None not in np.ravel(by_generate(decoder, model, 4, num_beams=1)).tolist()


def test_a_filter_keeps_the_order_and_the_scores_of_what_it_passes(write_ids):
    decoder, model = SidDecoder(write_ids()[0], tokenizer_of()), model_of()
    (everything,), allowed = decoder.search(model, ["tent"], 60), {"i3", "i17", "i40", "gone"}
    (some,) = decoder.search(model, ["tent"], allowed=allowed)
    assert some.item_ids == [item for item in everything.item_ids if item in allowed]
    assert some.scores == pytest.approx([score for item, score in zip(*everything, strict=True) if item in allowed])
    assert decoder.generate(model, ["tent"], allowed=[]) == [[]] and decoder.generate(model, []) == []


def test_another_tools_ids_may_collide_or_begin_with_one_another(write_index):
    index = {"x": ["<a_1>", "<b_1>"], "y": ["<a_1>", "<b_1>"], "z": ["<a_1>", "<b_1>", "<c_1>"], "7": ["<a_2>"]}
    decoder, model = SidDecoder(write_index(index), tokenizer_of()), model_of()
    scores = dict(zip(*decoder.search(model, ["tent"])[0], strict=True))
    assert scores["x"] == scores["y"] and np.exp([scores[item] for item in "xz7"]).sum() == pytest.approx(1)
    assert sorted(decoder.generate(model, ["tent"], allowed=["y", 7])[0]) == ["7", "y"]
    assert sorted(by_generate(decoder, model, 3)[0]) == ["7", "x", "z"]


def test_a_csv_export_gives_the_same_items(write_ids, tmp_path):
    path, model = write_ids()[0], model_of()
    table = pq.read_table(path)
    table = table.set_column(0, "item_id", [["=1", "007", *table["item_id"].to_pylist()[2:]]])
    for name in "a.csv", "a.parquet", "a.index.json":
        sid_writer(name)(str(tmp_path / name), table.schema, [table])
    first, *others = (
        SidDecoder(each, tokenizer_of()).generate(model, ["tent"], 60) for each in sorted(tmp_path.glob("a.*"))
    )
    assert others == [first, first] and {"=1", "007"} < set(first[0])


def test_what_does_not_belong_together_is_refused(write_ids):
    path, model = write_ids(generation=2)[0], model_of()
    with pytest.raises(InputError, match="made for generation 1, and the table is of generation 2"):
        SidDecoder(path, tokenizer_of(tokens=[*TOKENS, "<generation_1>"]))
    with pytest.raises(InputError, match="lacks 1 of the IDs' tokens: '<a_0>'"):
        SidDecoder(path, tokenizer_of(tokens=TOKENS[1:]))
    decoder = SidDecoder(path, tokenizer_of(tokens=[*TOKENS, "<generation_1>", "<generation_2>"]))
    for prompts, options, words in (
        ("tent", {}, "is a list"),
        ([""], {}, "is empty"),
        (["tent " * 22], {}, "has 22 tokens, and this model has room for 21"),
        (["tent"], {"allowed": ["gone"]}, "none of the allowed"),
        (["tent"], {"k": 0}, "1 or more"),
    ):
        with pytest.raises(InputError, match=words):
            decoder.generate(model, prompts, **options)
    model.resize_token_embeddings(len(WORDS))
    with pytest.raises(InputError, match="resize_token_embeddings"):
        decoder.generate(model, ["tent"])


def test_the_prompt_is_read_once_on_the_device_at_hand(write_ids):
    decoder, model, shapes = SidDecoder(write_ids()[0], tokenizer_of()), model_of(), []
    expected = decoder.generate(model, PROMPTS[:1])
    model.to(training_device()).transformer.wte.register_forward_pre_hook(lambda _, ids: shapes.append(ids[0].shape))
    assert decoder.generate(model, PROMPTS[:1]) == expected
    assert shapes[0] == (1, 3) and {length for _, length in shapes[1:]} == {1}
