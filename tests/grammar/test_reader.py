import codecs
import random

import pytest

from sklearn_sspn.grammar import ClassName, Grammar, GrammarError, Production, Repeated, _text

TEXT = """\
# a café
Scene -> sky Shore [boundary=12.5]
Shore -> "wet sand" Bird+ [boundary=8, each=1.5e3] | café -1 [cost=-.125]

       | 0 0  # twice
Bird -> gull
Bird -> 'Bird' | "#"+
"""
EXPECTED = Grammar(
    [
        Production("Scene", ("sky", "Shore"), boundary=12.5),
        Production("Shore", ("wet sand", Repeated("Bird")), boundary=8, each=1500),
        Production("Shore", ("café", -1), cost=-0.125),
        Production("Shore", (0, 0)),
        Production("Bird", ("gull",)),
        Production("Bird", (ClassName("Bird"),)),
        Production("Bird", (Repeated("#"),)),
    ]
)
RULES = """\
#: One at most,
#: if any.
Scene -> layout Left+ Section [most=1, each=2]
Left -> nested most [layout=nested]  #: not kept
# nor is this
Section -> axis stacked 0 [layout=stacked, axis=-1] | 0 1 [layout=stacked]
"""

# "^" marks where the error must point, and is removed before reading.
MALFORMED = [
    ("S ^a b", "Expected '->'"),
    ("S ^= a b", "Expected '->'"),
    ("My ^Scene -> a", "Expected '->'"),
    ("grammars/farm.txt^", "from_file"),
    ("^-> a", "Expected a head"),
    ("^3 -> a", "cannot be a head"),
    ('^"S" -> a', "cannot be a head"),
    ("^| a", "needs a rule above"),
    ("S ->^", "cannot be empty"),
    ("S -> a |^\n  b", "cannot be empty"),
    ("S -> a | ^| b", "cannot be empty"),
    ("S -> ^[cost=1]", "cannot be empty"),
    ("S -> a T ^-> b", "line of its own"),
    ("S -> a^, b", "separated by spaces"),
    ("S -> a ^+ b", "directly after"),
    ("S -> a+^b", "space between"),
    ("S -> a+^+", "directly after"),
    ("S -> ^a*", "neither a name nor an integer"),
    ("S -> ^1.5", "neither a name nor an integer"),
    ("S -> ^٣", "neither a name nor an integer"),
    ("S -> ^“sky”", "straight quotes"),
    ("S -> C^# b", "space before a comment"),
    ("S -> cow^'s", "quote the whole"),
    ("S -> s^\u200bky", "U\\+200B"),
    ("^\x1b[32mS -> a", "U\\+001B"),
    ('S -> "a"^"b"', "space between"),
    ('S -> ^"a b', "never closed"),
    ('S -> "a^\\d"', "Unknown escape"),
    ('S -> "^\\U00110000"', "Unknown escape"),
    ("S -> ^18446744073709551616", "64-bit"),
    ("S -> ^" + "9" * 5000, "64-bit"),
    ("S -> a b boundary^=2", "in a bracket"),
    ("S -> a b ^]", "No bracket"),
    ("S -> a b ^[boundary=2", "never closed"),
    ("S -> a b ^[boundary=2,", "never closed"),
    ("S -> a b ^[boundary=2 | c", "never closed"),
    ("S -> a [cost=2] ^b", "after its last symbol"),
    ("S -> a b [cost=2] ^[boundary=1]", "one bracket"),
    ("S -> a b [^0.5]", "weight's name"),
    ("S -> a b [cost=0,^5]", "decimal point"),
    ("S -> a b [cost=1 ^boundary=2]", "Expected ','"),
    ("S -> a b [cost ^1]", "Expected '='"),
    ("S -> a b [^Boundary=1]", "Did you mean 'boundary'"),
    ("S -> a b [^weight=1]", "boundary, cost and each"),
    ("S -> a b [cost=1, ^cost=2]", "given twice"),
    ("S -> a b [cost=^]", "finite number"),
    ("S -> a b [cost=^nan]", "finite number"),
    ("S -> a b [cost=^1_0]", "finite number"),
    ("S -> a b [^cost=1e999]", "finite"),
    ("S -> a b [^cost=-2e12]", "at most 1e12"),
    ("S -> a b [cost=1, ^boundary=-1]", "at least 0"),
    ("S -> a+ [^each=-1]", "at least 0"),
    ("S -> a [^boundary=1]", "no boundary"),
    ("S -> a b [^each=1]", "no constituent is repeated"),
    ("S -> a b [^nested]", "'layout=nested'"),
    ("S -> a b [^layout=nestd]", "Did you mean 'nested'"),
    ("S -> a b [^layout=]", "nested or stacked"),
    ("S -> a b [^layuot=nested]", "Did you mean 'layout'"),
    ("S -> a b [layout=nested, ^layout=stacked]", "given twice"),
    ("S -> a [^layout=nested]", "several constituents"),
    ("S -> a+ [^layout=stacked]", "several constituents"),
    ("S -> a b [^axis=0]", "Add layout=stacked"),
    ("S -> a b [boundary=1, ^axis=0]", "Add layout=stacked"),
    ("S -> a b [layout=stacked, ^axis=3]", "from -3 to 2"),
    ("S -> a b [layout=stacked, ^axis=y]", "whole number"),
    ("S -> a b [^most=1]", "no constituent is repeated"),
    ("S -> a+ [^most=0]", "from 1 to"),
    ("S -> a+ [^most=1.5]", "whole number"),
    ("S -> a+ [^most=" + "9" * 5000 + "]", "whole number"),
    ("S -> a+ b ^a+", "occurs twice"),
    ('S -> a+ ^"a"+', "occurs twice"),
    ('S -> a b [cost=1]\nS -> ^"a" b', "already has"),
    ("S -> a ^S", "recursive: S -> S"),
    ("S -> A\nA -> B+ | x\n\n# c\nB -> x\n | y ^A", "recursive: A -> B -> A"),
    ("S -> a\nA -> B\nB -> ^A", "recursive"),
    ("S -> Lnad\n  ^Land -> a", "unreachable.*'Lnad' a misspelling"),
    ("A -> a\n^S -> A", "move it to the top"),
    ("S -> a A [boundary=1]\nA -> b c [^boundary=2]", "may not grow"),
    (
        "S -> a A [boundary=9] | b B [boundary=3]\nA -> C\nB -> x C\nC -> b c [^boundary=4]",
        r"4 of C exceeds the boundary 3 of 'S -> b B",
    ),
    ("S -> " + "a " * 1000 + "^a", "1,000 constituents"),
    ("S -> 0\n" + "".join(f"| {i}\n" for i in range(1, 10_000)) + "| ^x", "10,000 productions"),
    ("".join(f"H{i} -> H{i + 1}\n" for i in range(64)) + "^H64 -> a", "at most 64"),
]


