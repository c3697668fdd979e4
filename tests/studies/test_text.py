from fedsys.system.terminal import format_table


def test_a_cell_stays_text_and_is_never_cut_or_wrapped(monkeypatch):
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    long = "[red]a[/b] :fire: " * 50 + "end"
    assert format_table([[long, "1"], ["two\nlines", "100"]], "right").split("\n") == [
        f"{long}     1",
        "two\\nlines".ljust(len(long)) + "   100",
    ]


def test_wide_letters_keep_the_columns_in_line():
    assert format_table([["火事", "on"], ["gate", "off"]]) == "火事   on\ngate   off"
