import pytest

from sklearn_sspn.io import MaskFormat


@pytest.mark.parametrize(
    "content",
    [
        b"0 1\n-2 1000\n",
        b"\xef\xbb\xbf0,1,\r\n-1, 1000,\r\n,,\r\n",
        b'sep=;\n"0";1,0\n-1;1000,00\n',
        "0\t1\r\N{MINUS SIGN}1\t1000".encode("utf-16"),
        b"# caf\xc3\xa9\n\n  0.0e+00   1.0e+00\n-1.000e+00 1.0e+03\n\x1a",
    ],
)
def test_spellings(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    assert MaskFormat().read(tmp_path / "a.txt").tolist() == [[0, 1], [-1, 1000]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no numbers"),
        ("0 1\n2", "line 2 has 1 values"),
        ("a,b\n0,1", "line 1"),
        (",1\n,2", "empty cell"),
        ("#DIV/0!,1\n0,1", "line 1"),
        ("#N/A,1\n0,1", "line 1"),
        ("0;1.000", "ambiguous"),
        ("0;1,000", "1,000"),
        ("0 0.5", "0.5"),
        ("0 nan", "nan"),
    ],
)
def test_refusals(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=f"a.csv.*{message}"):
        MaskFormat().read(tmp_path / "a.csv")


@pytest.mark.parametrize(("name", "text"), [("a.txt", "0 -1\n2 3\n"), ("a.csv", "0,-1\n2,3\n")])
def test_written_back(tmp_path, name, text):
    path = tmp_path / name
    path.write_text(text)
    found = MaskFormat.from_files(path)
    found.write(tmp_path / f"b{found.suffix}", found.read(path))
    assert path.with_stem("b").read_text() == text


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
@pytest.mark.parametrize("content", ["# café\n0,1".encode("cp1252"), "0,1".encode("utf-16")[:-1]])
def test_text_that_is_not_unicode_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.*save the file as UTF-8"):
        MaskFormat().read(tmp_path / name)
