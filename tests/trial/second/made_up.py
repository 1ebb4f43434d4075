"""Writes small data sets into the working directory. It runs in the trial's own environment."""

import json
import random
from pathlib import Path

import numpy as np
from PIL import Image

random.seed(0)
np.random.seed(0)
WORDS = [f"w{each}" for each in range(500)]


def sentence(length=16):
    return " ".join(random.choices(WORDS, k=length))


def labelled():
    label = random.randrange(5)
    return f"__label__{label} {sentence()} {random.choice(WORDS[label * 20 : label * 20 + 30])}"


def write(name, lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def series():
    values = np.sin(np.arange(300) / 4 + random.random() * 6) + np.random.rand(300)
    return json.dumps({"start": "2020-01-01 00:00", "target": values.round(3).tolist()})


write("corpus.txt", (sentence() for _ in range(50_000)))
write("series/data.json", (series() for _ in range(200)))
for name, count in (("train", 4000), ("dev", 200), ("test", 200)):
    write(f"labelled/{name}.txt", (labelled() for _ in range(count)))
    sources = [sentence(8) for _ in range(count)]
    write(f"pairs/{name}.src", sources)
    write(f"pairs/{name}.trg", (" ".join(reversed(each.split())) for each in sources))
np.save("samples.npy", np.random.rand(4096, 1, 28, 28).astype("float32"))
for name, side in (("small", 64), ("large", 1500)):
    Path(name).mkdir()
    for index in range(10):
        Image.fromarray(np.random.randint(256, size=(side, side, 3), dtype="uint8")).save(f"{name}/{index}.jpg")
Path("images").symlink_to("small")

stack = {
    "type": "transformer",
    "num_layers": 1,
    "num_heads": 2,
    "hidden_size": 64,
    "ff_size": 128,
    "embeddings": {"embedding_dim": 64},
}
data = {name: f"pairs/{name}" for name in ("train", "dev", "test")}
languages = {name: {"lang": name, "level": "word"} for name in ("src", "trg")}
settings = {
    "name": "reverse",
    "model_dir": "out",
    "use_cuda": False,
    "data": data | languages | {"dataset_type": "plain"},
    "training": {
        "batch_size": 32,
        "epochs": 10_000,
        "learning_rate": 0.001,
        "scheduling": "warmupinversesquareroot",
    },
    "testing": {"eval_metrics": ["bleu"], "max_output_length": 12},
    "model": {"encoder": stack, "decoder": stack},
}
Path("joeynmt.yaml").write_text(json.dumps(settings))
