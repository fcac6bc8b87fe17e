from scripts.operator_table import PAGE, current_page


def test_the_table_is_current():
    assert PAGE.read_text() == current_page(), "run python scripts/operator_table.py"
