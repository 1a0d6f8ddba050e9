"""The tests' own sources keep the rules of docs/testing.md that a program can check."""
import ast
import re

from support import ROOT

SOURCES = sorted(ROOT.glob("test/**/*.py"))


def places(is_wrong):
    return [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if is_wrong(node)
    ]


def denies_words_in_output(node):
    """Whether this is `"words" not in` something named like a program's output."""
    if not isinstance(node, ast.Compare) or not isinstance(node.ops[0], ast.NotIn):
        return False
    text = node.left.value if isinstance(node.left, ast.Constant) else None
    has_words = isinstance(text, str) and re.search("[a-z]{3}", text)
    container = ast.unparse(node.comparators[0])
    return bool(has_words and re.search(r"(log|output|stderr|stdout|read_text\(\))$", container))


def test_the_absence_of_a_message_is_checked_through_support_messages():
    assert denies_words_in_output(ast.parse('"warning" not in result.stderr', mode="eval").body)
    assert places(denies_words_in_output) == []


def test_each_word_in_the_ledger_of_faults_finds_a_test():
    sources = [*SOURCES, *ROOT.glob("test/unit/*.c")]
    text = "".join(path.read_text() for path in sources)
    names = re.findall(r"^(?:def test_|TEST\()(\w+)", text, re.M)
    cells = re.findall(r"\|([^|]*)\|$", (ROOT / "test/faults.md").read_text(), re.M)
    words = [word for cell in cells for word in re.findall(r"`(\w+)`", cell)]
    assert words and [word for word in words if not any(word in name for name in names)] == []
