"""What an error line loses, and what it keeps."""

import random
import string

import pytest

from tfwatchd.formats.endings import crash_reason

ALPHANUMERIC = string.ascii_letters + string.digits


def shown(error):
    (words,) = crash_reason.read(
        ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', error]
    )
    return words.line


def drawn(count, alphabet=ALPHANUMERIC, seed=1):
    return "".join(random.Random(seed).choices(alphabet, k=count))


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("404 for url: https://h/services/T0/B0/{}", drawn(24)),
        ("404 for url: https://h/services/T0/B0/{}", string.ascii_lowercase[:24]),
        ("Max retries exceeded with url: /services/T0/B0/{} (Caused by Timeout)", "X" * 24),
        ("cannot post to /bot110201543:{}/send", f"{drawn(17)}-{drawn(17, seed=2)}"),
        ("https://h/api/webhooks/1234/{}", f"{drawn(9)}_{drawn(30, seed=2)}-{drawn(9, seed=3)}"),
        ("https://h/ping/{}/fail", "feedface-dead-beef-cafe-abcdefabcdef"),
        ("https://h/back#access={}", "tunafish"),
        ("Command '['up', '--password', '{}']' returned non-zero exit status 1.", "tunafish"),
        ("['up', '--db-password', '{}', '--fast']", "correct horse battery"),
        ("['up', '--secret', '{}']", f"{drawn(13)}/{drawn(7, seed=2)}/{drawn(18, seed=3)}"),
        ('["up", "--api-key", "{}"]', "tunafish"),
        ("('up', '--hub_token', '{}')", "tunafish"),
        ("['up', '--token={}']", "tunafish"),
        ("Command 'up --password {} --fast' failed", "tunafish"),
        ("Command 'up --key \"{}\"' failed", "correct horse battery"),
        ("['curl', '-u', 'ada:{}']", "tunafish"),
        ("['curl', '-H', 'Authorization: Token {}']", "tunafish"),
        ("{{'Authorization': 'Basic {}'}}", "tunafish"),
        ("[(b'authorization', b'Digest {}')]", "tunafish"),
        ("Proxy-Authorization: Basic {}", "tunafish"),
        ('{{"X-Api-Key": "{}"}}', "tunafish"),
        ("Cookie: theme=dark; session={}", "tunafish"),
        ("Invalid header value b'Bearer {}'", "tunafish"),
        ("refused Basic {}", "YWRhOnB3ZA=="),
        ("AWS_SECRET_ACCESS_KEY={}", "tunafish"),
        ("Config(password='{}', port=1)", "correct horse battery"),
        ("wrong password {}", "hunter2"),
        ("cannot sign with {}", f"{drawn(13)}/{drawn(7, seed=2)}/{drawn(18, seed=3)}"),
        ("no such account: {}", drawn(40, string.hexdigits[:16])),
    ],
)
def test_a_secret_is_removed(text, secret):
    line = shown(f"RuntimeError: {text.format(secret)}")
    assert line.startswith("RuntimeError: ")
    assert [secret[at : at + 5] for at in range(len(secret) - 4) if secret[at : at + 5] in line] == []


@pytest.mark.parametrize(
    "error",
    [
        "KeyError: 'input_ids'",
        "RuntimeError: Missing key layer1.0.conv1.weight, and unexpected key(s) in state_dict: 'module.fc'",
        "TypeError: forward() got an unexpected keyword argument 'token_type_ids'",
        "ValueError: Asking to pad but the tokenizer does not have a padding token. Set pad_token='[PAD]'",
        "ValueError: Token indices sequence length is longer than max_tokens=512",
        "ValueError: Unrecognized configuration class for AutoModelForSequenceClassification",
        "AttributeError: 'Wav2Vec2ForSequenceClassification' object has no attribute 'hf_device_map'",
        "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED in _scaled_dot_product_flash_attention_for_cpu",
        "OSError: 404 for url: https://models.example/Qwen/Qwen2-VL-7B-Instruct-GPTQ-Int4/resolve/main/config.json",
        "FileNotFoundError: No such file: '/scratch/ada/runs/2026-01-31_12-00-00/model-00001-of-00004.safetensors'",
        "FileNotFoundError: No such file: '/home/ada/datasets/imagenet/train/n01440764'",
        "RuntimeError: ['python', 'train.py', '--tokenizer', 'gpt2', '--max-tokens', '512', '--lr', '3e-4'] failed",
        "PermissionError: password authentication failed, and basic authentication is off. Is the token valid?",
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (32x768 and 1024x10)",
    ],
)
def test_an_ordinary_error_stays_whole(error):
    assert shown(error) == error


@pytest.mark.parametrize("alphabet", [ALPHANUMERIC, ALPHANUMERIC + "-_", string.hexdigits[:16]])
def test_a_long_random_word_is_removed_wherever_it_stands(alphabet):
    secrets = [drawn(40, alphabet, seed) for seed in range(200)]
    assert [secret for secret in secrets if secret in shown(f"ValueError: refused {secret} today")] == []
