def test_a_query_without_columns_still_returns_its_rows(database):
    assert len(database.rows("SELECT FROM generate_series(1, 2)")) == 2
    assert database.rows("SET LOCAL lock_timeout = 0") == []
