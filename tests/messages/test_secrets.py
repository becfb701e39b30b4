import json

import pytest

from langmem_rolling.messages.secrets import without_secrets

KEY = "-----BEGIN RSA PRIVATE KEY-----\nMIIEow\nIBAAK\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("My password is {}.", "hunter2!x"),
        ("My password is {}.", "swordfish"),
        ("The password for the wifi is {}, by the way", "Tr0ub4dor&3"),
        ("I changed my password to '{}' today", "correct horse"),
        ('{{"user": "ann", "password": "{}"}}', "hunter2hunter2"),
        (json.dumps('{{"api_key": "{}"}}'), "abcdef"),
        ("DB_PASSWORD={} and more", "s3cr3t"),
        ("GITHUB_TOKEN={}", "abc123def456"),
        ("aws_secret_access_key = {}", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
        ("Use {} for it", "AKIA" + "IOSFODNN7EXAMPLE"),
        ("用这个{}就行", "sk-" + "proj-a1B2c3D4e5F6g7H8i9J0"),
        ("Try {}.", "ghp_" + "a1B2" * 9),
        ("Authorization: Bearer {}", "a1b2c3d4e5f6g7h8"),
        ("postgresql://app:{}@db.internal/app", "p4ss@word"),
        ("Here: {} Keep it.", KEY),
        ("我的邮箱密码是{}，别告诉别人", "Qw3rty!9"),
        ("Charge {} please", "4111 1111 1111 1111"),
        ("卡号{}。", "6212345678901232"),
        ("Amex {}", "3782-822463-10005"),
        ("cvv: {}", "123"),
        ("Pay the order with {} 12/28", "4111 1111 1111 1111"),
        ("这个订单用信用卡{}付", "4111111111111111"),
        ("Log in. **Password:** {}", "Xk9mTq2vLp"),
        ("Password:\n{}", "Xk9mTq2vLp"),
        ("账号ann，密码{}，帮我登录", "Xk9mTq2vLp"),
        ("密码是「{}」", "Xk9mTq2vLp"),
        ("My password for mail.example is {}.", "Xk9mTq2vLp"),
        ("My password is {}", "$unshine2024"),
        ("Authorization: Token {}", "9f8e7d6c5b4a39281706"),
    ],
)
def test_a_secret_gives_way_to_a_pointer(text, secret):
    hidden = without_secrets(text.format(secret), "archive:7")
    assert hidden == text.format("[secret at archive:7]")
    assert without_secrets(hidden) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "My locker code is 4417, and the order is 4111111111111112.",
        "Order number 4111111111111111 is late.",
        "储物柜的密码是4417。",
        "密码错误，订单AB123456没到。私钥是RSA格式的。",
        "I forgot my password to Netflix. The password is case-sensitive.",
        "Grandma's secret: cardamom. Set password=$DB_PASSWORD.",
        "My password is expired, and my API key is not working.",
        "The secret is patience. Use a task-based-approach-to-planning-2.",
        "def login(password: str, token=None): password = self.password",
        'password = os.environ["PASSWORD"]',
        "max_tokens=4000, at https://example.com:8080/a@b",
    ],
)
def test_what_is_no_secret_stays(text):
    assert without_secrets(text) == text