@pytest.mark.parametrize(("marked", "diagnosis"), MALFORMED, ids=lambda text: ascii(text[:30]))
def test_malformed_text_is_diagnosed_where_it_is_wrong(marked, diagnosis):
    before, after = marked.split("^")
    with pytest.raises(GrammarError, match=diagnosis) as caught:
        Grammar.from_text(before + after)
    error = caught.value
    assert (error.line, error.column) == (before.count("\n") + 1, len(before.split("\n")[-1]) + 1)
    assert error.text == (before + after).split("\n")[error.line - 1]
    assert len(str(error)) < 600
    assert "\x1b" not in str(error)


@pytest.mark.parametrize(
    ("text", "quoted", "indent"),
    [("\tS -> ,", " S -> ,", 6), ("S -> 天空 ,", "S -> 天空 ,", 10), ("e\u0301 ,", "e\u0301 ,", 2)],
)
def test_caret_is_under_the_fault_on_a_terminal(text, quoted, indent):
    with pytest.raises(GrammarError) as caught:
        Grammar.from_text(text)
    assert str(caught.value).splitlines()[1:] == [f"    {quoted}", f"    {' ' * indent}^"]


@pytest.mark.parametrize("text", ["", " \n", "# only a comment"])
def test_text_without_productions(text):
    with pytest.raises(GrammarError, match="no productions"):
        Grammar.from_text(text)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a", "\ufeff# a"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", " \u2028\ufeff"),
        (" -> ", "\t→\t"),
        (" -> ", "->"),
        (" | ", "|"),
        (" [", "["),
        (" [", "\xa0[ "),
        ("=", " = "),
        ("]", ",]"),
        ("gull", "gull []"),
        ("gull", r'"\u0067ul\U0000006C"'),
    ],
)
def test_other_spellings_mean_the_same(old, new):
    assert Grammar.from_text(TEXT.replace(old, new)) == EXPECTED


