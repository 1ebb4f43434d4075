"""Writes tiny data sets and untrained models into the working directory. It runs in the trial's own environment."""

import json
import random
from pathlib import Path

import numpy as np
import spacy
import tokenizers
import transformers
from spacy.cli.init_config import init_config
from spacy.tokens import DocBin

random.seed(0)
WORDS = [f"w{each}" for each in range(500)]


def sentence():
    return " ".join(random.choices(WORDS, k=16))


def write(name, lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))


write("corpus.txt", (sentence() for _ in range(50_000)))
write("texts/train.jsonl", (json.dumps({"text": sentence()}) for _ in range(2000)))
write("triples.tsv", (f"{random.choice(WORDS)}\tr{each % 9}\t{random.choice(WORDS)}" for each in range(20_000)))
Path("samples").mkdir()
for index in range(512):
    np.save(f"samples/{index}.npy", np.random.rand(32).astype("float32"))

vocabulary = {word: index for index, word in enumerate(["<pad>", "<eos>", *WORDS])}
words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<pad>"))
words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")
size = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
for name, model in {
    "llama": transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(vocabulary), **size)),
    "bert": transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **size)),
}.items():
    model.save_pretrained(name)
    tokenizer.save_pretrained(name)

init_config(lang="en", pipeline=["tagger"]).to_disk("spacy.cfg")
english = spacy.blank("en")
for name, count in (("train", 500), ("dev", 50)):
    documents = [english(sentence()) for _ in range(count)]
    for token in (token for document in documents for token in document):
        token.tag_ = random.choice("NV")
    DocBin(docs=documents).to_disk(f"{name}.spacy")
