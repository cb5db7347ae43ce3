import pytest

from mfl_base.errors import InputError
from mfl_base.files import read_json, read_toml


@pytest.mark.parametrize(
    ("read", "typed", "said"),
    [
        (read_toml, "a = 1\r\nb =\xa08", "line 2.*no-break space"),
        (read_toml, "password = “secret”", "left double quotation mark"),
        (read_toml, "a = [1,\n", "not valid TOML"),
        (read_json, '{\n"a": “secret”}', "line 2.*left double quotation mark"),
        (read_json, '{"a": 1,\n', "no comma before"),
        (read_json, '[{"a": 1, "b": 2, "b": 3}]', "'b' is given twice"),
    ],
)
def test_a_slip_in_a_file_is_named_without_showing_the_line(tmp_path, read, typed, said):
    (tmp_path / "file").write_bytes(typed.encode())
    with pytest.raises(InputError, match=said) as refusal:
        read(tmp_path / "file")
    assert "secret" not in str(refusal.value)
