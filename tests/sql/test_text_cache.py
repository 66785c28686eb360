from downriver.sql.text.lexer import TextCache


def test_the_oldest_entries_make_room():
    cache = TextCache(characters=200, overhead=0)
    for key in range(21):
        cache.get(key, 10, lambda: "first")
    assert cache.get(20, 10, lambda: "again") == "first"
    assert cache.get(0, 10, lambda: "again") == "again"


def test_an_enormous_entry_is_not_kept():
    cache = TextCache(characters=200, overhead=0)
    cache.get("key", 150, lambda: "first")
    assert cache.get("key", 150, lambda: "again") == "again"