@pytest.mark.parametrize(
    ("bom", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_supported_encodings(tmp_path, bom, encoding):
    path = tmp_path / "grammar.txt"
    path.write_bytes(bom + TEXT.encode(encoding))
    assert Grammar.from_file(path) == Grammar.from_file(str(path)) == EXPECTED


@pytest.mark.parametrize(
    ("data", "line", "column"),
    [
        ("S -> a\nS -> café".encode("cp1252"), 2, 9),
        ("S -> a".encode("utf-16-le"), 1, 2),
        ("S -> a".encode("utf-32"), 1, 1),
        ("S -> a".encode("utf-16")[:-1], 1, 6),
        (b"\x89PNG\r\n", 1, 1),
    ],
)
def test_other_encodings_are_refused(tmp_path, data, line, column):
    path = tmp_path / "grammar.txt"
    path.write_bytes(data)
    with pytest.raises(GrammarError, match="grammar.txt.*Save it as plain text in UTF-8") as caught:
        Grammar.from_file(path)
    assert (caught.value.line, caught.value.column) == (line, column)


@pytest.mark.parametrize(
    ("old", "new"),
    [("", ""), ("=", " = "), ("=nested", '="nested"'), ("=1", "=+1"), ("\n", "\r\n  ")],
)
def test_hard_rules_are_read_also_among_classes_named_like_them(old, new):
    assert Grammar.from_text(RULES.replace(old, new)).productions == (
        Production("Scene", ("layout", Repeated("Left"), "Section"), each=2, most=1),
        Production("Left", ("nested", "most"), layout="nested"),
        Production("Section", ("axis", "stacked", 0), layout="stacked", axis=-1),
        Production("Section", (0, 1), layout="stacked"),
    )


def test_only_marked_lines_of_comment_are_kept_and_they_change_no_meaning():
    grammar = Grammar.from_text(RULES)
    assert [p.comment for p in grammar.productions] == ["One at most, if any.", None, None, None]
    assert str(grammar).startswith("#: One at most, if any.\nScene ")
    plain = Grammar.from_text(RULES.replace("#:", "#"))
    assert (plain, hash(plain)) == (grammar, hash(grammar))
    assert "#" not in str(plain)


def test_a_comment_stays_text():
    grammar = Grammar([Production("S", (0, 1), layout="nested", comment="<b>\nS -> 2")])
    assert Grammar.from_text(str(grammar)) == grammar
    assert "&lt;b&gt; S -&gt; 2" in grammar._repr_html_()
    assert "nested" in grammar._repr_html_()


@pytest.mark.parametrize(
    "keys", [{"most": True}, {"most": 1.0}, {"most": 10**5000}, {"layout": 1}, {"comment": 1}]
)
def test_productions_refuse_values_of_the_wrong_kind(keys):
    with pytest.raises(GrammarError, match="must be"):
        Production("S", (0, Repeated(1)), **keys)


def test_oversized_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(_text, "MAX_FILE_BYTES", 5)
    (tmp_path / "big").write_text("S -> a")
    with pytest.raises(GrammarError, match="may hold at most"):
        Grammar.from_file(tmp_path / "big")


def test_printing_then_reading_is_exact(random_grammars, tmp_path):
    for grammar in random_grammars:
        again = Grammar.from_text(str(grammar))
        assert again == grammar
        assert [p.comment for p in again.productions] == [p.comment for p in grammar.productions]
        assert Grammar.from_text("\n".join(map(str, grammar.productions))) == grammar
        (tmp_path / "g").write_text(str(grammar), encoding="utf-8")
        assert Grammar.from_file(tmp_path / "g") == grammar


@pytest.mark.parametrize("original", [TEXT, RULES], ids=["weights", "hard rules"])
def test_fuzzed_text_is_read_or_raises_grammar_error(original):
    rng = random.Random(0)
    pieces = [*"\"'\\\n\r\t#|[]+=,->→ .e019\0\ud800\ufeff²", "Scene", "Bird", "each=", "\\u", "inf"]
    pieces += ["most=", "layout=", "axis=", "nested", "stacked", "#:"]
    read = 0
    for _ in range(2500):
        text = original
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(text))
            insert = rng.choice([rng.choice(pieces), "", text[rng.randrange(len(text)) :][:9]])
            text = text[:start] + insert + text[start + rng.choice([0, 1, 5]) :]
        try:
            grammar = Grammar.from_text(text)
        except GrammarError as error:
            line, column, quoted, message = error.line, error.column, error.text, str(error)
        else:
            assert Grammar.from_text(str(grammar)) == grammar
            read += 1
            continue
        assert quoted == text.removeprefix("\ufeff").splitlines()[line - 1]
        assert 1 <= column <= len(quoted) + 1
        assert message.replace("\n", "").isprintable()
    assert 100 < read < 2400


def test_fuzzed_bytes_are_read_or_raise_grammar_error(tmp_path):
    rng = random.Random(0)
    refused = 0
    for _ in range(300):
        data = bytearray(TEXT.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
        data[rng.randrange(len(data))] = rng.randrange(256)
        (tmp_path / "g").write_bytes(data[: rng.randint(0, 2 * len(data))])
        try:
            Grammar.from_file(tmp_path / "g")
        except GrammarError:
            refused += 1
    assert 0 < refused < 300
