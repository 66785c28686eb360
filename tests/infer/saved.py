"""The shop's orders as CSV, in the ways that people save it."""

import gzip

PRICES = "SELECT order_id, 'Müller ' || status AS who, shipped_on, freight * 100 AS sum FROM orders"


def spelled(shop, delimiter=",", date="%Y-%m-%d", number="{:.2f}".format):
    rows = [["Order No", "who", "shipped", "sum"]]
    rows += [[str(n), who, f"{day:{date}}", number(x + 1)] for n, who, day, x in shop.rows(PRICES)]
    return "".join(delimiter.join(row) + "\r\n" for row in rows)


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


SAVED = {
    "clean": lambda shop: spelled(shop).encode(),
    "german": lambda shop: spelled(shop, ";", "%d.%m.%Y", german).encode(),
    "unicode text": lambda shop: spelled(shop, "\t", "%m/%d/%Y").encode("utf-16"),
    "titled": lambda shop: ("Orders, all;;;\n\n" + spelled(shop, ";") + ";;;\n").encode(
        "utf-8-sig"
    ),
    "declared": lambda shop: gzip.compress(("sep=|\n" + spelled(shop, "|")).encode()),
}
