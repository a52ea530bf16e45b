import pytest

from paraphrase.copies import are_copies, first_copies, in_ordinary_case


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Ana llegó a Lima.", "ANA LLEGÓ A LIMA."),
        ("Ana llegó a Lima.", "ana llegó a lima"),
        ("The bus goes to the NATO base", "The Bus Goes to the NATO Base."),
        ("She doesn't know Ana", "She Doesn't Know Ana"),
        ("¿Viene Ana hoy?", "¿viene Ana hoy?"),
        ("Die Straße ist leer.", "DIE STRASSE IST LEER"),
        ("He told US", "HE TOLD US"),
        ("下雨了。", "下雨了"),
        (" el  caf\u00e9.", "el cafe\u0301"),
    ],
)
def test_a_style_of_capitals_or_a_final_stop_leaves_a_copy(first, second):
    assert are_copies(first, second) and are_copies(second, first)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("told us", "told US"),
        ("git branch -d main", "git branch -D main"),
        ("5 Mb", "5 MB"),
        ("limit is 5 Mbit", "limit is 5 mbit"),
        ("password is abc1", "password is aBc1"),
        ("git add .", "git add"),
        ("He Told Us", "He told US"),
        ("We saw Turkey", "We saw turkey"),
        ("in maßen", "in massen"),
        ("It works.", "It works?"),
        ("It works...", "It works.."),
        ("It is -5.", "It is 5."),
        ("功率是 5 MW", "功率是 5 mW"),
    ],
)
def test_capitals_and_marks_that_carry_meaning_make_no_copy(first, second):
    assert not are_copies(first, second) and not are_copies(second, first)


def test_a_text_is_stood_for_only_by_a_copy_of_itself():
    assert first_copies(["told us", "TOLD US", "told US", "other", "Told US.", "told us"]) == [0, 0, 2, 3, 2, 0]


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("¿DÓNDE ESTÁ EL 2º TREN? ¡NO LLEGA!", "¿Dónde está el 2º tren? ¡No llega!"),
        ("3 TIMES I PAID 2.50. NOW I'M DONE", "3 times I paid 2.50. Now I'm done"),
        ("He told US", "He told US"),
        ("我的 GPU 坏了", "我的 GPU 坏了"),
    ],
)
def test_only_a_text_all_in_capitals_is_put_into_sentence_case(typed, read):
    assert in_ordinary_case(typed) == read
